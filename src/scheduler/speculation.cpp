#include "scheduler/speculation.h"

#include <algorithm>
#include <array>
#include <queue>

#include "scheduler/budget.h"

namespace tickwise::sched {
namespace {

// A smaller expected gain is within the error of the estimates.
constexpr double kLeastGain = 1.03;
// A draft model is this far behind after an ordinary step: the last guess, and the sample after it.
constexpr int kOrdinaryLag = 2;
// An answer is expected to go on for as long as it has, and at least for this many tokens.
constexpr int kExpectedTokens = 128;

struct Choice {
  std::vector<int> lengths;  // By stream.
  double saving = 0;         // Seconds per token, against no drafts.
  double seconds = 0;        // Of the whole step.
};

int longest_draft(Model& model, Sequence& stream) {
  const int most = std::min(kMaxDraftTokens, stream.final_length() - stream.known() - 1);
  if (stream.grant.tokens == 0) return 0;
  if (!stream.uses_draft_model()) return std::min(most, static_cast<int>(stream.offered.size()));
  if (!model.draft->can_reserve(stream.draft_state)) return 0;
  const PageCache& cache = model.draft->cache;
  if (cache.pages_needed(stream.draft_table, stream.known() + most - 1) <= cache.available()) return most;
  release_draft(stream);
  return 0;
}

// Adds guesses one by one, the likeliest to be accepted first, and keeps the best point on the way. It does not stop at
// the first that does not pay, because a token's cost falls as a batch grows.
Choice choose_lengths(SchedulerState& state, Model& model, std::span<Sequence* const> streams, double budget) {
  std::vector<int> longest;
  std::priority_queue<std::pair<double, int>> next;  // The chance that a stream's next guess is accepted.
  double tokens = 0;
  for (Sequence* stream : streams) {
    tokens += stream->grant.tokens;
    longest.push_back(longest_draft(model, *stream));
    if (longest.back() > 0) next.emplace(stream->current_acceptance().chance(), longest.size() - 1);
  }
  if (next.empty()) return {};

  const Executor& target = model.target;
  const double plain_seconds = state.planned_seconds();
  const double plain_rate = tokens / plain_seconds;
  double other_seconds = plain_seconds - target.cost.seconds(target.shape);
  StepShape shape = target.shape;
  std::array<StepShape, kMaxDraftTokens> rounds{};  // The draft model's batches.
  std::vector<int> lengths(streams.size());
  std::vector<int> added;
  std::size_t best_count = 0;
  double best_rate = kLeastGain * plain_rate;
  Choice best{.lengths = lengths};
  while (!next.empty() && shape.tokens < target.max_tokens && shape.logit_rows < target.max_logit_rows) {
    const auto [chance, index] = next.top();
    next.pop();
    Sequence& stream = *streams[index];
    const int length = ++lengths[index];
    shape.add_segment(stream.computed(), length, length, -1);
    shape.add_segment(stream.computed(), length + 1, length + 1);
    if (stream.uses_draft_model()) {
      StepShape& round = rounds[length - 1];
      other_seconds -= model.draft->cost.seconds(round);
      round.add_segment(stream.computed() + length - 1, 1, 1);
      other_seconds += model.draft->cost.seconds(round);
    }
    const double seconds = other_seconds + target.cost.seconds(shape);
    if (seconds > budget) break;
    tokens += chance;
    added.push_back(index);
    if (tokens / seconds > best_rate) {
      best_rate = tokens / seconds;
      best_count = added.size();
      best.seconds = seconds;
    }
    if (length < longest[index]) next.emplace(chance * stream.current_acceptance().chance(), index);
  }
  for (std::size_t i = 0; i < best_count; ++i) ++best.lengths[added[i]];
  best.saving = 1 / plain_rate - 1 / best_rate;
  return best;
}

// Plans the draft model's reading of the tokens that it has not seen, if the rest of the answer will repay that.
// Takes the time from `seconds`. Returns how many of `length` guesses the draft model can make in this step.
int plan_draft_model(Executor& draft, Sequence& stream, int length, double saving, double& seconds) {
  if (draft.rows_left() == 0 || !draft.can_reserve(stream.draft_state)) return 0;
  PageTable& table = stream.draft_table;
  draft.cache.attach(table, stream.reusable());
  const int lag = stream.known() - table.computed();
  int count = std::min(lag, draft.tokens_left());
  if (lag > kOrdinaryLag) {
    const int generated = stream.known() - stream.job->prompt_tokens();
    const int to_come = std::min(stream.final_length() - stream.known(), std::max(kExpectedTokens, generated));
    if (draft.cost.bulk_seconds(table.computed(), lag - kOrdinaryLag) > saving * to_come) return 0;
    count = tokens_within(draft, table, count, seconds, 0, count);
  }
  const int guesses = count == lag ? length : 0;
  const int end = table.computed() + count + std::max(0, guesses - 1);
  if (count == 0 || draft.cache.pages_needed(table, end) > draft.cache.available()) return 0;
  draft.cache.reserve(table, end);
  if (draft.states) draft.states->reserve(stream.draft_state);
  if (lag > kOrdinaryLag) seconds -= draft.cost.bulk_seconds(table.computed(), count);
  draft.shape.add_segment(table.computed(), count, guesses > 0 ? 1 : 0);
  stream.grant.draft_model_tokens = count;
  return guesses;
}

double draft_model_seconds(const Executor& draft, std::span<Sequence* const> streams) {
  std::array<StepShape, kMaxDraftTokens> rounds{draft.shape};
  for (const Sequence* stream : streams) {
    if (!stream->uses_draft_model()) continue;
    for (int round = 1; round < stream->grant.drafts; ++round)
      rounds[round].add_segment(stream->computed() + round, 1, 1);
  }
  double seconds = 0;
  for (const StepShape& round : rounds) seconds += draft.cost.seconds(round);
  return seconds;
}

}  // namespace

void plan_drafts(SchedulerState& state, Model& model, std::span<Sequence* const> streams, double budget) {
  const Choice choice = choose_lengths(state, model, streams, budget);
  double seconds_left = budget - choice.seconds;
  for (std::size_t index = 0; index < choice.lengths.size(); ++index) {
    if (choice.lengths[index] == 0) continue;
    Sequence& stream = *streams[index];
    // Nobody is preempted for a guess.
    const int end = model.target.reserve(stream.table, stream.known() + choice.lengths[index]);
    int length = std::max(0, end - stream.known());
    if (stream.uses_draft_model() && length > 0) {
      length = plan_draft_model(*model.draft, stream, length, choice.saving, seconds_left);
    }
    set_grant(stream, 1, length);
  }
  if (model.draft) model.planning.extra_seconds += draft_model_seconds(*model.draft, streams);
}

void judge_guesses(Sequence& sequence, Tokens sampled) {
  if (!sequence.offered.empty()) {
    // An offer is judged as far as the samples go, whether or not it was verified.
    const Tokens guesses = Tokens(sequence.offered).first(std::min(sequence.offered.size(), sampled.size()));
    const auto right = std::ranges::mismatch(guesses, sampled).in1 - guesses.begin();
    sequence.current_acceptance().observe(static_cast<int>(guesses.size()), static_cast<int>(right));
    sequence.offered.clear();
    sequence.offer_is_forced = false;
  } else if (sequence.grant.drafts > 0) {
    sequence.acceptance.observe(sequence.grant.drafts, static_cast<int>(sampled.size()) - 1);
  } else {
    sequence.acceptance.fade();
  }
}

}  // namespace tickwise::sched
