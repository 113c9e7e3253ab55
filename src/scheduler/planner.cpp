#include "scheduler/planner.h"

#include <algorithm>

#include "scheduler/admission.h"
#include "scheduler/budget.h"
#include "scheduler/kept_state.h"
#include "scheduler/order.h"
#include "scheduler/restore.h"
#include "scheduler/reuse.h"
#include "scheduler/speculation.h"
#include "scheduler/standing.h"

namespace tickwise::sched {
namespace {

// Writing through takes at most this share of a step, and this many seconds, so that a new request finds the engine
// free.
constexpr double kSaveShare = 0.1;
constexpr double kMostSaveSeconds = 0.02;
// So many batches' worth of a request's waiting inputs are in line. Short ones can then fill what a long one leaves.
constexpr int kOpenBatches = 2;

void open_inputs(Job& job, double now) {
  int tokens = 0;
  for (const Sequence& input : job.open()) tokens += input.finished || input.resident ? 0 : input.known();
  for (; job.end_open < std::ssize(job.sequences) && tokens < kOpenBatches * job.model->target.max_tokens;
       ++job.end_open) {
    Sequence& input = job.sequences[job.end_open];
    input.waiting_since = now;
    if (!input.finished) tokens += input.known();
  }
}

class Planner {
 public:
  explicit Planner(SchedulerState& state) : state_(state) {}

  Plan run() {
    expire_requests();
    for (auto& [id, model] : state_.models) grant_streams(model);
    const double stream_seconds = state_.planned_seconds();
    const StepBudget budget = step_budget(state_, !streams_.empty());
    budget_ = budget.seconds;
    plan_.latency_target = budget.latency_target;
    const double save_seconds = set_aside_saves();
    budget_ -= save_seconds;
    grant_prompts();
    // While prompts wait, a guess would take the place of a token that is sure to be needed.
    if (!prompt_served_) {
      for (auto& [model, streams] : streams_) plan_drafts(state_, *model, streams, budget_);
    }
    for (auto& [id, model] : state_.models) {
      model.target.cache.save_some(model.planning.saves);
      if (model.target.states) model.target.states->save_some(model.planning.state_saves);
    }
    plan_.predicted_seconds = state_.planned_seconds();
    report_standings(state_, stream_seconds);
    for (auto& [id, model] : state_.models) write_step(id, model);
    return std::move(plan_);
  }

 private:
  void wake_at(double time) { plan_.wake_at = std::min(time, plan_.wake_at.value_or(time)); }

  void expire_requests() {
    for (auto& [id, job] : state_.jobs) {
      std::optional<double>& deadline = job.submission.deadline;
      if (!deadline || job.finished()) continue;
      if (*deadline > state_.now) {
        wake_at(*deadline);
        continue;
      }
      state_.stop(job);
      plan_.expired.push_back(id);
    }
  }

  void grant_streams(Model& model) {
    model.planning = {};
    std::vector<Sequence*> streams;
    bool has_prompt = false;
    for (Sequence* resident : model.residents) {
      if (resident->job->paused) {
        model.planning.paused.push_back(resident);
      } else if (resident->is_stream()) {
        streams.push_back(resident);
      } else {
        has_prompt = true;
      }
    }
    if (streams.empty()) return;
    // More streams than a batch holds take turns, and leave an admitted prompt one token.
    const Executor& target = model.target;
    const int room = std::min(target.max_logit_rows, std::max(1, target.max_tokens - (has_prompt ? 1 : 0)));
    if (std::ssize(streams) > room) std::ranges::stable_sort(streams, {}, &Sequence::last_turn);
    for (Sequence* stream : streams) {
      if (target.shape.tokens == room) break;
      if (!stream->resident || reserve_tokens(state_, *stream, 1) == 0) {
        stream->job->turn = Turn::NoPages;
        continue;
      }
      set_grant(*stream, 1, 0);
      stream->last_turn = state_.step;
    }
    model.planning.stream_tokens = target.shape.tokens;
    streams_.emplace_back(&model, std::move(streams));
  }

  double set_aside_saves() {
    const double allowed = std::min(kMostSaveSeconds, kSaveShare * budget_);
    double seconds = 0;
    for (auto& [id, model] : state_.models) {
      const int unsaved = model.target.cache.unsaved();
      const bool unsaved_state = model.target.states && model.target.states->unsaved() > 0;
      if (unsaved == 0 && !unsaved_state) continue;
      if (state_.now < state_.next_save_at) {
        wake_at(state_.next_save_at);
        continue;
      }
      if (unsaved_state) {
        model.planning.state_saves = 1;
        seconds += model.state_cost_of(PageOp::Kind::Save).seconds();
      }
      if (unsaved == 0) continue;
      const PageOpCost& save = model.cost_of(PageOp::Kind::Save);
      const int most = save.is_measured() ? unsaved : 1;
      model.planning.saves = std::clamp(static_cast<int>((allowed - seconds) / save.seconds()), 1, most);
      seconds += model.planning.saves * save.seconds();
    }
    return seconds;
  }

  void grant_prompts() {
    for (auto& [id, job] : state_.jobs) {
      if (job.paused) continue;
      if (job.has_inputs) open_inputs(job, state_.now);
      for (Sequence& sequence : job.open()) {
        if (!sequence.finished && !sequence.is_stream()) prompts_.push_back(&sequence);
        if (job.queued && !job.has_inputs) break;  // The other choices will fork from the first.
      }
    }
    order_prompts(state_, prompts_);
    for (Sequence* prompt : prompts_) {
      const Turn turn = take_turn(*prompt);
      if (!prompt->job->turn && turn != Turn::AwaitsFork) prompt->job->turn = turn;
      if (turn == Turn::NoTime) break;
    }
  }

