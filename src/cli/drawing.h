#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Coloured lines of text for a terminal.
namespace tickwise::cli {

// The values are those of the escape sequence that selects each.
enum class Ink : std::uint8_t { Plain = 0, Bold = 1, Dim = 2, Red = 31, Green, Yellow, Blue, Magenta, Cyan };

// Whatever text goes in, the only escape sequences that come out are its inks.
class Line {
 public:
  Line& add(std::string_view text, Ink ink = Ink::Plain);
  Line& add(const Line& other);
  // Cut or filled with spaces to exactly this many columns.
  Line& add_cell(std::string_view text, int columns, Ink ink = Ink::Plain);

  // Cut to `columns`, without a line end.
  std::string render(int columns, bool colour) const;

 private:
  struct Span {
    std::string text;
    Ink ink;
  };
  std::vector<Span> spans_;
};

using Lines = std::vector<Line>;

// Where lines are drawn.
struct Surface {
  int columns = 100;
  int rows = 40;
  bool colour = false;
};

// The defaults, unless the descriptor is a terminal. NO_COLOR and TERM=dumb turn colour off.
Surface surface_of(int descriptor);

// Every line whole, with its line end.
std::string render(const Lines& lines, const Surface& surface);

struct BarPart {
  double amount;
  std::string_view glyph;  // One column wide. It tells the parts apart where there is no colour.
  Ink ink;
};

// Exactly `columns` wide, shared in proportion to the amounts.
Line stacked_bar(std::span<const BarPart> parts, int columns);

// The last `columns` values, each as a block as high as its share of the greatest.
std::string sparkline(std::span<const double> values, int columns);

// "0.25 ms", "412 ms", "1.99 s", or "-" for nothing.
std::string format_ms(std::optional<double> ms);
// "4.2", "520", or "-" for nothing.
std::string format_rate(std::optional<double> rate);

}  // namespace tickwise::cli
