#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cache/page_op.h"
#include "scheduler/step_shape.h"

// What the scheduler asks of one step, and what it is told afterwards. Times are seconds on any one monotonic clock.
namespace tickwise {

using ModelId = int;              // Chosen by the engine.
using RequestId = std::uint64_t;  // Chosen by the engine.

struct SequenceId {
  RequestId request = 0;
  int choice = 0;                                       // Or the index into Submission::inputs.
  auto operator<=>(const SequenceId&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

inline constexpr int kMaxDraftTokens = 15;

// One segment of the model's batch. Every choice of a request samples from rows of its own.
struct Work {
  SequenceId sequence;
  int first_position = 0;
  // Known tokens, then `draft_tokens` guesses. Where a DraftWork makes the guesses, the engine fills them in.
  std::vector<Token> tokens;
  int draft_tokens = 0;
  // 0 while the known tokens go on after this chunk, else 1 + draft_tokens. With Submission::every_row, all tokens.
  // The scoring rows come on top.
  int logit_rows = 0;
  int scoring_rows = 0;           // With Submission::scores_prompt: the leading rows, which predict prompt tokens.
  std::span<const PageId> pages;  // Valid until the commit. Empty for an encoder.
  StateSlot state_slot = kNoStateSlot;

  int sampled_rows() const { return logit_rows - scoring_rows; }
  Segment segment() const { return {tokens, first_position, logit_rows, pages, state_slot, draft_tokens}; }
};

// One sequence's turn on the draft model. All DraftWorks' `tokens` fit one batch. That batch gives the first guesses;
// each further guess takes a batch of the guesses before it. The last guess is not fed back.
struct DraftWork {
  int work = 0;  // Index into ModelStep::work.
  int first_position = 0;
  std::vector<Token> tokens;      // Known tokens that the draft model has not seen. Not empty.
  int guesses = 0;                // That Work's draft_tokens. 0 while the draft model only catches up.
  std::span<const PageId> pages;  // In the draft model's pool. They cover the guesses too.
  // Of the draft model. All guesses fed back so far are tentative: 1 in the second batch, 2 in the third.
  StateSlot state_slot = kNoStateSlot;
};

// Carried out in the order of the fields. Any of them may be empty.
struct ModelStep {
  ModelId model = 0;
  std::vector<PageOp> page_ops;        // No Work depends on a restore of the same step, so one may fail.
  std::vector<PageOp> state_ops;       // The same on state slots. Never of the draft model.
  std::vector<PageOp> draft_page_ops;  // Copies only, in the draft model's pool.
  std::vector<DraftWork> draft_work;
  std::vector<Work> work;
  double predicted_seconds = 0;
};

struct Plan {
  std::vector<ModelStep> steps;    // Only of models with something to do.
  std::vector<RequestId> expired;  // Past their deadline and stopped. Each comes once; remove() it after the commit.
  double predicted_seconds = 0;
  double latency_target = 0;  // That it aims at. 0 while nothing streams.
  // With no steps: when to plan again even if nothing else happens. Unset: not until something does.
  std::optional<double> wake_at;
};

struct WorkResult {
  // The accepted guesses and the sample after them, cut where the sequence ends. Empty without sampled rows,
  // and for one of Submission::inputs.
  std::vector<Token> tokens;
  bool finished = false;  // A sequence that reaches max_tokens or the end of its input finishes without it.
};

struct PageOpResult {
  PageOpStatus status = PageOpStatus::Done;
  double seconds = 0;
};

struct ModelStepResult {
  std::vector<PageOpResult> page_ops;   // One for each of ModelStep::page_ops, even when `failed`.
  std::vector<Timing> draft_runs;       // Each batch of the draft model.
  std::vector<WorkResult> work;         // One for each Work, unless `failed`.
  double seconds = 0;                   // Of the batch and its sampling, without page ops and the draft model.
  bool failed = false;                  // A batch threw: no Work counts. The engine removes the requests that it ends.
  std::vector<PageOpResult> state_ops;  // One for each of ModelStep::state_ops, even when `failed`.
};

using StepResult = std::vector<ModelStepResult>;  // One for each of Plan::steps.

}  // namespace tickwise
