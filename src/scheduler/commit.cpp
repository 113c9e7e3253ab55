#include "scheduler/commit.h"

#include <algorithm>

#include "base/error.h"
#include "scheduler/admission.h"
#include "scheduler/reuse.h"
#include "scheduler/speculation.h"

namespace tickwise::sched {
namespace {

// About the time that a disk takes for one page.
constexpr double kBusyStoreSeconds = 0.005;

void check_result(const ModelStep& step, const ModelStepResult& result) {
  bool sound =
      result.page_ops.size() == step.page_ops.size() && (result.failed || result.work.size() == step.work.size());
  for (std::size_t i = 0; sound && !result.failed && i < step.work.size(); ++i) {
    const int sampled = static_cast<int>(result.work[i].tokens.size());
    sound =
        sampled <= step.work[i].logit_rows && (sampled > 0 || step.work[i].logit_rows == 0 || result.work[i].finished);
  }
  if (!sound) fail(Status::Unknown, "a step's result does not match its plan");
}

void settle_page_ops(SchedulerState& state, Model& model, const ModelStep& step, const ModelStepResult& result) {
  PageCache& cache = model.target.cache;
  for (std::size_t i = 0; i < step.page_ops.size(); ++i) {
    const PageOpResult& outcome = result.page_ops[i];
    cache.settle(step.page_ops[i], outcome.status);
    if (outcome.status == PageOpStatus::Done) model.cost_of(step.page_ops[i].kind).observe(outcome.seconds);
    if (outcome.status == PageOpStatus::Busy) state.next_save_at = state.now + kBusyStoreSeconds;
  }
  for (Sequence* resident : model.residents) {
    if (std::exchange(resident->grant.restores, false)) take_cached(*resident, CacheSource::Snapshot);
  }
  for (auto op = step.page_ops.rbegin(); op != step.page_ops.rend(); ++op) {
    if (op->kind == PageOp::Kind::Restore) cache.end_restore(op->page);
  }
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
  model.target.cache.advance(sequence.table, sequence.tokens(), sequence.computed() + done.tokens + accepted);
  if (model.draft) {
    const int fed_back = std::clamp(done.drafts - 1, 0, accepted);
    PageTable& table = sequence.draft_table;
    model.draft->cache.advance(table, sequence.tokens(), table.computed() + done.draft_model_tokens + fed_back);
  }
  sequence.grant = {};
}

// At once, because the sequence that computed the prompt may end with its first token.
void fork_choices(SchedulerState& state, Job& job) {
  for (Sequence& sequence : job.sequences) {
    if (sequence.resident || sequence.finished || sequence.was_preempted) continue;
    admit(state, sequence);
    fork_from_sibling(sequence);
  }
}

void commit_work(SchedulerState& state, Sequence& sequence, const WorkResult& result) {
  Job& job = *sequence.job;
  const int accepted = std::max(0, static_cast<int>(result.tokens.size()) - 1);
  const bool first_output = sequence.text.empty() && !result.tokens.empty();
  count_work(sequence, accepted);
  if (!result.tokens.empty()) judge_guesses(sequence, result.tokens);
  if (first_output) sequence.text = job.submission.prompt;
  sequence.text.insert(sequence.text.end(), result.tokens.begin(), result.tokens.end());
  advance(sequence, sequence.grant, accepted);
  if (first_output) fork_choices(state, job);
  if (result.finished || sequence.known() >= job.final_length()) state.finish(sequence);
}

}  // namespace

void commit_step(SchedulerState& state, const ModelStep& step, const ModelStepResult& result) {
  check_result(step, result);
  Model& model = state.models.at(step.model);
  settle_page_ops(state, model, step, result);
  const StepShape shape = std::exchange(model.target.shape, {});
  if (model.draft) model.draft->shape = {};

  for (std::size_t i = 0; i < step.work.size(); ++i) {
    Sequence& sequence = *state.find(step.work[i].sequence);
    if (result.failed) {
      advance(sequence, {}, 0);
      continue;
    }
    sequence.job->account->seconds += result.seconds * static_cast<double>(step.work[i].tokens.size()) / shape.tokens;
    commit_work(state, sequence, result.work[i]);
  }
  if (result.failed) return;
  if (shape.tokens > 0) model.target.cost.observe({shape, result.seconds});
  if (model.draft) {
    for (const Timing& run : result.draft_runs) model.draft->cost.observe(run);
  }
}

}  // namespace tickwise::sched