  Turn take_turn(Sequence& sequence) {
    // Without streams the budget is long, and an answer that starts in this step would stall behind all of it.
    if (sequence.job->has_inputs && starts_answer_ && streams_.empty()) return Turn::BatchFull;
    if (sequence.model().planning.full || sequence.model().target.tokens_left() == 0) return Turn::BatchFull;
    if (sequence.model().target.is_encoder) return serve_whole(sequence);
    if (!sequence.resident) {
      if (awaits_fork(sequence)) return Turn::AwaitsFork;
      if (!try_admit(state_, sequence)) return Turn::NotAdmitted;
      fork_from_sibling(sequence);
    }
    sequence.last_turn = state_.step;
    // A follower lends its turn to its leader, which may be a follower of an earlier page itself.
    Sequence* leader = &sequence;
    while (true) {
      if (leader->grant.tokens > 0 || leader->grant.restores) return Turn::AlreadyServed;
      take_cached(*leader, CacheSource::Live);
      Sequence* next = &leader_of(*leader);
      if (next == leader) break;
      leader = next;
    }
    const Turn turn = serve(*leader);
    if (turn != Turn::NoPages || !sequence.resident || !Seniority()(&sequence, leader)) return turn;
    // The leader may not take the pages that it needs, but this sequence may.
    take_lead(sequence);
    return serve(sequence);
  }

  Turn serve(Sequence& sequence) {
    const double seconds = budget_ - state_.planned_seconds();
    const Restoring restoring = plan_restores(state_, sequence, seconds, !prompt_served_);
    if (restoring == Restoring::Postponed) return Turn::NoTime;
    if (restoring == Restoring::Nothing) {
      const int stop = next_stop(sequence, prompts_);
      const int wanted = chunk_size(sequence, stop, seconds, !prompt_served_);
      const Executor& target = sequence.model().target;
      if (wanted == 0) return target.rows_left() == 0 ? Turn::BatchFull : Turn::NoTime;
      const int count = reserve_tokens(state_, sequence, wanted);
      if (count == 0) return Turn::NoPages;
      // What a cut chunk leaves is less than a tile, and is no reason to admit another prompt.
      if (sequence.computed() + wanted < std::min(stop, sequence.known() - 1)) sequence.model().planning.full = true;
      set_grant(sequence, count, 0);
      starts_answer_ |= count == sequence.remaining() && !sequence.job->has_inputs;
      sequence.grant.keeps_state = stop < sequence.known() && sequence.computed() + count == stop;
    }
    prompt_served_ = true;
    return Turn::Served;
  }

  // An encoder's input cannot be cut, so the first in line goes even if it overruns the budget.
  Turn serve_whole(Sequence& input) {
    const Executor& target = input.model().target;
    const int rows = logit_rows(input, input.known(), 0);
    if (input.known() > target.tokens_left() || rows > target.rows_left()) return Turn::BatchFull;
    set_grant(input, input.known(), 0);
    if (prompt_served_ && state_.planned_seconds() > budget_) {
      set_grant(input, 0, 0);
      return Turn::NoTime;
    }
    admit(state_, input);
    prompt_served_ = true;
    return Turn::Served;
  }

  void write_step(ModelId id, Model& model) {
    ModelStep step{
        .model = id, .page_ops = model.target.cache.take_ops(), .predicted_seconds = model.planned_seconds()};
    if (model.target.states) step.state_ops = model.target.states->take_ops();
    if (model.draft) step.draft_page_ops = model.draft->cache.take_ops();
    for (const Sequence* sequence : model.residents) {
      const Grant& grant = sequence->grant;
      if (grant.tokens == 0) continue;
      if (grant.draft_model_tokens > 0) {
        const PageTable& table = sequence->draft_table;
        const Tokens unseen = sequence->tokens().subspan(table.computed(), grant.draft_model_tokens);
        step.draft_work.push_back({.work = static_cast<int>(step.work.size()),
                                   .first_position = table.computed(),
                                   .tokens = {unseen.begin(), unseen.end()},
                                   .guesses = grant.drafts,
                                   .pages = table.pages(),
                                   .state_slot = sequence->draft_state.slot().value_or(kNoStateSlot)});
      }
      const Tokens known = sequence->tokens().subspan(sequence->computed(), grant.tokens);
      Work work{.sequence = {sequence->job->submission.id, sequence->choice},
                .first_position = sequence->computed(),
                .tokens = {known.begin(), known.end()},
                .draft_tokens = grant.drafts,
                .logit_rows = logit_rows(*sequence, grant.tokens, grant.drafts),
                .scoring_rows = scoring_rows(*sequence, grant.tokens),
                .pages = sequence->table.pages(),
                .state_slot = sequence->state.slot().value_or(kNoStateSlot)};
      work.tokens.resize(grant.tokens + grant.drafts);
      if (!sequence->uses_draft_model())
        std::copy_n(sequence->offered.begin(), grant.drafts, work.tokens.begin() + grant.tokens);
      step.work.push_back(std::move(work));
    }
    if (!step.work.empty() || !step.page_ops.empty() || !step.state_ops.empty()) plan_.steps.push_back(std::move(step));
  }

  SchedulerState& state_;
  Plan plan_;
  std::vector<std::pair<Model*, std::vector<Sequence*>>> streams_;
  std::vector<Sequence*> prompts_;  // In the order of their turns.
  double budget_ = 0;
  bool prompt_served_ = false;
  bool starts_answer_ = false;
};

}  // namespace

Plan plan_step(SchedulerState& state, double now) {
  state.now = now;
  ++state.step;
  return Planner(state).run();
}

}  // namespace tickwise::sched
