#pragma once

#include "scheduler/state.h"

// Not computing twice: cached pages, pages that another sequence is about to compute, and forks.
namespace tickwise::sched {

// How many of a waiting sequence's tokens the pool and the store hold now.
int probable_hit(const Sequence& sequence);

// How many of a waiting sequence's leading pages other sequences hold or will compute.
int pages_from_others(const Sequence& sequence);

// Gives a resident sequence all that the pool has of its tokens. `source` is how those pages came to be there.
void take_cached(Sequence& sequence, CacheSource source);

// Why a sequence that is about to compute its first tokens found no more of them. Nothing if there was no more to find:
// it has all but its last token, or goes on where a cached text ends. It looks only within the sequence's own scope.
std::optional<CacheMiss> explain_miss(const Sequence& sequence);

// The sequence that is to compute this one's next page. If that is itself, it has claimed the pages to come.
Sequence& leader_of(Sequence& sequence);
// Claims the sequence's next page whoever has it, and the later ones that nobody has.
void take_lead(Sequence& sequence);
void drop_claims(Sequence& sequence);

// Whether another choice of the request is computing the prompt, so that this one should wait and fork.
bool awaits_fork(const Sequence& sequence);
// Gives a sequence that was just admitted the prompt's pages and state from another choice, if one has them.
void fork_from_sibling(Sequence& sequence);

}  // namespace tickwise::sched
