#include "grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <tuple>

namespace tickwise::grammar {
namespace {

struct Decimal {
  explicit Decimal(std::string_view text) : negative(text.starts_with('-')) {
    text.remove_prefix(negative ? 1 : 0);
    whole = text.substr(0, text.find('.'));
    fraction = text.substr(std::min(text.size(), whole.size() + 1));
  }

  bool is_zero() const { return whole == "0" && fraction.empty(); }

  bool negative;
  std::string_view whole;
  std::string_view fraction;
};

int order_of(char32_t digit, char other) {
  return std::clamp(static_cast<int>(digit) - other, -1, 1);
}

}  // namespace

std::string decimal_of(double value) {
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed).ptr};
}

Automaton plain_numbers(bool with_fraction) {
  const int most_digits = with_fraction ? 15 : 19;
  enum Stage { Start, Sign, Zero, Whole, Point, Fraction };
  // The digits so far, and whether they are a zero with a minus, which is not wanted.
  using Key = std::tuple<Stage, int, bool>;
  return Automaton::explore(Key(Start, 0, false), [&](const Key& key, const auto& go) {
    const auto [stage, digits, minus_zero] = key;
    const bool has_room = digits < most_digits;
    if (stage == Start) go('-', '-', {Sign, 0, true});
    if ((stage == Zero || stage == Whole) && with_fraction && has_room) go('.', '.', {Point, digits, minus_zero});
    if (stage != Zero && has_room) {
      const Stage next = stage >= Point ? Fraction : Whole;
      go('0', '0', {stage <= Sign ? Zero : next, digits + 1, minus_zero});
      go('1', '9', {next, digits + 1, false});
    }
    return (stage == Zero || stage == Whole || stage == Fraction) && !minus_zero;
  });
}

Automaton numbers_beside(std::string_view bound, Sides sides) {
  const Decimal limit(bound);
  // Takes how the magnitudes compare.
  const auto holds = [&](bool negative, int order) {
    if (limit.is_zero() ? order != 0 : negative != limit.negative) order = 1;
    if (negative) order = -order;
    return order < 0 ? sides.below : order == 0 ? sides.equal : sides.above;
  };
  enum Stage { Whole, Fraction, Decided };
  // The sign, the digits of this stage, and how they compare with the bound's.
  using Key = std::tuple<Stage, bool, std::size_t, int>;
  return Automaton::explore(Key(Whole, false, 0, 0), [&](const Key& key, const auto& go) {
    const auto [stage, negative, count, order] = key;
    if (stage == Decided) {
      go('.', '9', key);
      return holds(negative, order);
    }
    if (stage == Fraction) {
      const bool more = count < limit.fraction.size();
      for (char32_t digit = '0'; digit <= '9'; ++digit) {
        const int next = order_of(digit, more ? limit.fraction[count] : '0');
        go(digit, digit, next == 0 ? Key(Fraction, negative, count + more, 0) : Key(Decided, negative, 0, next));
      }
      return holds(negative, more ? -1 : 0);
    }
    const bool more = count < limit.whole.size();
    const int so_far = more ? -1 : order;
    if (count == 0 && !negative) go('-', '-', {Whole, true, 0, 0});
    go('.', '.', {so_far == 0 ? Fraction : Decided, negative, 0, so_far});
    for (char32_t digit = '0'; digit <= '9'; ++digit) {
      go(digit, digit,
         more ? Key(Whole, negative, count + 1, order != 0 ? order : order_of(digit, limit.whole[count]))
              : Key(Decided, negative, 0, 1));
    }
    return holds(negative, so_far == 0 && !limit.fraction.empty() ? -1 : so_far);
  });
}

Automaton multiples_of(std::string_view factor) {
  const Decimal step(factor);
  // The factor is modulus / 10^places.
  const int places = static_cast<int>(step.fraction.size());
  int modulus = 0;
  for (const char digit : std::string(step.whole) + std::string(step.fraction)) {
    modulus = modulus * 10 + (digit - '0');
    if (modulus > static_cast<int>(Automaton::kMaxStates)) throw Unenforceable("it has too many digits");
  }
  // The digits after the point, or -1 before it, and the remainder of all digits.
  return Automaton::explore(std::pair(-1, 0), [&](std::pair<int, int> key, const auto& go) {
    auto [fraction, remainder] = key;
    if (fraction < 0) go('-', '-', key);
    if (fraction < 0 && places > 0) go('.', '.', {0, remainder});
    for (char32_t digit = '0'; digit <= '9' && fraction < places; ++digit) {
      go(digit, digit, {fraction < 0 ? -1 : fraction + 1, (remainder * 10 + static_cast<int>(digit - '0')) % modulus});
    }
    for (int place = std::max(fraction, 0); place < places; ++place) remainder = remainder * 10 % modulus;
    return remainder == 0;
  });
}

}  // namespace tickwise::grammar
