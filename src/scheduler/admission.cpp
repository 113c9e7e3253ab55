#include "scheduler/admission.h"

#include <algorithm>

#include "scheduler/order.h"
#include "scheduler/reuse.h"

namespace tickwise::sched {
namespace {

// Room for this many more tokens of every resident is kept, so a preempted sequence does not come straight back in.
constexpr int kGrowthTokens = 2 * kPageTokens;

int pages_wanted(const Sequence& sequence) {
  return pages_for(std::min(sequence.known() + kGrowthTokens, sequence.final_length() - 1));
}

int pages_promised(const Sequence& resident) {
  return std::max(0, pages_wanted(resident) - std::max(resident.table.held(), resident.borrowed_pages));
}

// Paused sequences' pages count as spare: they are taken when somebody needs them.
int& spare_pages(Model& model) {
  std::optional<int>& spare = model.planning.spare_pages;
  if (!spare) {
    spare = model.target.cache.available();
    for (const Sequence* resident : model.residents) {
      *spare += resident->job->paused ? model.target.cache.held_alone(resident->table) : -pages_promised(*resident);
    }
  }
  return *spare;
}

// Preempts sequences of a lower priority, the most junior first, but only if that frees `missing` pages and a seat.
// One that was admitted because it had aged keeps its place.
bool displace_lower_priority(SchedulerState& state, const Sequence& newcomer, int missing) {
  Model& model = newcomer.model();
  const int own_class = newcomer.job->priority_class();
  std::vector<Sequence*> victims;
  const auto enough = [&] { return missing <= 0 && (model.has_free_seat() || !victims.empty()); };
  for (auto junior = model.residents.rbegin(); junior != model.residents.rend() && !enough(); ++junior) {
    Sequence& resident = **junior;
    if (resident.job->priority_class() <= own_class) break;
    if (resident.job->paused || resident.admitted_class <= own_class) continue;
    victims.push_back(&resident);
    missing -= model.target.cache.held_alone(resident.table) + pages_promised(resident);
  }
  if (!enough()) return false;
  for (Sequence* victim : victims) preempt(state, *victim);
  return true;
}

}  // namespace

bool try_admit(SchedulerState& state, Sequence& sequence) {
  Model& model = sequence.model();
  if (model.planning.admission_closed || model.target.rows_left() == 0) return false;
  if (!model.has_free_seat() && !model.planning.paused.empty()) preempt_for(state, sequence);
  const int borrowed = pages_from_others(sequence);
  const int needed = pages_wanted(sequence) - borrowed;
  const int missing = needed - spare_pages(model);
  const bool alone = std::ranges::all_of(model.residents, [](const Sequence* other) { return other->job->paused; });
  const bool fits = (missing <= 0 || alone) && model.has_free_seat();
  if (!fits && !displace_lower_priority(state, sequence, missing)) {
    model.planning.admission_closed = true;
    return false;
  }
  spare_pages(model) -= needed;
  admit(state, sequence);
  sequence.borrowed_pages = borrowed;
  return true;
}

void admit(SchedulerState& state, Sequence& sequence) {
  sequence.admitted_class = aged_class(sequence, state.now);
  sequence.resident = true;
  sequence.last_turn = state.step;
  sequence.model().residents.insert(&sequence);
  state.leave_queue(*sequence.job);
}

void preempt(SchedulerState& state, Sequence& victim) {
  victim.expected_hit = victim.computed();
  vacate(victim);
  victim.was_preempted = true;
  victim.waiting_since = state.now;
  victim.model().planning.spare_pages.reset();
  victim.job->turn = Turn::NoPages;
  ++victim.job->report.preemptions;
}

bool preempt_for(SchedulerState& state, const Sequence& sequence) {
  Model& model = sequence.model();
  std::vector<Sequence*>& paused = model.planning.paused;
  Sequence* victim = paused.empty() ? *model.residents.rbegin() : paused.back();
  if (victim == &sequence) return false;
  if (!paused.empty()) paused.pop_back();
  preempt(state, *victim);
  return true;
}

int reserve_tokens(SchedulerState& state, Sequence& sequence, int count) {
  Executor& target = sequence.model().target;
  // There are no more residents than slots, so only this step's restores can leave none.
  if (!target.can_reserve(sequence.state)) return 0;
  PageCache& cache = target.cache;
  const int end = sequence.computed() + count;
  while (cache.pages_needed(sequence.table, end) > cache.available() && preempt_for(state, sequence)) {
  }
  const int reserved = target.reserve(sequence.table, end) - sequence.computed();
  if (reserved > 0 && target.states) target.states->reserve(sequence.state);
  return reserved;
}

}  // namespace tickwise::sched
