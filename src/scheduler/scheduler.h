#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/page_cache.h"
#include "program/program.h"
#include "scheduler/plan.h"
#include "tickwise/options.h"
#include "tickwise/receipt.h"

namespace tickwise {

struct SchedulerOptions {
  CacheMode cache_mode = CacheMode::LiveAndSnapshot;
  bool write_through = false;            // Save pages soon after they are computed, and not only at eviction.
  std::optional<double> latency_target;  // Seconds between a stream's tokens. Unset: from the measured decode step.
};

// One back end.
struct ExecutorSpec {
  int pages = 0;
  int max_tokens = 0;      // In one batch.
  int max_logit_rows = 0;  // In one batch.
  std::uint64_t page_bytes = 0;
  ProgramCost cost;
  // Best are batches of 1, 4, 8 and about 32 tokens, after one that is not timed. May be empty.
  std::vector<Timing> warm_up;
  // 0 unless every segment needs one. See running_sequences(). A draft model's all go to running sequences.
  int state_slots = 0;
  std::uint64_t state_bytes = 0;  // Of one slot's state, at most.
  bool is_encoder = false;        // It has no pages, and takes only Submission::inputs, each in one piece.
};

// How many sequences run at once in so many state slots. Kept states have the last quarter, and all that are idle.
constexpr int running_sequences(int state_slots) {
  return state_slots - state_slots / 4;
}

// Of a prompt's message boundaries, state is kept at the first and at the last ones: so many in all.
inline constexpr int kMostBoundaries = 3;

struct ModelSpec {
  ExecutorSpec target;
  std::optional<ExecutorSpec>
      draft;                // With a pool of its own, of any size. A sequence that outgrows it is not drafted.
  std::string fingerprint;  // Of the model's content and all else that changes a page's bytes.
  bool uses_store = true;   // An embedder's inputs seldom come again, and would crowd chats out of the snapshot store.
};

struct Submission {
  RequestId id = 0;
  ModelId model = 0;
  std::vector<Token> prompt;  // Not empty, unless there are `inputs`.
  int max_tokens = 1;         // Of each choice. The prompt and all but the last of these must fit the pool.
  int choices = 1;
  Priority priority = Priority::Normal;
  Caller caller;
  std::string cache_salt;
  std::optional<double> deadline;
  // Ascending lengths of the prompt's prefixes that other prompts are likely to start with. A model with state slots
  // can reuse a prefix only up to where its state was kept.
  std::vector<int> boundaries;
  // Each token of the prompt but the last gets a row, once and in order. So no prefix is reused.
  bool scores_prompt = false;

  // In place of a prompt: independent texts, none empty, of which only output rows are wanted. Nothing is generated.
  std::vector<std::vector<Token>> inputs;
  // Each token of an input gets a row, and not just one token. No prefix is reused; after a preemption rows come again.
  bool every_row = false;
};

// What happened to a request so far, over all its choices or inputs.
struct RequestReport {
  int cached_tokens = 0;      // Of the prompt, not computed for this request.
  int restored_tokens = 0;    // The part of cached_tokens that came from snapshots.
  int recomputed_tokens = 0;  // Computed again after a preemption.
  int preemptions = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  bool started = false;           // A plan has had some of its tokens in a batch.
  std::optional<CacheMiss> miss;  // As of that plan. Unset if all that could be reused was.

  // As of the last plan.
  std::optional<WaitReason> wait;  // Why it got no work.
  bool restores = false;           // Its work is to restore snapshots.
  bool set_back = false;           // It has lost its pages, and has not caught up yet.
};

struct SchedulerState;

// Decides what each step computes. It is pure: no tensors, threads, I/O or clock. See docs/scheduling.md.
//
//   scheduler.forget_snapshots(store.take_dropped());
//   scheduler.add_snapshots(store.take_adopted());
//   Plan plan = scheduler.plan(now);
//   StepResult result = carry_out(plan);
//   scheduler.commit(plan, result);
//
// Between plan() and commit() only const methods may be called. A plan without steps needs no commit.
// Methods that take a request or a sequence ignore one that is unknown or has finished.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);
  ~Scheduler();
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void add_model(ModelId model, const ModelSpec& spec);
  // Its requests must have been removed.
  void remove_model(ModelId model);

  // Refuses a request that can never fit. The queue's length is for the caller to limit.
  void add(Submission submission, double now);
  // Ends one choice between steps.
  void finish(SequenceId sequence);
  // Every added request is removed once, however it ends. What it has computed stays in the cache.
  RequestReport remove(RequestId request);
  // A paused request gets no work, and its pages are the first to be taken. Its deadline still holds.
  void set_paused(RequestId request, bool paused);

  // Guesses at the sequence's next tokens that cost nothing to make. They hold until the sequence next gains a token.
  // Offer them whenever there are any: even unused, they show how well guessing would go.
  // A model with a draft model takes only `forced` ones: those of a text that the sequence has to write.
  void offer_draft(SequenceId sequence, std::span<const Token> guesses, bool forced = false);

  // What the snapshot store has from other processes, and what it has dropped. Saves are known from their results.
  void add_snapshots(std::span<const PageLabel> labels);
  void forget_snapshots(std::span<const PageLabel> labels);
  // Frees every page and state that no sequence holds.
  void drop_cached();

  Plan plan(double now);
  void commit(const Plan& plan, const StepResult& result);

  // Whether pages or states still wait to be written through. Go on stepping until none do before unloading or exiting.
  bool has_unsaved_pages(ModelId model) const;
  // It stays valid and up to date until the request is removed.
  const RequestReport& report(RequestId request) const;
  // Requests that have never been admitted.
  int waiting() const;
  // The model's own pool, not its draft model's.
  const PageCache& pages(ModelId model) const;
  // The model's state slots. All 0 where it has none.
  PageCounts state_slots(ModelId model) const;

  // Checks every page's and slot's state and count of holders, and throws Status::Unknown at the first that is wrong.
  void audit() const;

 private:
  std::unique_ptr<SchedulerState> state_;
};

}  // namespace tickwise
