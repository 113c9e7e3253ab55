#pragma once

#include <span>
#include <vector>

#include "tickwise/token.h"

// Passes over a whole row of logits. They use one vector width and one order of operations on every machine.
// A logit is usable unless it is NaN or minus infinity.
namespace tickwise {

struct Candidate {
  Token token = 0;
  float score = 0;
};

// The higher score first, then the lower id.
inline constexpr auto kRanksBefore = [](const Candidate& a, const Candidate& b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token);
};

// The first of the largest logits, with a score that is finite. Throws Status::Unknown if none is usable.
Candidate find_peak(std::span<const float> logits);

// Replaces `best` with the `count` usable logits that rank first, or all if there are fewer, in no set order.
void find_best(std::span<const float> logits, std::size_t count, std::vector<Candidate>& best);

// Replaces `found` with the values of at least `floor`.
void find_at_least(std::span<const float> values, float floor, std::vector<Candidate>& found);

// Turns each logit into exp((logit - peak) * scale), which is 1 at the peak and 0 for a logit that is not usable.
void exponentiate(std::span<float> values, float peak, float scale);

// sum_of() adds this many values in float, and those sums in double.
inline constexpr std::size_t kSumBlock = 256;
double sum_of(std::span<const float> values);

// At most `size` values from `begin` on.
inline std::span<const float> part_of(std::span<const float> values, std::size_t begin, std::size_t size) {
  return values.subspan(begin, size < values.size() - begin ? size : values.size() - begin);
}

}  // namespace tickwise
