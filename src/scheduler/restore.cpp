#include "scheduler/restore.h"

#include <algorithm>

#include "scheduler/admission.h"

namespace tickwise::sched {
namespace {

// A restore this quick is not worth weighing against a prediction.
constexpr double kNegligibleRestoreSeconds = 1e-3;
// A sequence computes nothing in a step in which it restores. A few common opening tokens are not worth that wait.
constexpr int kLeastRestoredTokens = 8;

bool beats_computing(const Model& model, double seconds, int position, int end) {
  return seconds <= std::max(kNegligibleRestoreSeconds, model.target.cost.bulk_seconds(position, end - position));
}

// The pages of `tokens` that follow the sequence's. Each must pay for itself, unless they lead to a state that does.
Restoring restore_pages(SchedulerState& state, Sequence& sequence, Tokens tokens, double seconds, bool must_progress) {
  Model& model = sequence.model();
  PageCache& cache = model.target.cache;
  PageOpCost& restore = model.cost_of(PageOp::Kind::Restore);
  const bool for_state = model.target.states.has_value();
  const double limit = state.planned_seconds() + seconds;
  bool& planned = sequence.grant.restores;
  int pages_left = restore.is_measured() ? cache.size() : PageOpCost::kFirstSamples;
  for (int position = sequence.table.computed(); pages_left > 0; --pages_left) {
    const int page = position / kPageTokens;
    const PrefixIndex::Match match = cache.find_snapshot(sequence.table, tokens, page);
    const int end = page * kPageTokens + match.length;
    if (end <= position || cache.find_live(sequence.table, tokens, page).length >= match.length) break;
    if (!for_state && !planned && !worth_having(sequence, position, end)) break;
    if (!for_state && !beats_computing(model, restore.seconds(), position, end)) {
      restore.relax();
      break;
    }
    if (state.planned_seconds() + restore.seconds() > limit && (planned || !must_progress)) {
      if (for_state && !planned) return Restoring::Postponed;
      break;
    }
    const PageLabel label = *match.label;
    while (cache.available() == 0 && preempt_for(state, sequence)) {
    }
    if (cache.available() == 0) break;
    cache.begin_restore(label);
    planned = true;
    if (match.length < kPageTokens) break;
    position = end;
  }
  return planned ? Restoring::Planned : Restoring::Nothing;
}

// First the pages up to the furthest state, over as many steps as that takes, and then the state.
Restoring restore_up_to_state(SchedulerState& state, Sequence& sequence, double seconds, bool must_progress) {
  Model& model = sequence.model();
  PageCache& cache = model.target.cache;
  StateCache& states = *model.target.states;
  const int goal = furthest_state(sequence, Where::PoolOrStore);
  if (goal == sequence.computed()) return Restoring::Nothing;
  const Tokens tokens = sequence.tokens().first(goal);
  cache.attach(sequence.table, tokens);

  PageOpCost& page_cost = model.cost_of(PageOp::Kind::Restore);
  PageOpCost& state_cost = model.state_cost_of(PageOp::Kind::Restore);
  const bool lacks_pages = sequence.table.computed() < goal;
  const bool lacks_state = states.furthest(sequence.table, tokens, goal - 1, Where::Pool) < goal;
  const int pages = lacks_pages ? pages_for(goal) - sequence.table.computed() / kPageTokens : 0;
  const double cost = pages * page_cost.seconds() + (lacks_state ? state_cost.seconds() : 0);
  if (!beats_computing(model, cost, sequence.computed(), goal)) {
    page_cost.relax();
    state_cost.relax();
    return Restoring::Nothing;
  }
  sequence.restore_goal = std::max(goal, sequence.table.computed());
  if (lacks_pages) return restore_pages(state, sequence, tokens, seconds, must_progress);
  if (!lacks_state) return Restoring::Nothing;  // A preemption in this turn left it there.

  if (!must_progress && (states.available() == 0 || state_cost.seconds() > seconds)) return Restoring::Postponed;
  if (states.available() == 0) return Restoring::Nothing;
  states.begin_restore(StateCache::label_of(sequence.table, tokens), goal);
  sequence.grant.restores = true;
  return Restoring::Planned;
}

}  // namespace

bool worth_having(const Sequence& sequence, int position, int end) {
  const bool goes_on = end % kPageTokens == 0 || end == std::ssize(sequence.reusable());
  return end > position && (goes_on || end - position >= kLeastRestoredTokens);
}

Restoring plan_restores(SchedulerState& state, Sequence& sequence, double seconds, bool must_progress) {
  Executor& target = sequence.model().target;
  if (!target.states) return restore_pages(state, sequence, sequence.reusable(), seconds, must_progress);
  const Restoring restoring = restore_up_to_state(state, sequence, seconds, must_progress);
  if (restoring == Restoring::Nothing) {
    sequence.restore_goal = 0;
    target.cache.rewind(sequence.table, sequence.computed());
  }
  return restoring;
}

}  // namespace tickwise::sched
