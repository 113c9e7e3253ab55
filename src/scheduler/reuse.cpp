#include "scheduler/reuse.h"

#include <algorithm>

#include "scheduler/admission.h"

namespace tickwise::sched {
namespace {

// A restore this quick is not worth weighing against a prediction.
constexpr double kNegligibleRestoreSeconds = 1e-3;
// A sequence computes nothing in a step in which it restores. A few common opening tokens are not worth that wait.
constexpr int kLeastRestoredTokens = 8;

// Of the tokens from `position` to `end`, which lie in one page.
bool worth_having(const Sequence& sequence, int position, int end) {
  const bool goes_on = end % kPageTokens == 0 || end == std::ssize(sequence.reusable());
  return end > position && (goes_on || end - position >= kLeastRestoredTokens);
}

int whole_pages(const Sequence& sequence) {
  return sequence.model().shares_pages ? sequence.known() / kPageTokens : 0;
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
  for (const Sequence& sibling : sequence.job->sequences) {
    if (&sibling != &sequence && sibling.resident && sibling.computed() >= forked_tokens(*sequence.job))
      return &sibling;
  }
  return nullptr;
}

}  // namespace

int probable_hit(const Sequence& sequence) {
  const PageCache& cache = sequence.model().target.cache;
  for (int page = 0;; ++page) {
    const int length = std::max(cache.find_live(sequence.table, sequence.reusable(), page).length,
                                cache.find_snapshot(sequence.table, sequence.reusable(), page).length);
    if (length < kPageTokens) return page * kPageTokens + length;
  }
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
  sequence.model().target.cache.attach(sequence.table, sequence.reusable());
  sequence.reached = std::max(sequence.reached, sequence.computed());
  Job& job = *sequence.job;
  const int gained = std::min(sequence.computed(), job.prompt_tokens()) - job.prompt_reached;
  if (gained <= 0) return;
  job.prompt_reached += gained;
  job.report.cached_tokens += gained;
  if (source == CacheSource::Snapshot) job.report.restored_tokens += gained;
}

std::optional<CacheMiss> explain_miss(const Sequence& sequence) {
  if (!sequence.model().shares_pages) return CacheMiss{MissReason::Disabled, 0};
  const PageCache& cache = sequence.model().target.cache;
  const Tokens tokens = sequence.reusable();
  const int at = sequence.computed();
  if (at == std::ssize(tokens)) return std::nullopt;

  // A snapshot that was not restored, because computing is quicker, is as good as evicted.
  const int page = at / kPageTokens;
  const int had = page * kPageTokens + std::max(cache.find_evicted(sequence.table, tokens, page),
                                                cache.find_snapshot(sequence.table, tokens, page).length);
  if (worth_having(sequence, at, had)) return CacheMiss{MissReason::Evicted, at};
  if (at == 0) return CacheMiss{MissReason::Cold, 0};
  const int agreed = std::max(at, had);
  if (cache.has_seen_more(sequence.table, tokens.first(agreed))) return CacheMiss{MissReason::Diverged, agreed};
  return std::nullopt;
}

Sequence& leader_of(Sequence& sequence) {
  const int page = sequence.computed() / kPageTokens;
  if (page >= whole_pages(sequence)) return sequence;
  Sequence* leader = claimant(sequence, page);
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
  return std::ranges::any_of(sequence.job->sequences, &Sequence::resident) && sibling_with_prompt(sequence) == nullptr;
}

void fork_from_sibling(Sequence& sequence) {
  const Sequence* sibling = sibling_with_prompt(sequence);
  if (sibling == nullptr) return;
  sequence.model().target.cache.fork(sibling->table, sequence.table, forked_tokens(*sequence.job));
  sequence.reached = std::max(sequence.reached, sequence.computed());
}

bool plan_restores(SchedulerState& state, Sequence& sequence, double seconds, bool must_progress) {
  Model& model = sequence.model();
  PageCache& cache = model.target.cache;
  PageOpCost& restore = model.cost_of(PageOp::Kind::Restore);
  const Tokens tokens = sequence.reusable();
  const double limit = state.planned_seconds() + seconds;
  bool& planned = sequence.grant.restores;
  int pages_left = restore.is_measured() ? cache.size() : PageOpCost::kFirstSamples;
  for (int position = sequence.computed(); pages_left > 0; --pages_left) {
    const int page = position / kPageTokens;
    const PrefixIndex::Match match = cache.find_snapshot(sequence.table, tokens, page);
    const int end = page * kPageTokens + match.length;
    if (end <= position || cache.find_live(sequence.table, tokens, page).length >= match.length) break;
    if (!planned && !worth_having(sequence, position, end)) break;
    if (restore.seconds() >
        std::max(kNegligibleRestoreSeconds, model.target.cost.bulk_seconds(position, end - position))) {
      restore.relax();
      break;
    }
    if (state.planned_seconds() + restore.seconds() > limit && (planned || !must_progress)) break;
    const PageLabel label = *match.label;
    while (cache.available() == 0 && preempt_for(state, sequence)) {
    }
    if (cache.available() == 0) break;
    cache.begin_restore(label);
    planned = true;
    if (match.length < kPageTokens) break;
    position = end;
  }
  return planned;
}

}  // namespace tickwise::sched
