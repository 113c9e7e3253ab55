#include "scheduler/cost_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace tickwise {
namespace {

// A nominal machine of two cores. Only the ratios matter once a step has been measured.
constexpr double kBytesPerSecond = 35e9;
constexpr double kOperationsPerSecond = 1100e9;
constexpr double kAttentionOperationsPerSecond = 500e9;
constexpr double kFreshBytesPerSecond = 1e9;  // From 0.3 GB/s in a virtual machine to ten times that.
constexpr double kStepOverhead = 50e-6;
constexpr double kTokenOverhead = 1e-6;
constexpr double kSamplingSeconds = 20e-6;
constexpr double kLeastPerPosition = 1e-10;

// Terms 1 to 5 are the tokens in these ranges.
constexpr std::array<int, 6> kKnots = {1, 4, 8, 16, 64, 1 << 30};
constexpr int kFirstBulkTerm = 3;
constexpr int kLastBulkTerm = 5;

constexpr double kOutlierRatio = 1.3;
constexpr double kPriorWeight = 0.002;  // One fresh measurement weighs 1.
constexpr double kHalfLife = 12;        // Observations.
constexpr double kStaleWeight = 0.02;
constexpr double kLeastFactor = 0.02;  // Of the machine's overall factor.
constexpr int kFitsToSettle = 1000;
// Against the prior, which would otherwise bend a term that the nominal machine has ten times wrong.
constexpr double kWeightOfMean = 16;

int magnitude(std::int64_t value) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value)));
}

}  // namespace

CostModel::CostModel(const ProgramCost& cost, std::uint64_t page_bytes, std::span<const Timing> warm_up) {
  const double token = kTokenOverhead + static_cast<double>(cost.operations_per_token) / kOperationsPerSecond;
  nominal_ = {kStepOverhead + static_cast<double>(cost.weight_bytes) / kBytesPerSecond,
              token / 4,  // The first few tokens mostly hide behind the reading of the weights.
              token,
              token,
              token,
              token,
              kSamplingSeconds + static_cast<double>(cost.operations_per_logit_row) / kOperationsPerSecond,
              kLeastPerPosition + static_cast<double>(page_bytes) / kPageTokens / kBytesPerSecond,
              kLeastPerPosition + static_cast<double>(cost.operations_per_attended) / kAttentionOperationsPerSecond,
              kLeastPerPosition + static_cast<double>(page_bytes) / kFreshBytesPerSecond,
              2 * static_cast<double>(cost.recurrent_bytes) / kBytesPerSecond};
  // In a mixture of experts, each further token brings in the experts that no other token chose.
  for (std::size_t knot = 1; knot < kKnots.size(); ++knot) {
    const double bytes = cost.expected_weight_bytes(kKnots[knot]) - cost.expected_weight_bytes(kKnots[knot - 1]);
    nominal_[knot] += bytes / (kKnots[knot] - kKnots[knot - 1]) / kBytesPerSecond;
  }
  factors_.fill(1);
  for (const Timing& timing : warm_up) record(timing, true);
  fit();
}

CostModel::Terms CostModel::nominal_terms(const StepShape& shape) const {
  Terms terms = nominal_;
  for (std::size_t knot = 1; knot < kKnots.size(); ++knot) {
    terms[knot] *= std::clamp(shape.tokens, kKnots[knot - 1], kKnots[knot]) - kKnots[knot - 1];
  }
  terms[6] *= shape.logit_rows;
  terms[7] *= static_cast<double>(shape.positions_read);
  terms[8] *= static_cast<double>(shape.attended);
  terms[9] *= shape.fresh_pages;
  terms[10] *= shape.segments;
  return terms;
}

double CostModel::seconds(const StepShape& shape) const {
  if (shape.tokens == 0) return 0;
  const Terms terms = nominal_terms(shape);
  return std::inner_product(terms.begin(), terms.end(), factors_.begin(), 0.0);
}

double CostModel::bulk_seconds(int first_position, int count) const {
  const StepShape without{.tokens = kKnots[kFirstBulkTerm]};
  StepShape with = without;
  with.add_segment(first_position, count, 0);
  with.positions_read = 0;
  with.segments = 0;
  return seconds(with) - seconds(without);
}

void CostModel::observe(const Timing& timing) {
  const double predicted = seconds(timing.shape);
  record(timing, groups_.empty());
  if (std::abs(timing.seconds - predicted) > 0.05 * predicted || observations_ % 8 == 0) fit();
}

