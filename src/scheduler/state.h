#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/page_cache.h"
#include "cache/state_cache.h"
#include "scheduler/acceptance.h"
#include "scheduler/cost_model.h"
#include "scheduler/scheduler.h"

// The scheduler's data, which its policies share. Nothing outside this folder includes it.
namespace tickwise {

namespace sched {

struct Job;
struct Model;

// A sequence's part in the step that is being planned.
struct Grant {
  int tokens = 0;  // Known ones.
  int drafts = 0;
  int draft_model_tokens = 0;  // Known tokens that the draft model reads.
  bool restores = false;
  bool keeps_state = false;  // At the chunk's end.
};

// One choice or input of a request. It has known tokens and computed tokens, and a step closes part of the gap.
struct Sequence {
  Sequence(Job& owner, int index, const PageKey& root);

  Tokens tokens() const;
  // The known tokens but the last, which has to be computed for its logits, and but those that wait for a scoring row.
  Tokens reusable() const;
  int known() const { return static_cast<int>(tokens().size()); }
  int computed() const;
  int remaining() const { return known() - computed(); }
  // The same, less what the cache probably has for a sequence that waits.
  int expected_work() const { return resident ? remaining() : known() - expected_hit; }
  // It yields a token for every token computed. These are what the latency target protects.
  bool is_stream() const;
  // It ends when it knows this many tokens. An input never gets the last.
  int final_length() const;
  Model& model() const;
  // An offer goes before the draft model.
  bool uses_draft_model() const;
  // Of the guesses that it would use now.
  Acceptance& current_acceptance() { return offer_is_forced ? forced_acceptance : acceptance; }

  Job* job;
  int choice;
  std::vector<Token> text;  // The prompt and the output. Empty until there is output, so that forks share the prompt.
  PageTable table;          // Ahead of `state` only while the sequence restores.
  StateHold state;
  int kept_at = 0;        // The last position at which its state was kept or found.
  int restore_goal = 0;   // The position of the state whose pages it is restoring.
  bool resident = false;  // Admitted to the pool, and not preempted since.
  bool finished = false;
  bool was_preempted = false;
  int reached = 0;         // The most tokens that it has had computed.
  int expected_hit = 0;    // While it waits: how many tokens the cache probably has.
  int borrowed_pages = 0;  // Leading pages that other sequences hold or will compute.
  int admitted_class = 0;  // Its aged priority when it was admitted.
  double waiting_since = 0;
  std::int64_t last_turn = 0;  // A step's number.
  Grant grant;

  std::vector<Token> offered;
  bool offer_is_forced = false;
  Acceptance acceptance;
  Acceptance forced_acceptance;  // A model may spell forced text with other tokens.
  PageTable draft_table;
  StateHold draft_state;
};

struct CallerAccount {
  double seconds = 0;  // Of the engine's time. Only differences between callers matter.
  int jobs = 0;
  std::uint64_t oldest_admitted_prompt = 0;  // Its Job::arrival, as of the last plan.
};

// What came of a prompt's turn.
enum class Turn { Served, AlreadyServed, AwaitsFork, NotAdmitted, NoPages, BatchFull, NoTime };

// A request.
struct Job {
  int prompt_tokens() const { return static_cast<int>(submission.prompt.size()); }
  // Whether the tokens from prompt_reached on still need scoring rows.
  bool is_scoring() const { return submission.scores_prompt && prompt_reached < prompt_tokens() - 1; }
  int priority_class() const { return static_cast<int>(submission.priority); }
  // The sequences that a plan has to look at. Those before have finished, and those after are inputs that wait.
  std::span<Sequence> open() { return std::span(sequences).subspan(first_open, end_open - first_open); }
  std::span<const Sequence> open() const { return std::span(sequences).subspan(first_open, end_open - first_open); }
  bool finished() const { return first_open == std::ssize(sequences); }

  Submission submission;  // Its inputs have moved into the sequences.
  Model* model = nullptr;
  CallerAccount* account = nullptr;
  std::uint64_t arrival = 0;        // Counts up.
  std::vector<Sequence> sequences;  // Filled once, so their addresses are stable.
  int first_open = 0;
  int end_open = 0;
  bool has_inputs = false;
  std::int64_t input_tokens_left = 0;  // Of the inputs that have not finished.
  bool queued = true;                  // It has never been admitted.
  bool paused = false;
  int prompt_reached = 0;    // The most of the prompt that any choice has had computed.
  std::optional<Turn> turn;  // In the step that is being planned: of the first choice that had one of its own.
  RequestReport report;
};

// When pages run out, a sequence may take them only from its juniors. The order never changes, so the most senior
// always gets on, and two sequences never take turns evicting each other.
struct Seniority {
  bool operator()(const Sequence* a, const Sequence* b) const;
};

// A back end's pool, its costs, and its batch in the step that is being planned.
struct Executor {
  Executor(const ExecutorSpec& spec, const PageCacheOptions& options);

