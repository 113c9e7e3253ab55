#include "scheduler/scheduler.h"

#include <algorithm>

#include "base/error.h"
#include "scheduler/commit.h"
#include "scheduler/kept_state.h"
#include "scheduler/order.h"
#include "scheduler/planner.h"
#include "scheduler/reuse.h"
#include "scheduler/state.h"

namespace tickwise {

using sched::Job;
using sched::Model;
using sched::Sequence;

namespace {

void check_fits_pool(const Model& model, std::int64_t tokens) {
  const std::int64_t pool_tokens = std::int64_t{model.target.cache.size()} * kPageTokens;
  if (tokens > pool_tokens) refuse("the request needs {} tokens of KV cache, and the pool has {}", tokens, pool_tokens);
}

void check_submission(const Model& model, const Submission& submission) {
  const sched::Executor& target = model.target;
  if (submission.inputs.empty()) {
    if (target.is_encoder || submission.every_row) refuse("the request needs at least one input");
    if (submission.prompt.empty() || submission.max_tokens < 1 || submission.choices < 1) {
      refuse("a request needs a prompt, and at least one choice of at least one token");
    }
    check_fits_pool(model, std::ssize(submission.prompt) + submission.max_tokens - 1);
    return;
  }
  if (!submission.prompt.empty() || submission.choices != 1) refuse("a request with inputs takes no prompt or choices");
  const int longest = submission.every_row ? std::min(target.max_tokens, target.max_logit_rows) : target.max_tokens;
  for (std::size_t index = 0; index < submission.inputs.size(); ++index) {
    const std::int64_t tokens = std::ssize(submission.inputs[index]);
    if (tokens == 0) refuse("input {} is empty", index);
    if (!target.is_encoder) {
      check_fits_pool(model, tokens);
    } else if (tokens > longest) {
      refuse("input {} has {} tokens, and a batch holds {}", index, tokens, longest);
    }
  }
}

void add_sequences(Job& job, const PageKey& root, double now) {
  std::vector<std::vector<Token>> inputs = std::exchange(job.submission.inputs, {});
  job.has_inputs = !inputs.empty();
  job.sequences.reserve(job.has_inputs ? inputs.size() : job.submission.choices);
  for (std::vector<Token>& input : inputs) {
    job.input_tokens_left += std::ssize(input);
    job.sequences.emplace_back(job, static_cast<int>(job.sequences.size()), root).text = std::move(input);
  }
  if (job.has_inputs) return;
  for (; job.end_open < job.submission.choices; ++job.end_open) {
    job.sequences.emplace_back(job, job.end_open, root).waiting_since = now;
  }
  job.sequences.front().expected_hit = sched::probable_hit(job.sequences.front());
}

void audit_executor(const Model& model, const sched::Executor& executor, PageTable Sequence::*table,
                    StateHold Sequence::*hold) {
  std::vector<const PageTable*> tables;
  std::vector<const StateHold*> holds;
  for (const Sequence* resident : model.residents) {
    tables.push_back(&(resident->*table));
    holds.push_back(&(resident->*hold));
    const int pages_reach = tables.back()->computed();
    const int position = holds.back()->position();
    if (executor.states && (pages_reach < position || pages_reach > std::max(position, resident->restore_goal))) {
      fail(Status::Unknown, "slot audit: a state of {} tokens goes with pages of {}", position, pages_reach);
    }
  }
  executor.cache.audit(tables);
  if (executor.states) executor.states->audit(holds);
}

}  // namespace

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
  check_submission(model, submission);
  sched::choose_boundaries(submission);
  const PageKey root = root_key(model.fingerprint, submission.caller.cache_group, submission.cache_salt);
  const auto [entry, is_new] = state.jobs.try_emplace(submission.id);
  if (!is_new) fail(Status::Unknown, "the scheduler already has request {}", submission.id);

  Job& job = entry->second;
  job.submission = std::move(submission);
  job.model = &model;
  job.account = &sched::open_account(state, job.submission.caller.name);
  job.arrival = ++state.arrivals;
  add_sequences(job, root, now);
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
  state_->stop(job);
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

void Scheduler::offer_draft(SequenceId sequence, std::span<const Token> guesses, bool forced) {
  Sequence* found = state_->find(sequence);
  if (found == nullptr || (found->model().draft && !forced)) return;
  found->offer_is_forced = forced;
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

void Scheduler::drop_cached() {
  const auto drop = [](auto& executor) {
    executor.cache.drop_cached();
    if (executor.states) executor.states->drop_cached();
  };
  for (auto& [id, model] : state_->models) {
    drop(model.target);
    if (model.draft) drop(*model.draft);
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
  if (found == state_->models.end()) return false;
  const sched::Executor& target = found->second.target;
  return target.cache.unsaved() > 0 || (target.states && target.states->unsaved() > 0);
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

PageCounts Scheduler::state_slots(ModelId model) const {
  const std::optional<StateCache>& states = state_->models.at(model).target.states;
  return states ? states->counts() : PageCounts{};
}

void Scheduler::audit() const {
  for (const auto& [id, model] : state_->models) {
    audit_executor(model, model.target, &Sequence::table, &Sequence::state);
    if (model.draft) audit_executor(model, *model.draft, &Sequence::draft_table, &Sequence::draft_state);
    if (model.residents.empty() && !model.claims.empty())
      fail(Status::Unknown, "page audit: a claim outlived its owner");
  }
}

}  // namespace tickwise
