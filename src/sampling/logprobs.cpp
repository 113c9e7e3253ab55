#include "sampling/logprobs.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "sampling/row_math.h"

namespace tickwise {

RowLogprobs::RowLogprobs(std::span<const float> logits, int top_count) : largest_(find_peak(logits).score) {
  double sum = 0;
  std::array<float, kSumBlock> weights;
  for (std::size_t begin = 0; begin < logits.size(); begin += weights.size()) {
    const std::span<const float> block = part_of(logits, begin, weights.size());
    const std::span<float> copy = std::span(weights).first(block.size());
    std::ranges::copy(block, copy.begin());
    exponentiate(copy, largest_, 1);
    sum += sum_of(copy);
  }
  log_sum_ = static_cast<float>(std::log(sum));

  thread_local std::vector<Candidate> best;
  find_best(logits, std::clamp(top_count, 0, kMaxTopLogprobs), best);
  std::ranges::sort(best, kRanksBefore);
  for (const Candidate& candidate : best) top_[top_count_++] = {candidate.token, of(candidate.score)};
}

float RowLogprobs::of(float logit) const {
  if (std::isnan(logit)) return kLowestLogprob;
  return std::max(std::min(logit - largest_, 0.0F) - log_sum_, kLowestLogprob);
}

}  // namespace tickwise
