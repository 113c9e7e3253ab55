#include "sampling/filters.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "sampling/row_math.h"

namespace tickwise {
namespace {

using Candidates = std::vector<Candidate>;

double mass_of(std::span<const Candidate> candidates, std::span<const float> weights) {
  double mass = 0;
  for (const Candidate& candidate : candidates) mass += weights[candidate.token];
  return mass;
}

// Moves to the front the fewest candidates of the highest rank whose weights reach `mass`, and returns their number,
// at least 1. The last of them has the lowest rank. Each round halves the undecided part, so the time is linear.
std::size_t select_mass(Candidates& candidates, std::span<const float> weights, double mass) {
  auto begin = candidates.begin();
  auto end = candidates.end();
  while (end - begin > 1) {
    const auto middle = begin + (end - begin) / 2;
    std::nth_element(begin, middle, end, kRanksBefore);
    const double front = mass_of({begin, middle}, weights);
    if (front >= mass) {
      end = middle;
    } else {
      mass -= front;
      begin = middle;
    }
  }
  return end - candidates.begin();
}

// Keeps the tokens whose surprise is nearest to the entropy, and those that tie with the last of them.
void keep_typical(Candidates& candidates, std::span<const float> weights, float typical_p) {
  const double total = mass_of(candidates, weights);
  double mean_log = 0;
  for (Candidate& candidate : candidates) {
    candidate.score = std::log(weights[candidate.token]);
    mean_log += static_cast<double>(weights[candidate.token]) * candidate.score;
  }
  mean_log /= total;
  for (Candidate& candidate : candidates) candidate.score = -static_cast<float>(std::abs(candidate.score - mean_log));
  const float last = candidates[select_mass(candidates, weights, typical_p * total) - 1].score;
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.score < last; });
}

// Sets the row to 0 except at the candidates, which get their scores.
void write_scores(const Candidates& candidates, std::span<float> row) {
  std::ranges::fill(row, 0.0F);
  for (const Candidate& candidate : candidates) row[candidate.token] = candidate.score;
}

}  // namespace

void logits_to_weights(std::span<float> row, const Filters& filters) {
  thread_local Candidates candidates;
  const float peak = find_peak(row).score;
  const float scale = std::min(1 / filters.temperature, std::numeric_limits<float>::max());
  if (filters.top_k > 0 && filters.top_k < std::ssize(row)) {
    find_best(row, filters.top_k, candidates);
    const std::span<float> packed = row.first(candidates.size());
    std::ranges::transform(candidates, packed.begin(), &Candidate::score);
    exponentiate(packed, peak, scale);
    for (std::size_t i = 0; i < packed.size(); ++i) candidates[i].score = packed[i];
    write_scores(candidates, row);
  } else {
    exponentiate(row, peak, scale);
  }
  if (filters.top_p >= 1 && filters.min_p <= 0 && filters.typical_p >= 1) return;

  // The peak's weight is 1, so min_p is a floor. Top-p also cuts from below, and either order gives the same set.
  float floor = std::max(filters.min_p, std::numeric_limits<float>::min());
  const double total = filters.top_p < 1 ? sum_of(row) : 0;
  // All the weights below this share, together, are less than what top-p drops.
  floor = std::max(floor, std::min(1.0F, static_cast<float>((1 - filters.top_p) * total / row.size())));
  find_at_least(row, floor, candidates);
  if (filters.top_p < 1) candidates.resize(select_mass(candidates, row, filters.top_p * total));
  if (filters.typical_p < 1) {
    keep_typical(candidates, row, filters.typical_p);
    for (Candidate& candidate : candidates) candidate.score = row[candidate.token];
  }
  write_scores(candidates, row);
}

void keep_near_peak(std::span<float> logits, float sigmas) {
  const float peak = find_peak(logits).score;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const float logit : logits) {
    if (!std::isfinite(logit)) continue;
    const double below = static_cast<double>(peak) - logit;
    ++count;
    sum += below;
    squares += below * below;
  }
  if (count == 0) return;
  const double lowest = peak - sigmas * std::sqrt(std::max(0.0, (squares - sum * sum / count) / count));
  for (float& logit : logits) logit = logit >= lowest ? logit : -std::numeric_limits<float>::infinity();
}

void exclude_top_choices(std::span<float> weights, float threshold) {
  thread_local Candidates top;
  const auto floor = static_cast<float>(threshold * sum_of(weights));
  find_at_least(weights, std::max(floor, std::numeric_limits<float>::min()), top);
  if (top.size() < 2) return;
  const Candidate last = std::ranges::max(top, kRanksBefore);
  for (const Candidate& candidate : top) weights[candidate.token] = 0;
  weights[last.token] = last.score;
}

void keep_unsurprising(std::span<float> weights, double bits) {
  thread_local Candidates kept;
  const auto floor = static_cast<float>(sum_of(weights) * std::exp2(-std::max(bits, -1.0)));
  find_at_least(weights, std::max(floor, std::numeric_limits<float>::min()), kept);
  if (kept.empty()) kept.push_back(find_peak(weights));
  write_scores(kept, weights);
}

Token pick_by_weight(std::span<const float> weights, double fraction) {
  const double target = fraction * sum_of(weights);
  // These are the partial sums that sum_of made, so the walk ends in a block that has some weight.
  double passed = 0;
  std::size_t begin = 0;
  for (; begin + kSumBlock < weights.size(); begin += kSumBlock) {
    const double next = passed + sum_of(part_of(weights, begin, kSumBlock));
    if (next > target) break;
    passed = next;
  }
  // Within the block the additions round differently, so its last token with weight takes what is left over.
  const std::span<const float> block = part_of(weights, begin, kSumBlock);
  std::size_t picked = 0;
  for (std::size_t i = 0; i < block.size() && passed <= target; ++i) {
    if (block[i] > 0) picked = i;
    passed += block[i];
  }
  return static_cast<Token>(begin + picked);
}

}  // namespace tickwise