  int tokens_left() const { return max_tokens - shape.tokens; }
  int rows_left() const { return max_logit_rows - shape.logit_rows; }
  // PageCache::reserve, which also counts the fresh pages that the batch will write.
  int reserve(PageTable& table, int end);
  bool can_reserve(const StateHold& hold) const { return !states || states->can_reserve(hold); }

  int max_tokens;
  int max_logit_rows;
  bool is_encoder;
  PageCache cache;
  std::optional<StateCache> states;
  CostModel cost;
  StepShape shape;
};

struct Model {
  Model(const ModelSpec& spec, const SchedulerOptions& options, PrefixIndex& snapshots, EvictionLog& evicted);

  PageOpCost& cost_of(PageOp::Kind kind) { return op_costs[static_cast<int>(kind)]; }
  PageOpCost& state_cost_of(PageOp::Kind kind) { return state_op_costs[static_cast<int>(kind)]; }
  // Whether one more sequence can be admitted, as far as state slots go.
  bool has_free_seat() const {
    return !target.states || std::ssize(residents) < running_sequences(target.states->size());
  }
  // As of the last SchedulerState::planned_seconds().
  double planned_seconds() const { return planning.extra_seconds + target.cost.seconds(target.shape); }

  std::string fingerprint;
  bool shares_pages;
  Executor target;
  std::optional<Executor> draft;
  std::array<PageOpCost, 3> op_costs;  // By PageOp::Kind.
  std::array<PageOpCost, 3> state_op_costs;
  int jobs = 0;
  std::set<Sequence*, Seniority> residents;
  // Who is to compute the page that ends a prefix.
  std::unordered_map<PageKey, Sequence*, PageKeyHash> claims;

  // Of the step that is being planned.
  struct Planning {
    std::vector<Sequence*> paused;   // Residents, the most junior last.
    std::optional<int> spare_pages;  // Neither held nor promised. Worked out when first needed.
    bool admission_closed = false;
    int stream_tokens = 0;
    bool full = false;  // A chunk had to be cut.
    int saves = 0;
    int state_saves = 0;
    double extra_seconds = 0;    // Page ops and the draft model.
    std::size_t priced_ops = 0;  // How many of the pending page ops that includes.
    std::size_t priced_state_ops = 0;
  } planning;
};

inline Tokens Sequence::tokens() const {
  return text.empty() ? job->submission.prompt : text;
}

inline Model& Sequence::model() const {
  return *job->model;
}

inline Tokens Sequence::reusable() const {
  if (job->is_scoring()) return tokens().first(job->prompt_reached);
  return tokens().first(job->submission.every_row ? 0 : known() - 1);
}

inline int Sequence::computed() const {
  return model().target.states ? state.position() : table.computed();
}

inline bool Sequence::is_stream() const {
  return resident && remaining() == 1 && !job->has_inputs;
}

inline int Sequence::final_length() const {
  return job->has_inputs ? known() + 1 : job->prompt_tokens() + job->submission.max_tokens;
}

// Changes a sequence's grant, and its model's batch to match.
void set_grant(Sequence& sequence, int tokens, int drafts);
// The logit rows of a grant.
int logit_rows(const Sequence& sequence, int tokens, int drafts);
// The part of them that scores the prompt.
int scoring_rows(const Sequence& sequence, int tokens);

// The furthest position at which a sequence could go on with the pages and states in `where`.
int furthest_state(const Sequence& sequence, Where where);

// Gives back what the sequence holds of the draft model's pool.
void release_draft(Sequence& sequence);
// Takes a sequence out of the pool, and out of the step that is being planned.
void vacate(Sequence& sequence);

}  // namespace sched

struct SchedulerState {
  // The predicted time of all that is planned so far.
  double planned_seconds();
  sched::Sequence* find(SequenceId id);
  void finish(sched::Sequence& sequence);
  // Finishes all its sequences.
  void stop(sched::Job& job);
  void leave_queue(sched::Job& job);

  SchedulerOptions options;
  PrefixIndex snapshots;
  EvictionLog evicted;  // From any pool, and from the store.
  std::map<ModelId, sched::Model> models;
  std::map<RequestId, sched::Job> jobs;
  std::map<std::string, sched::CallerAccount> accounts;
  int waiting = 0;  // Jobs that are queued.
  std::uint64_t arrivals = 0;
  std::int64_t step = 0;
  double now = 0;           // Of the last plan.
  double next_save_at = 0;  // Later than now after the store was busy.
};

}  // namespace tickwise