void CostModel::fit_to_means(std::span<const Timing> timings) {
  if (timings.empty()) return;
  groups_.clear();
  for (const Timing& timing : timings) {
    if (timing.shape.tokens == 0 || !(timing.seconds > 0)) continue;
    Group& group = group_of(timing.shape);
    ++group.count;
    group.last_seen = observations_;
    add_to_mean(group, timing.shape, timing.seconds);
  }
  // Thousands of small steps must not drown the few large ones, which may be most of the time.
  for (auto& [name, group] : groups_) group.count = static_cast<int>(kWeightOfMean * std::sqrt(group.count));
  // One fit is cut short to suit a step, and the next goes on from it.
  for (int round = 0; round < kFitsToSettle; ++round) fit();
}

CostModel::Group& CostModel::group_of(const StepShape& shape) {
  return groups_[{magnitude(shape.tokens - 1), magnitude(shape.positions_read / 512),
                  2 * shape.logit_rows > shape.tokens, shape.fresh_pages > 0}];
}

void CostModel::add_to_mean(Group& group, const StepShape& shape, double seconds) const {
  const Terms terms = nominal_terms(shape);
  for (int term = 0; term < kTerms; ++term) group.terms[term] += (terms[term] - group.terms[term]) / group.count;
  group.seconds += (seconds - group.seconds) / group.count;
}

void CostModel::record(const Timing& timing, bool trusted) {
  const StepShape& shape = timing.shape;
  if (shape.tokens == 0 || !(timing.seconds > 0)) return;
  Group& group = group_of(shape);
  // Noise only ever adds time. One slow step counts for little; each further one in a row is believed more.
  const double usual = seconds(shape) * kOutlierRatio;
  const double measured = trusted ? timing.seconds : std::min(timing.seconds, usual * (1 << group.slow_streak));
  group.slow_streak = !trusted && timing.seconds > usual ? std::min(group.slow_streak + 1, 8) : 0;

  const bool stale = static_cast<double>(observations_ - group.last_seen) > 10 * kHalfLife;
  group.count = std::min(group.count + 1, stale || group.slow_streak > 1 ? 2 : 6);
  group.last_seen = ++observations_;
  add_to_mean(group, shape, measured);
}

// Least squares of the groups' relative errors. What they leave open is settled by a weak pull of every factor towards
// the machine's overall one, and of the costs per token in large batches towards each other.
void CostModel::fit() {
  if (groups_.empty()) return;
  std::array<Terms, kTerms> normal{};
  Terms target{};
  double log_ratios = 0;
  for (const auto& [name, group] : groups_) {
    const double age = static_cast<double>(observations_ - group.last_seen);
    const double weight = group.count * std::max(kStaleWeight, std::exp2(-age / kHalfLife));
    log_ratios += std::log(group.seconds / std::accumulate(group.terms.begin(), group.terms.end(), 0.0));
    for (int row = 0; row < kTerms; ++row) {
      const double share = weight * group.terms[row] / group.seconds;
      target[row] += share;
      const double scaled = share / group.seconds;
      for (int column = 0; column < kTerms; ++column) normal[row][column] += scaled * group.terms[column];
    }
  }
  const double overall = std::exp(log_ratios / static_cast<double>(groups_.size()));
  const double pull = kPriorWeight / (overall * overall);
  for (int term = 0; term < kTerms; ++term) {
    normal[term][term] += pull;
    target[term] += pull * overall;
  }
  for (int term = kFirstBulkTerm; term < kLastBulkTerm; ++term) {
    normal[term][term] += 4 * pull;
    normal[term + 1][term + 1] += 4 * pull;
    normal[term][term + 1] -= 4 * pull;
    normal[term + 1][term] -= 4 * pull;
  }
  // Coordinate descent from the last fit keeps the factors positive.
  for (int sweep = 0; sweep < 200; ++sweep) {
    double moved = 0;
    for (int term = 0; term < kTerms; ++term) {
      const double fitted = std::inner_product(normal[term].begin(), normal[term].end(), factors_.begin(), 0.0);
      const double next =
          std::max(kLeastFactor * overall, factors_[term] + (target[term] - fitted) / normal[term][term]);
      moved += std::abs(next - factors_[term]);
      factors_[term] = next;
    }
    if (moved < 2e-3 * overall) break;
  }
}

PageOpCost::PageOpCost(std::uint64_t page_bytes, double nominal_bytes_per_second)
    : nominal_(kStepOverhead + static_cast<double>(page_bytes) / nominal_bytes_per_second), seconds_(nominal_) {}

void PageOpCost::observe(double seconds) {
  count_ = std::min(count_ + 1, 8);
  seconds_ += (std::clamp(seconds, kTokenOverhead, 4 * seconds_) - seconds_) / count_;
}

void PageOpCost::relax() {
  seconds_ += (nominal_ - seconds_) / 64;
}

}  // namespace tickwise
