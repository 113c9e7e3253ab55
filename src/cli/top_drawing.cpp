#include "cli/top_drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/units.h"
#include "cli/document.h"
#include "cli/receipt_drawing.h"

namespace tickwise::cli {
namespace {

Line& add_row(Lines& lines, std::string_view label) {
  return lines.emplace_back().add_cell(label, 13, Ink::Dim);
}

std::string format_uptime(double seconds) {
  return fmt::format("{:.0f}:{:02.0f}:{:02.0f}", std::floor(seconds / 3600), std::fmod(std::floor(seconds / 60), 60),
                     std::fmod(std::floor(seconds), 60));
}

void add_rate(Lines& lines, std::string_view label, const std::vector<double>& rates, Ink ink, int columns) {
  const std::string latest = format_rate(rates.empty() ? std::nullopt : std::optional(rates.back()));
  add_row(lines, label).add_cell(latest + " tokens/s", 16, Ink::Bold).add(sparkline(rates, columns - 29), ink);
}

void add_percentiles(Lines& lines, std::string_view label, const json::value& stats, std::string_view name) {
  Line& line = add_row(lines, label);
  for (const char* percentile : {"p50", "p95", "p99"}) {
    const std::optional<double> ms = number_at(stats, fmt::format("/engine/recent/{}/{}", name, percentile));
    line.add_cell(percentile, 4, Ink::Dim).add_cell(format_ms(ms), 12);
  }
}

void add_totals(Lines& lines, const Observation& seen, int columns) {
  const auto count = [&](const std::string& pointer) { return amount_at(seen.stats, "/engine/" + pointer); };
  add_row(lines, "Requests")
      .add(fmt::format("{} running", count("requests/running")), Ink::Bold)
      .add(fmt::format(", {} waiting, {} preempted, {} finished ({} not OK)",
                       count("requests/pending") + count("requests/waiting"), count("requests/preempted"),
                       count("requests/finished"), count("requests/finished") - count("outcomes/OK")));
  add_rate(lines, "Generated", seen.generated_rates, Ink::Green, columns);
  add_rate(lines, "Prefill", seen.prefill_rates, Ink::Blue, columns);
  add_percentiles(lines, "First token", seen.stats, "ttft_ms");
  add_percentiles(lines, "Inter-token", seen.stats, "itl_ms");

  const std::array<BarPart, 3> pages = {{{count("kv_blocks/in_use"), "█", Ink::Blue},
                                         {count("kv_blocks/cached"), "▒", Ink::Cyan},
                                         {count("kv_blocks/free"), "·", Ink::Dim}}};
  add_row(lines, "KV pages")
      .add(stacked_bar(pages, std::clamp(columns - 52, 8, 30)))
      .add(fmt::format("  {} in use, {} cached, {} free", pages[0].amount, pages[1].amount, pages[2].amount));
  add_row(lines, "Cache")
      .add(fmt::format("{} of {} prompt tokens reused, {} pages evicted", count("tokens/cached"), count("tokens/input"),
                       count("cache/evicted_blocks")));
}

// Of those that hold a part of a model.
void add_gpus(Lines& lines, const json::value& stats) {
  for (const json::value& device : items_at(stats, "/backend/devices")) {
    if (text_at(device, "/type") != "gpu" || amount_at(device, "/model_bytes") <= 0) continue;
    const auto size = [&](std::string_view pointer) {
      const std::optional<double> bytes = number_at(device, pointer);
      return bytes && *bytes >= 0 && *bytes < 0x1p63 ? format_size(static_cast<std::uint64_t>(*bytes)) : "unknown";
    };
    add_row(lines, text_at(device, "/id"))
        .add(fmt::format("{} for models, {} free of {}  ", size("/model_bytes"), size("/free_bytes"),
                         size("/total_bytes")))
        .add(text_at(device, "/name"), Ink::Dim);
  }
}

void add_requests(Lines& lines, std::span<const json::value> receipts, const Surface& surface) {
  constexpr int kIdColumns = 26;
  constexpr int kStatusColumns = 10;
  constexpr std::string_view kFigures = "{:>6}{:>6}{:>9}{:>9}  ";
  const int bar_columns = std::clamp(surface.columns - 68, 4, 24);
  const bool has_verdicts = surface.columns >= 110;
  lines.emplace_back()
      .add_cell("ID", kIdColumns, Ink::Dim)
      .add_cell("STATE", kStatusColumns, Ink::Dim)
      .add(fmt::format(kFigures, "IN", "OUT", "FIRST", "TOTAL"), Ink::Dim)
      .add_cell("PHASES", bar_columns, Ink::Dim)
      .add(has_verdicts ? "  VERDICT" : "", Ink::Dim);
  for (const json::value& receipt : receipts) {
    if (std::ssize(lines) + 1 >= surface.rows) break;
    const std::string_view status = status_of(receipt);
    lines.emplace_back()
        .add_cell(text_at(receipt, "/id"), kIdColumns)
        .add_cell(status, kStatusColumns, ink_of_status(status))
        .add(fmt::format(kFigures, amount_at(receipt, "/input_tokens"), amount_at(receipt, "/output_tokens"),
                         format_ms(number_at(receipt, "/ttft_ms")), format_ms(number_at(receipt, "/e2e_ms"))))
        .add(phase_bar(receipt, bar_columns))
        .add("  ")
        .add(has_verdicts ? text_at(receipt, "/verdict") : "");
  }
  lines.push_back(phase_legend());
}

}  // namespace

Lines draw_top(const Observation& seen, const Surface& surface) {
  Lines lines(2);
  lines[0].add("Tickwise  ", Ink::Bold).add(seen.url);
  lines[1].add(seen.trouble, Ink::Red);
  if (seen.stats.is_null()) return lines;
  lines[0].add(fmt::format("  up {}  {}", format_uptime(amount_at(seen.stats, "/uptime_seconds")),
                           text_at(seen.stats, "/backend/devices/0/name")),
               Ink::Dim);
  add_totals(lines, seen, surface.columns);
  add_gpus(lines, seen.stats);
  lines.emplace_back();
  add_requests(lines, items_at(seen.requests, "/requests"), surface);
  return lines;
}

}  // namespace tickwise::cli
