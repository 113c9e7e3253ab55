#include "planning/step_log.h"

#include <algorithm>

#include "planning/batch_times.h"

namespace tickwise::planning {
namespace {

// For a kind of op that never ran, as a save does not before the pool is full. Each is little more than a copy.
constexpr double kCopiedBytesPerSecond = 5e9;

}  // namespace

void StepLog::model_added(const ModelSpec& spec) {
  const std::lock_guard lock(mutex_);
  model_ = spec;
}

void StepLog::planning(double now) {
  const std::lock_guard lock(mutex_);
  if (open_) samples_.bookkeeping.add(std::max(0.0, now - open_->explained_until), 1 + open_->sequences);
  open_.reset();
  planned_at_ = now;
}

void StepLog::ran(const ModelStep& step, const ModelStepResult& result) {
  const std::lock_guard lock(mutex_);
  const StepShape shape = shapes_.read(step);
  if (result.failed) return;
  double seconds = result.seconds;
  const auto add_ops = [&](std::span<const PageOp> ops, std::span<const PageOpResult> results, std::span<Mean> means) {
    for (std::size_t index = 0; index < ops.size(); ++index) {
      seconds += results[index].seconds;
      if (results[index].status != PageOpStatus::Done) continue;
      means[static_cast<int>(ops[index].kind)].add(results[index].seconds);
    }
  };
  add_ops(step.page_ops, result.page_ops, samples_.page_ops);
  add_ops(step.state_ops, result.state_ops, samples_.state_ops);
  for (const Timing& run : result.draft_runs) {
    samples_.draft_batches.push_back(run);
    seconds += run.seconds;
  }
  if (shape.tokens > 0) samples_.batches.push_back({shape, result.seconds});
  samples_.batch_seconds += result.seconds;
  for (const Work& work : step.work) {
    samples_.deepest_context = std::max(samples_.deepest_context, work.segment().end_position());
  }
  open_ = OpenStep{planned_at_ + seconds, shape.segments};
}

void StepLog::end_warm_up() {
  const std::lock_guard lock(mutex_);
  std::ranges::copy(samples_.batches, std::back_inserter(model_.target.warm_up));
  samples_ = {};
  open_.reset();
}

ModelSpec StepLog::model() const {
  const std::lock_guard lock(mutex_);
  return model_;
}

double StepLog::batch_seconds() const {
  const std::lock_guard lock(mutex_);
  return samples_.batch_seconds;
}

Costs StepLog::costs() const {
  const std::lock_guard lock(mutex_);
  Costs costs{.batch = BatchTimes(model_.target, samples_.batches), .bookkeeping = samples_.bookkeeping.value_or(0)};
  if (model_.draft) costs.draft_batch = BatchTimes(*model_.draft, samples_.draft_batches);
  for (std::size_t kind = 0; kind < costs.page_op.size(); ++kind) {
    costs.page_op[kind] = samples_.page_ops[kind].value_or(model_.target.page_bytes / kCopiedBytesPerSecond);
    costs.state_op[kind] = samples_.state_ops[kind].value_or(model_.target.state_bytes / kCopiedBytesPerSecond);
  }
  return costs;
}

Evidence StepLog::evidence() const {
  const std::lock_guard lock(mutex_);
  const BatchTimes fitted(model_.target, samples_.batches);
  std::array<Mean, 4> quarters;
  double elapsed = 0;
  for (const Timing& batch : samples_.batches) {
    const int quarter = std::min(3, static_cast<int>(4 * elapsed / samples_.batch_seconds));
    quarters[quarter].add(batch.seconds, fitted(batch.shape));
    elapsed += batch.seconds;
  }
  const auto slowness = [](const Mean& quarter) { return quarter.value_or(1); };
  const auto [quickest, slowest] = std::ranges::minmax(quarters, {}, slowness);
  return {.steps = static_cast<int>(samples_.batches.size()),
          .seconds = samples_.batch_seconds,
          .deepest_context = samples_.deepest_context,
          .speed_spread = slowness(slowest) - slowness(quickest)};
}

}  // namespace tickwise::planning
