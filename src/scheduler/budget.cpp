#include "scheduler/budget.h"

#include <algorithm>

namespace tickwise::sched {
namespace {

// New requests, cancellations and deadlines are seen between steps.
constexpr double kLongestStep = 1.0;
// A step reads the weights once, which takes about one decode step, so at this multiple a prompt loses about a third.
constexpr double kDecodeStepsPerTarget = 4;
// Behind a queue of prompts, short steps would cost everyone more than they spare the streams. So the target is
// multiplied by their number, up to this.
constexpr double kLongestStretch = 6;
// A shorter prompt is soon through at any target, and counts as that part of one.
constexpr int kQueuedPromptTokens = 48;
// No reader can tell shorter gaps apart, so a small model may as well run prompts efficiently.
constexpr double kShortestDefaultTarget = 0.05;
// The rest of a target is left for noise.
constexpr double kPlannedShare = 0.85;
// Where the streams alone miss the target, prompts get this much on top.
constexpr double kOverloadShare = 0.25;

// The kernels work on tiles of 4 tokens, and better on 8.
constexpr int kTile = 4;

// What the request still has to compute before it streams, as far as that is known.
std::int64_t tokens_to_read(const Job& job) {
  if (job.has_inputs) return job.input_tokens_left;
  int most = 0;
  for (const Sequence& choice : job.open()) {
    if (!choice.finished && !choice.is_stream()) most = std::max(most, choice.expected_work());
    if (job.queued) break;  // The other choices will fork from the first.
  }
  return most;
}

double queued_prompts(const SchedulerState& state, const Model& model) {
  std::int64_t tokens = 0;
  for (const auto& [id, job] : state.jobs) {
    if (job.model == &model && !job.paused) tokens += std::min<std::int64_t>(tokens_to_read(job), kQueuedPromptTokens);
  }
  return static_cast<double>(tokens) / kQueuedPromptTokens;
}

double default_target(const SchedulerState& state, double stream_seconds) {
  StepShape one_token;
  one_token.add_segment(0, 1, 1);
  double target = std::max(kShortestDefaultTarget, 2 * stream_seconds);
  for (const auto& [id, model] : state.models) {
    if (model.jobs == 0) continue;
    const double stretch = std::clamp(queued_prompts(state, model), 1.0, kLongestStretch);
    target = std::max(target, stretch * kDecodeStepsPerTarget * model.target.cost.seconds(one_token));
  }
  return target;
}

// What it takes to give the sequence a state slot that it may write.
double slot_seconds(const Sequence& sequence) {
  Model& model = sequence.model();
  const std::optional<StateCache>& states = model.target.states;
  if (!states || !states->takes_slot(sequence.state)) return 0;
  return (sequence.computed() > 0 ? model.state_cost_of(PageOp::Kind::Copy).seconds() : 0) +
         states->saves_among(1) * model.state_cost_of(PageOp::Kind::Save).seconds();
}

}  // namespace

StepBudget step_budget(SchedulerState& state, bool has_streams) {
  if (!has_streams) return {kPlannedShare * kLongestStep};
  const double streams = state.planned_seconds();
  const double target = std::min(kLongestStep, state.options.latency_target.value_or(default_target(state, streams)));
  return {streams < target ? kPlannedShare * target : (1 + kOverloadShare) * streams, target};
}

int tokens_within(const Executor& executor, const PageTable& table, int most, double seconds, double save_seconds,
                  int first_row) {
  const double limit = executor.cost.seconds(executor.shape) + seconds;
  int fits = 0;
  while (fits < most) {
    const int count = fits + (most - fits + 1) / 2;
    StepShape shape = executor.shape;
    shape.add_segment(table.computed(), count, std::max(0, count - first_row));
    const int pages = pages_for(table.computed() + count) - table.held();
    shape.fresh_pages += executor.cache.fresh_among(pages);
    if (executor.cost.seconds(shape) + executor.cache.saves_among(pages) * save_seconds <= limit) {
      fits = count;
    } else {
      most = count - 1;
    }
  }
  return fits;
}

int chunk_size(const Sequence& sequence, int stop, double seconds, bool must_progress) {
  const Executor& executor = sequence.model().target;
  const int wanted = std::min(stop, sequence.known() - (executor.rows_left() > 0 ? 0 : 1)) - sequence.computed();
  int most = std::min(wanted, executor.tokens_left());
  if (sequence.job->submission.every_row) most = std::min(most, executor.rows_left());
  const int first_row = sequence.job->is_scoring() ? sequence.job->prompt_reached - sequence.computed() : most;
  most = std::min(most, first_row + executor.rows_left());
  const double save_seconds = sequence.model().cost_of(PageOp::Kind::Save).seconds();
  const int count =
      tokens_within(executor, sequence.table, most, seconds - slot_seconds(sequence), save_seconds, first_row);
  if (count == wanted) return count;

  const int before = executor.shape.tokens;
  const int total = before + count;
  const int tiled = total - total % (total >= 4 * kTile ? 2 * kTile : kTile) - before;
  const int least = must_progress ? std::min(most, kTile - before % kTile) : 0;
  return std::max(tiled, least);
}

}  // namespace tickwise::sched
