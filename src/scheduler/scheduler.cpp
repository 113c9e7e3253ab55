#include "scheduler/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "scheduler/commit.h"
#include "scheduler/order.h"
#include "scheduler/planner.h"
#include "scheduler/reuse.h"
#include "scheduler/state.h"

namespace tickwise {

using sched::Job;
using sched::Model;
using sched::Sequence;

Scheduler::Scheduler(const SchedulerOptions& options) : state_(std::make_unique<SchedulerState>()) {
  state_->options = options;
}

Scheduler::~Scheduler() = default;

void Scheduler::add_model(ModelId model, const ModelSpec& spec) {
  if (!state_->models.try_emplace(model, spec, state_->options, state_->snapshots, state_->evicted).second) {
    fail(Status::Unknown, "the scheduler already has model {}", model);
  }
}

void Scheduler::remove_model(ModelId model) {
  if (state_->models.at(model).jobs > 0) fail(Status::Unknown, "model {} still has requests", model);
  state_->models.erase(model);
}

void Scheduler::add(Submission submission, double now) {
  SchedulerState& state = *state_;
  const auto found = state.models.find(submission.model);
  if (found == state.models.end()) fail(Status::Unavailable, "the model is not loaded");
  Model& model = found->second;
  if (submission.prompt.empty() || submission.max_tokens < 1 || submission.choices < 1) {
    refuse("a request needs a prompt, and at least one choice of at least one token");
  }
  const std::int64_t longest = std::ssize(submission.prompt) + submission.max_tokens - 1;
  const std::int64_t pool_tokens = std::int64_t{model.target.cache.size()} * kPageTokens;
  if (longest > pool_tokens)
    refuse("the request needs {} tokens of KV cache, and the pool has {}", longest, pool_tokens);
  const PageKey root = root_key(model.fingerprint, submission.caller.cache_group, submission.cache_salt);
  const auto [entry, is_new] = state.jobs.try_emplace(submission.id);
  if (!is_new) fail(Status::Unknown, "the scheduler already has request {}", submission.id);

  Job& job = entry->second;
  job.submission = std::move(submission);
  job.model = &model;
  job.account = &sched::open_account(state, job.submission.caller.name);
  job.arrival = ++state.arrivals;
  for (int choice = 0; choice < job.submission.choices; ++choice) {
    job.sequences.emplace_back(job, choice, root).waiting_since = now;
  }
  job.sequences.front().expected_hit = sched::probable_hit(job.sequences.front());
  ++model.jobs;
  ++state.waiting;
}

void Scheduler::finish(SequenceId sequence) {
  Sequence* found = state_->find(sequence);
  if (found == nullptr) return;
  state_->finish(*found);
  state_->leave_queue(*found->job);
}

RequestReport Scheduler::remove(RequestId request) {
  const auto found = state_->jobs.find(request);
  if (found == state_->jobs.end()) return {};
  Job& job = found->second;
  for (Sequence& sequence : job.sequences) state_->finish(sequence);
  state_->leave_queue(job);
  sched::close_account(*state_, job.submission.caller.name);
  --job.model->jobs;
  const RequestReport report = job.report;
  state_->jobs.erase(found);
  return report;
}

void Scheduler::set_paused(RequestId request, bool paused) {
  const auto found = state_->jobs.find(request);
  if (found != state_->jobs.end()) found->second.paused = paused;
}

void Scheduler::offer_draft(SequenceId sequence, std::span<const Token> guesses) {
  Sequence* found = state_->find(sequence);
  if (found == nullptr || found->model().draft) return;
  found->offered.assign(guesses.begin(), guesses.end());
}

void Scheduler::add_snapshots(std::span<const PageLabel> labels) {
  for (const PageLabel& label : labels) state_->snapshots.insert(label);
}

void Scheduler::forget_snapshots(std::span<const PageLabel> labels) {
  for (const PageLabel& label : labels) {
    state_->snapshots.erase(label);
    state_->evicted.add(label);
  }
}

Plan Scheduler::plan(double now) {
  return sched::plan_step(*state_, now);
}

void Scheduler::commit(const Plan& plan, const StepResult& result) {
  if (result.size() != plan.steps.size()) fail(Status::Unknown, "a step's result does not match its plan");
  for (std::size_t i = 0; i < result.size(); ++i) sched::commit_step(*state_, plan.steps[i], result[i]);
}

bool Scheduler::has_unsaved_pages(ModelId model) const {
  const auto found = state_->models.find(model);
  return found != state_->models.end() && found->second.target.cache.unsaved() > 0;
}

const RequestReport& Scheduler::report(RequestId request) const {
  static constexpr RequestReport kNothing;
  const auto found = state_->jobs.find(request);
  return found == state_->jobs.end() ? kNothing : found->second.report;
}

int Scheduler::waiting() const {
  return state_->waiting;
}

const PageCache& Scheduler::pages(ModelId model) const {
  return state_->models.at(model).target.cache;
}

void Scheduler::audit() const {
  for (const auto& [id, model] : state_->models) {
    std::vector<const PageTable*> tables;
    std::vector<const PageTable*> draft_tables;
    for (const Sequence* resident : model.residents) {
      tables.push_back(&resident->table);
      draft_tables.push_back(&resident->draft_table);
    }
    model.target.cache.audit(tables);
    if (model.draft) model.draft->cache.audit(draft_tables);
    if (model.residents.empty() && !model.claims.empty())
      fail(Status::Unknown, "page audit: a claim outlived its owner");
  }
}

}  // namespace tickwise
