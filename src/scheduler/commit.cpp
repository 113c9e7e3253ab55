#include "scheduler/commit.h"

#include <algorithm>

#include "base/error.h"
#include "scheduler/admission.h"
#include "scheduler/kept_state.h"
#include "scheduler/reuse.h"
#include "scheduler/speculation.h"

namespace tickwise::sched {
namespace {

// About the time that a disk takes for one page.
constexpr double kBusyStoreSeconds = 0.005;

void check_result(SchedulerState& state, const ModelStep& step, const ModelStepResult& result) {
  bool sound = result.page_ops.size() == step.page_ops.size() && result.state_ops.size() == step.state_ops.size() &&
               (result.failed || result.work.size() == step.work.size());
  for (std::size_t i = 0; sound && !result.failed && i < step.work.size(); ++i) {
    const int sampled = static_cast<int>(result.work[i].tokens.size());
    const int rows = state.jobs.at(step.work[i].sequence.request).has_inputs ? 0 : step.work[i].sampled_rows();
    sound = sampled <= rows && (sampled > 0 || rows == 0 || result.work[i].finished);
  }
  if (!sound) fail(Status::Unknown, "a step's result does not match its plan");
}

void settle_ops(SchedulerState& state, LabelledPool& pool, std::array<PageOpCost, 3>& costs,
                std::span<const PageOp> ops, std::span<const PageOpResult> results) {
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const PageOpResult& outcome = results[i];
    pool.settle(ops[i], outcome.status);
    if (outcome.status == PageOpStatus::Done) costs[static_cast<int>(ops[i].kind)].observe(outcome.seconds);
    if (outcome.status == PageOpStatus::Busy) state.next_save_at = state.now + kBusyStoreSeconds;
  }
}

void end_restores(LabelledPool& pool, std::span<const PageOp> ops) {
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (op->kind == PageOp::Kind::Restore) pool.end_restore(op->page);
  }
}

void settle_step_ops(SchedulerState& state, Model& model, const ModelStep& step, const ModelStepResult& result) {
  Executor& target = model.target;
  settle_ops(state, target.cache, model.op_costs, step.page_ops, result.page_ops);
  if (target.states) settle_ops(state, *target.states, model.state_op_costs, step.state_ops, result.state_ops);
  for (Sequence* resident : model.residents) {
    if (std::exchange(resident->grant.restores, false)) take_cached(*resident, CacheSource::Snapshot);
  }
  end_restores(target.cache, step.page_ops);
  if (target.states) end_restores(*target.states, step.state_ops);
}

void count_work(Sequence& sequence, int accepted) {
  Job& job = *sequence.job;
  const Grant& grant = sequence.grant;
  const int end = sequence.computed() + grant.tokens;
  job.report.recomputed_tokens += std::max(0, std::min(end, sequence.reached) - sequence.computed());
  job.report.drafted_tokens += grant.drafts;
  job.report.accepted_tokens += accepted;
  job.prompt_reached = std::max(job.prompt_reached, std::min(end, job.prompt_tokens()));
  sequence.reached = std::max(sequence.reached, end + accepted);
}

// Moves the page tables on, which gives back the pages of rejected guesses.
void advance(Sequence& sequence, const Grant& done, int accepted) {
  Model& model = sequence.model();
  const int computed = sequence.computed() + done.tokens + accepted;
  if (!model.target.is_encoder) model.target.cache.advance(sequence.table, sequence.tokens(), computed);
  if (model.target.states) StateCache::advance(sequence.state, computed);
  if (model.draft) {
    const int fed_back = done.draft_model_tokens > 0 ? std::clamp(done.drafts - 1, 0, accepted) : 0;
    PageTable& table = sequence.draft_table;
    model.draft->cache.advance(table, sequence.tokens(), table.computed() + done.draft_model_tokens + fed_back);
    if (model.draft->states) StateCache::advance(sequence.draft_state, table.computed());
  }
  sequence.grant = {};
}

// A batch that failed may have left the slots that it wrote anywhere.
void undo_work(SchedulerState& state, Sequence& sequence) {
  Model& model = sequence.model();
  advance(sequence, {}, 0);
  if (model.draft && model.draft->states) release_draft(sequence);
  if (model.target.is_encoder) vacate(sequence);
  if (!model.target.states) return;
  model.target.states->release(sequence.state);
  preempt(state, sequence);
}

// At once, because the sequence that computed the prompt may end with its first token, and its state moves on.
void fork_choices(SchedulerState& state, Job& job) {
  for (Sequence& sequence : job.sequences) {
    if (!job.model->has_free_seat()) break;
    if (sequence.resident || sequence.finished || sequence.was_preempted) continue;
    admit(state, sequence);
    fork_from_sibling(sequence);
  }
}

void commit_work(SchedulerState& state, Sequence& sequence, const WorkResult& result) {
  Job& job = *sequence.job;
  const Grant done = sequence.grant;
  const int accepted = std::max(0, static_cast<int>(result.tokens.size()) - 1);
  const bool first_output = sequence.text.empty() && !result.tokens.empty();
  const bool ends_input = job.has_inputs && done.tokens == sequence.remaining();
  count_work(sequence, accepted);
  if (!result.tokens.empty()) judge_guesses(sequence, result.tokens);
  if (first_output) sequence.text = job.submission.prompt;
  sequence.text.insert(sequence.text.end(), result.tokens.begin(), result.tokens.end());
  advance(sequence, done, accepted);
  if (done.keeps_state) keep_state(sequence);
  const bool at_fork = done.keeps_state && sequence.computed() == job.prompt_tokens() - 1;
  if (job.model->target.states ? at_fork : first_output) fork_choices(state, job);
  if (result.finished || ends_input || sequence.known() >= sequence.final_length()) state.finish(sequence);
}

}  // namespace

void commit_step(SchedulerState& state, const ModelStep& step, const ModelStepResult& result) {
  check_result(state, step, result);
  Model& model = state.models.at(step.model);
  settle_step_ops(state, model, step, result);
  const StepShape shape = model.target.shape;
  bool kept_state = false;
  for (std::size_t i = 0; i < step.work.size(); ++i) {
    Sequence& sequence = *state.find(step.work[i].sequence);
    if (result.failed) {
      undo_work(state, sequence);
      continue;
    }
    sequence.job->account->seconds += result.seconds * static_cast<double>(step.work[i].tokens.size()) / shape.tokens;
    kept_state |= sequence.grant.keeps_state;
    commit_work(state, sequence, result.work[i]);
  }
  model.target.shape = {};
  if (model.draft) model.draft->shape = {};
  if (result.failed) return;
  // Those who waited for a state take it now, before its slot can go to anybody else.
  for (Sequence* resident : model.residents) {
    if (kept_state && !resident->is_stream()) take_cached(*resident, CacheSource::Live);
  }
  if (shape.tokens > 0) model.target.cost.observe({shape, result.seconds});
  if (model.draft) {
    for (const Timing& run : result.draft_runs) model.draft->cost.observe(run);
  }
}

}  // namespace tickwise::sched
