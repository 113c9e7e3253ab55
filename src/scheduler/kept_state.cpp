#include "scheduler/kept_state.h"

#include <algorithm>

namespace tickwise::sched {
namespace {

// Where `leader` should keep its state for the sake of `follower`, or 0.
int parting_point(const Sequence& leader, const Sequence& follower) {
  if (&leader == &follower || leader.table.key({}, 0) != follower.table.key({}, 0)) return 0;
  if (&leader.model() != &follower.model()) return 0;
  const Tokens tokens = leader.reusable();
  const int common = static_cast<int>(std::ranges::mismatch(tokens, follower.reusable()).in1 - tokens.begin());
  const bool pays = common - std::max(leader.kept_at, follower.computed()) >= kLeastKeptTokens;
  return pays && common > leader.computed() ? common : 0;
}

}  // namespace

void choose_boundaries(Submission& submission) {
  std::vector<int>& boundaries = submission.boundaries;
  std::erase_if(boundaries, [&](int boundary) { return boundary < 1 || boundary >= std::ssize(submission.prompt); });
  std::ranges::sort(boundaries);
  boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
  if (std::ssize(boundaries) > kMostBoundaries) {
    boundaries.erase(boundaries.begin() + 1, boundaries.end() - (kMostBoundaries - 1));
  }
}

int next_stop(const Sequence& sequence, std::span<Sequence* const> prompts) {
  const Model& model = sequence.model();
  const Job& job = *sequence.job;
  int stop = sequence.known();
  if (!model.target.states) return stop;
  const auto consider = [&](int position) {
    if (position > sequence.computed()) stop = std::min(stop, position);
  };
  // From here the other choices fork, and the same prompt sent again goes on.
  if (model.shares_pages || job.submission.choices > 1) consider(job.prompt_tokens() - 1);
  if (!model.shares_pages) return stop;

  for (const int boundary : job.submission.boundaries) consider(boundary);
  // Two texts have parted there, so a third is likely to.
  const int agreed = model.target.cache.reach(sequence.table, sequence.reusable(), Where::PoolOrStore);
  if (agreed - sequence.kept_at >= kLeastKeptTokens) consider(agreed);
  for (const Sequence* other : prompts) consider(parting_point(sequence, *other));
  return stop;
}

Sequence* state_leader(const Sequence& sequence) {
  if (!sequence.model().shares_pages) return nullptr;
  Sequence* leader = nullptr;
  int furthest = 0;
  for (Sequence* other : sequence.model().residents) {
    // A leader is strictly ahead or has had its turn, so no two follow each other.
    const bool ahead = other->computed() + other->grant.tokens > sequence.computed() || other->grant.restores;
    if (!ahead || other->job->paused || other->is_stream()) continue;
    const int point = parting_point(*other, sequence);
    if (point <= furthest) continue;
    furthest = point;
    leader = other;
  }
  return leader;
}

void keep_state(Sequence& sequence) {
  Executor& target = sequence.model().target;
  target.cache.publish_tail(sequence.table, sequence.tokens());
  target.states->keep(sequence.state, sequence.table, sequence.tokens());
  sequence.kept_at = sequence.computed();
}

}  // namespace tickwise::sched
