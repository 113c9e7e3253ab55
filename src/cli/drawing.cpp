#include "cli/drawing.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "base/utf8.h"

namespace tickwise::cli {
namespace {

// The start of the text that fits in `room` columns, which are taken from it.
std::string_view take_columns(std::string_view text, int& room) {
  std::size_t size = 0;
  while (size < text.size()) {
    const Utf8Character character = decode_utf8(text.substr(size));
    const int width = utf8proc_charwidth(static_cast<utf8proc_int32_t>(character.code_point));
    if (width > room) break;
    room -= width;
    size += character.size;
  }
  return text.substr(0, size);
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// From 0 to 1, whatever numbers a server sent.
double share(double part, double whole) {
  const double ratio = part / whole;
  return ratio > 0 ? std::min(ratio, 1.0) : 0;
}

}  // namespace

Line& Line::add(std::string_view text, Ink ink) {
  if (!text.empty()) spans_.push_back({printable(text), ink});
  return *this;
}

Line& Line::add(const Line& other) {
  spans_.insert(spans_.end(), other.spans_.begin(), other.spans_.end());
  return *this;
}

Line& Line::add_cell(std::string_view text, int columns, Ink ink) {
  std::string cell(take_columns(printable(text), columns));
  spans_.push_back({cell.append(columns, ' '), ink});
  return *this;
}

std::string Line::render(int columns, bool colour) const {
  std::string result;
  for (const Span& span : spans_) {
    const std::string_view text = take_columns(span.text, columns);
    const bool inked = colour && span.ink != Ink::Plain;
    result += inked ? fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(span.ink), text) : std::string(text);
    if (text.size() < span.text.size()) break;
  }
  return result.erase(result.find_last_not_of(' ') + 1);
}

Surface surface_of(int descriptor) {
  Surface surface;
  if (::isatty(descriptor) == 0) return surface;
  surface.colour = variable("NO_COLOR").empty() && variable("TERM") != "dumb";
  if (winsize size{}; ::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0) {
    surface.columns = size.ws_col;
    surface.rows = size.ws_row;
  }
  return surface;
}

std::string render(const Lines& lines, const Surface& surface) {
  std::string text;
  for (const Line& line : lines) text += line.render(std::numeric_limits<int>::max(), surface.colour) + "\n";
  return text;
}

Line stacked_bar(std::span<const BarPart> parts, int columns) {
  double total = 0;
  for (const BarPart& part : parts) total += part.amount;
  Line bar;
  double so_far = 0;
  int drawn = 0;
  for (const BarPart& part : parts) {
    so_far += part.amount;
    std::string glyphs;
    // Rounding the edges, not the widths, keeps the total exact.
    for (; drawn < std::lround(share(so_far, total) * columns); ++drawn) glyphs += part.glyph;
    bar.add(glyphs, part.ink);
  }
  return bar.add_cell("", std::max(columns - drawn, 0));
}

std::string sparkline(std::span<const double> values, int columns) {
  constexpr std::array kBlocks = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  values = values.last(std::min<std::size_t>(values.size(), std::max(columns, 0)));
  const double most = values.empty() ? 0 : std::ranges::max(values);
  std::string line;
  for (const double value : values) line += kBlocks[std::lround(share(value, most) * (kBlocks.size() - 1))];
  return line;
}

std::string format_ms(std::optional<double> ms) {
  if (!ms) return "-";
  if (*ms >= 999.5) return fmt::format("{:.{}f} s", *ms / 1000, *ms < 1e4 ? 2 : 1);
  return fmt::format("{:.{}f} ms", *ms, *ms >= 100 ? 0 : *ms >= 1 ? 1 : 2);
}

std::string format_rate(std::optional<double> rate) {
  return rate ? fmt::format("{:.{}f}", *rate, *rate < 100 ? 1 : 0) : "-";
}

}  // namespace tickwise::cli
