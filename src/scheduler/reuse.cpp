#include "scheduler/reuse.h"

#include <algorithm>

#include "scheduler/kept_state.h"
#include "scheduler/restore.h"

namespace tickwise::sched {
namespace {

int whole_pages(const Sequence& sequence) {
  const bool needs_rows = sequence.job->submission.every_row || sequence.job->is_scoring();
  return sequence.model().shares_pages && !needs_rows ? sequence.known() / kPageTokens : 0;
}

PageKey key_through(const Sequence& sequence, int page) {
  return sequence.table.key(sequence.tokens(), page + 1);
}

// Who will compute this page of the sequence. A claim lapses while its owner is paused, and once it is fulfilled.
Sequence* claimant(const Sequence& sequence, int page) {
  const auto& claims = sequence.model().claims;
  const auto claim = claims.find(key_through(sequence, page));
  if (claim == claims.end()) return nullptr;
  Sequence* owner = claim->second;
  return !owner->job->paused && owner->computed() / kPageTokens <= page ? owner : nullptr;
}

// The last token of the prompt is left to each choice, which gives each a row of logits of its own.
int forked_tokens(const Job& job) {
  return job.prompt_tokens() - 1;
}

const Sequence* sibling_with_prompt(const Sequence& sequence) {
  if (sequence.job->has_inputs) return nullptr;
  const int fork_at = forked_tokens(*sequence.job);
  for (const Sequence& sibling : sequence.job->sequences) {
    if (&sibling == &sequence || !sibling.resident || sibling.computed() < fork_at) continue;
    // A state can be shared only while it is at the fork, and is not about to be written.
    if (!sequence.model().target.states || (sibling.computed() == fork_at && sibling.grant.tokens == 0)) {
      return &sibling;
    }
  }
  return nullptr;
}

void attach_state(Sequence& sequence) {
  Executor& target = sequence.model().target;
  // Pages that were restored have to be held until their state is there too.
  if (sequence.restore_goal > sequence.table.computed()) {
    target.cache.attach(sequence.table, sequence.tokens().first(sequence.restore_goal));
  }
  const int position = furthest_state(sequence, Where::Pool);
  if (position == sequence.computed()) return;
  const Tokens tokens = sequence.tokens().first(position);
  target.cache.attach(sequence.table, tokens);
  target.states->attach(sequence.state, sequence.table, tokens);
  sequence.kept_at = position;
}

}  // namespace

int probable_hit(const Sequence& sequence) {
  return furthest_state(sequence, Where::PoolOrStore);
}

int pages_from_others(const Sequence& sequence) {
  const PageCache& cache = sequence.model().target.cache;
  int page = sibling_with_prompt(sequence) != nullptr ? forked_tokens(*sequence.job) / kPageTokens : 0;
  for (; page < whole_pages(sequence); ++page) {
    const PrefixIndex::Match match = cache.find_live(sequence.table, sequence.reusable(), page);
    const bool held = match.length == kPageTokens && cache.in_use(match.page);
    if (!held && claimant(sequence, page) == nullptr) break;
  }
  return page;
}

void take_cached(Sequence& sequence, CacheSource source) {
  if (sequence.model().target.states) {
    attach_state(sequence);
  } else {
    sequence.model().target.cache.attach(sequence.table, sequence.reusable());
  }
  Job& job = *sequence.job;
  const int gained = job.has_inputs ? sequence.computed() - sequence.reached
                                    : std::min(sequence.computed(), job.prompt_tokens()) - job.prompt_reached;
  sequence.reached = std::max(sequence.reached, sequence.computed());
  if (gained <= 0) return;
  job.prompt_reached += gained;
  job.report.cached_tokens += gained;
  if (source == CacheSource::Snapshot) job.report.restored_tokens += gained;
}

std::optional<CacheMiss> explain_miss(const Sequence& sequence) {
  if (sequence.model().target.is_encoder) return std::nullopt;
  if (!sequence.model().shares_pages || sequence.job->is_scoring()) return CacheMiss{MissReason::Disabled, 0};
  const PageCache& cache = sequence.model().target.cache;
  const Tokens tokens = sequence.reusable();
  const int at = sequence.computed();
  if (at >= std::ssize(tokens)) return std::nullopt;

  // A snapshot that was not restored, because computing is quicker, is as good as evicted.
  int in_pages = at;
  if (sequence.model().target.states) {
    if (furthest_state(sequence, Where::PoolOrStore) > at) return CacheMiss{MissReason::Evicted, at};
    in_pages = cache.reach(sequence.table, tokens, Where::PoolOrStore);
    if (in_pages - at >= kLeastKeptTokens || in_pages == std::ssize(tokens)) {
      return CacheMiss{MissReason::NoState, in_pages};
    }
  }
  const int page = in_pages / kPageTokens;
  const int had = page * kPageTokens + std::max(cache.find_evicted(sequence.table, tokens, page),
                                                cache.find_snapshot(sequence.table, tokens, page).length);
  if (worth_having(sequence, in_pages, had)) return CacheMiss{MissReason::Evicted, at};
  if (in_pages == 0) return CacheMiss{MissReason::Cold, 0};
  const int agreed = std::max(in_pages, had);
  if (cache.has_seen_more(sequence.table, tokens.first(agreed))) return CacheMiss{MissReason::Diverged, agreed};
  return std::nullopt;
}

Sequence& leader_of(Sequence& sequence) {
  const int page = sequence.computed() / kPageTokens;
  const bool has_state = sequence.model().target.states.has_value();
  if (!has_state && page >= whole_pages(sequence)) return sequence;
  Sequence* leader = has_state ? state_leader(sequence) : claimant(sequence, page);
  if (leader != nullptr) return *leader;
  take_lead(sequence);
  return sequence;
}

void take_lead(Sequence& sequence) {
  const int next = sequence.computed() / kPageTokens;
  for (int page = next; page < whole_pages(sequence); ++page) {
    if (page == next || claimant(sequence, page) == nullptr) {
      sequence.model().claims[key_through(sequence, page)] = &sequence;
    }
  }
  sequence.borrowed_pages = 0;
}

void drop_claims(Sequence& sequence) {
  auto& claims = sequence.model().claims;
  for (int page = 0; page < whole_pages(sequence); ++page) {
    const auto claim = claims.find(key_through(sequence, page));
    if (claim != claims.end() && claim->second == &sequence) claims.erase(claim);
  }
}

bool awaits_fork(const Sequence& sequence) {
  const Job& job = *sequence.job;
  const auto on_its_way = [&](const Sequence& sibling) {
    return sibling.resident && sibling.computed() < forked_tokens(job);
  };
  return !job.has_inputs && std::ranges::any_of(job.sequences, on_its_way) && sibling_with_prompt(sequence) == nullptr;
}

void fork_from_sibling(Sequence& sequence) {
  const Sequence* sibling = sibling_with_prompt(sequence);
  if (sibling == nullptr) return;
  Executor& target = sequence.model().target;
  target.cache.fork(sibling->table, sequence.table, forked_tokens(*sequence.job));
  if (target.states) target.states->fork(sibling->state, sequence.state);
  sequence.reached = std::max(sequence.reached, sequence.computed());
}

}  // namespace tickwise::sched
