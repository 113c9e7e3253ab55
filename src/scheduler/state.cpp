#include "scheduler/state.h"

#include <tuple>

#include "scheduler/reuse.h"

namespace tickwise {
namespace sched {
namespace {

// Before any evidence: a repeated n-gram often goes on differently, a small model of the same family mostly agrees.
constexpr double kOfferPrior = 0.3;
constexpr double kDraftModelPrior = 0.7;

// Nominal, until measured. Saves and restores touch fresh memory, and a restore may read and check a file.
constexpr double kCopyBytesPerSecond = 8e9;
constexpr double kSaveBytesPerSecond = 5e9;
constexpr double kRestoreBytesPerSecond = 3e9;

PageCacheOptions cache_options(int pages, const SchedulerOptions& options, PrefixIndex& snapshots,
                               EvictionLog& evicted) {
  const CacheMode mode = options.cache_mode;
  const bool saves = mode == CacheMode::Snapshot || mode == CacheMode::LiveAndSnapshot;
  return {.pages = pages,
          .share = mode != CacheMode::Off,
          .keep_unused = mode != CacheMode::Snapshot,
          .write_through = options.write_through || mode == CacheMode::Snapshot,
          .snapshots = saves ? &snapshots : nullptr,
          .evicted = &evicted};
}

}  // namespace

Sequence::Sequence(Job& owner, int index, const PageKey& root)
    : job(&owner),
      choice(index),
      table(root),
      acceptance(owner.model->draft ? kDraftModelPrior : kOfferPrior),
      draft_table(root) {}

bool Seniority::operator()(const Sequence* a, const Sequence* b) const {
  return std::tie(a->job->submission.priority, a->job->arrival, a->choice) <
         std::tie(b->job->submission.priority, b->job->arrival, b->choice);
}

Executor::Executor(const ExecutorSpec& spec, const PageCacheOptions& options)
    : max_tokens(spec.max_tokens),
      max_logit_rows(spec.max_logit_rows),
      cache(options),
      cost(spec.cost, spec.page_bytes, spec.warm_up) {}

int Executor::reserve(PageTable& table, int end) {
  // A copy of the last page is made first and apart, because the batch is not the first to write it.
  cache.reserve(table, table.computed());
  shape.fresh_pages += cache.fresh_among(pages_for(end) - table.held());
  return cache.reserve(table, end);
}

Model::Model(const ModelSpec& spec, const SchedulerOptions& options, PrefixIndex& snapshots, EvictionLog& evicted)
    : fingerprint(spec.fingerprint),
      shares_pages(options.cache_mode != CacheMode::Off),
      target(spec.target, cache_options(spec.target.pages, options, snapshots, evicted)),
      op_costs{PageOpCost(spec.target.page_bytes, kCopyBytesPerSecond),
               PageOpCost(spec.target.page_bytes, kSaveBytesPerSecond),
               PageOpCost(spec.target.page_bytes, kRestoreBytesPerSecond)} {
  if (spec.draft) draft.emplace(*spec.draft, PageCacheOptions{.pages = spec.draft->pages, .share = shares_pages});
}

int logit_rows(const Sequence& sequence, int tokens, int drafts) {
  return tokens == sequence.remaining() ? 1 + drafts : 0;
}

void set_grant(Sequence& sequence, int tokens, int drafts) {
  StepShape& shape = sequence.model().target.shape;
  Grant& grant = sequence.grant;
  shape.add_segment(sequence.computed(), grant.tokens + grant.drafts, logit_rows(sequence, grant.tokens, grant.drafts),
                    -1);
  shape.add_segment(sequence.computed(), tokens + drafts, logit_rows(sequence, tokens, drafts));
  grant.tokens = tokens;
  grant.drafts = drafts;
}

void vacate(Sequence& sequence) {
  if (!sequence.resident) return;
  Model& model = sequence.model();
  set_grant(sequence, 0, 0);
  sequence.grant = {};
  drop_claims(sequence);
  model.target.cache.release(sequence.table, sequence.tokens());
  if (model.draft) model.draft->cache.release(sequence.draft_table, sequence.tokens());
  model.residents.erase(&sequence);
  sequence.resident = false;
  sequence.borrowed_pages = 0;
}

}  // namespace sched

double SchedulerState::planned_seconds() {
  double seconds = 0;
  for (auto& [id, model] : models) {
    const std::vector<PageOp>& ops = model.target.cache.pending_ops();
    sched::Model::Planning& planning = model.planning;
    for (; planning.priced_ops < ops.size(); ++planning.priced_ops) {
      planning.extra_seconds += model.cost_of(ops[planning.priced_ops].kind).seconds();
    }
    seconds += model.planned_seconds();
  }
  return seconds;
}

sched::Sequence* SchedulerState::find(SequenceId id) {
  const auto job = jobs.find(id.request);
  if (job == jobs.end() || id.choice < 0 || id.choice >= job->second.submission.choices) return nullptr;
  sched::Sequence& sequence = job->second.sequences[id.choice];
  return sequence.finished ? nullptr : &sequence;
}

void SchedulerState::finish(sched::Sequence& sequence) {
  vacate(sequence);
  sequence.finished = true;
}

void SchedulerState::leave_queue(sched::Job& job) {
  if (std::exchange(job.queued, false)) --waiting;
}

}  // namespace tickwise
