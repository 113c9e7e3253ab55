#include "scheduler/state.h"

#include <tuple>

#include "scheduler/kept_state.h"
#include "scheduler/reuse.h"

namespace tickwise {
namespace sched {
namespace {

// Before any evidence: a repeated n-gram often goes on differently, a small model of the same family mostly agrees.
constexpr double kOfferPrior = 0.3;
constexpr double kDraftModelPrior = 0.7;
// Forced text is certain, and a model mostly spells it as its tokenizer does.
constexpr double kForcedPrior = 0.9;

// Nominal, until measured. Saves and restores touch fresh memory, and a restore may read and check a file.
constexpr double kCopyBytesPerSecond = 8e9;
constexpr double kSaveBytesPerSecond = 5e9;
constexpr double kRestoreBytesPerSecond = 3e9;

PageCacheOptions cache_options(const ModelSpec& spec, const SchedulerOptions& options, PrefixIndex& snapshots,
                               EvictionLog& evicted) {
  const CacheMode mode = options.cache_mode;
  const bool saves = spec.uses_store && (mode == CacheMode::Snapshot || mode == CacheMode::LiveAndSnapshot);
  return {.pages = spec.target.pages,
          .share = mode != CacheMode::Off,
          .keep_unused = mode != CacheMode::Snapshot,
          .write_through = options.write_through || mode == CacheMode::Snapshot,
          .snapshots = saves ? &snapshots : nullptr,
          .evicted = &evicted};
}

std::array<PageOpCost, 3> nominal_op_costs(std::uint64_t bytes) {
  return {PageOpCost(bytes, kCopyBytesPerSecond), PageOpCost(bytes, kSaveBytesPerSecond),
          PageOpCost(bytes, kRestoreBytesPerSecond)};
}

// Adds the ops that are pending and have no price yet.
void price_ops(const LabelledPool& pool, const std::array<PageOpCost, 3>& costs, std::size_t& priced, double& seconds) {
  const std::vector<PageOp>& ops = pool.pending_ops();
  for (; priced < ops.size(); ++priced) seconds += costs[static_cast<int>(ops[priced].kind)].seconds();
}

}  // namespace

Sequence::Sequence(Job& owner, int index, const PageKey& root)
    : job(&owner),
      choice(index),
      table(root),
      acceptance(owner.model->draft ? kDraftModelPrior : kOfferPrior),
      forced_acceptance(kForcedPrior),
      draft_table(root) {}

bool Sequence::uses_draft_model() const {
  return model().draft && offered.empty();
}

bool Seniority::operator()(const Sequence* a, const Sequence* b) const {
  return std::tie(a->job->submission.priority, a->job->arrival, a->choice) <
         std::tie(b->job->submission.priority, b->job->arrival, b->choice);
}

Executor::Executor(const ExecutorSpec& spec, const PageCacheOptions& options)
    : max_tokens(spec.max_tokens),
      max_logit_rows(spec.max_logit_rows),
      is_encoder(spec.is_encoder),
      cache(options),
      cost(spec.cost, spec.page_bytes, spec.warm_up) {
  if (spec.state_slots == 0) return;
  PageCacheOptions slots = options;
  slots.pages = spec.state_slots;
  slots.evicted = nullptr;
  states.emplace(slots);
}

int Executor::reserve(PageTable& table, int end) {
  // A copy of the last page is made first and apart, because the batch is not the first to write it.
  cache.reserve(table, table.computed());
  shape.fresh_pages += cache.fresh_among(pages_for(end) - table.held());
  return cache.reserve(table, end);
}

Model::Model(const ModelSpec& spec, const SchedulerOptions& options, PrefixIndex& snapshots, EvictionLog& evicted)
    : fingerprint(spec.fingerprint),
      shares_pages(options.cache_mode != CacheMode::Off && !spec.target.is_encoder),
      target(spec.target, cache_options(spec, options, snapshots, evicted)),
      op_costs(nominal_op_costs(spec.target.page_bytes)),
      state_op_costs(nominal_op_costs(spec.target.state_bytes)) {
  if (!spec.draft) return;
  // A draft model keeps no states, and without them its pages are of no use to others.
  const bool share = shares_pages && spec.draft->state_slots == 0;
  draft.emplace(*spec.draft, PageCacheOptions{.pages = spec.draft->pages, .share = share});
}

int logit_rows(const Sequence& sequence, int tokens, int drafts) {
  if (sequence.job->submission.every_row) return tokens;
  return scoring_rows(sequence, tokens) + (tokens == sequence.remaining() ? 1 + drafts : 0);
}

int scoring_rows(const Sequence& sequence, int tokens) {
  const Job& job = *sequence.job;
  if (!job.is_scoring()) return 0;
  return std::max(0, std::min(sequence.computed() + tokens, job.prompt_tokens() - 1) - job.prompt_reached);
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

int furthest_state(const Sequence& sequence, Where where) {
  const Executor& target = sequence.model().target;
  const int reach = target.cache.reach(sequence.table, sequence.reusable(), where);
  if (!target.states) return reach;
  return target.states->furthest(sequence.table, sequence.tokens().first(reach), sequence.computed(), where);
}

void release_draft(Sequence& sequence) {
  std::optional<Executor>& draft = sequence.model().draft;
  if (!draft) return;
  draft->cache.release(sequence.draft_table, sequence.tokens());
  if (draft->states) draft->states->release(sequence.draft_state);
}

void vacate(Sequence& sequence) {
  if (!sequence.resident) return;
  Model& model = sequence.model();
  set_grant(sequence, 0, 0);
  sequence.grant = {};
  drop_claims(sequence);
  if (model.target.states) {
    keep_state(sequence);
    model.target.states->release(sequence.state);
  }
  model.target.cache.release(sequence.table, sequence.tokens());
  release_draft(sequence);
  model.residents.erase(&sequence);
  sequence.resident = false;
  sequence.borrowed_pages = 0;
  sequence.kept_at = 0;
  sequence.restore_goal = 0;
}

}  // namespace sched

double SchedulerState::planned_seconds() {
  double seconds = 0;
  for (auto& [id, model] : models) {
    sched::Model::Planning& planning = model.planning;
    sched::price_ops(model.target.cache, model.op_costs, planning.priced_ops, planning.extra_seconds);
    if (model.target.states) {
      sched::price_ops(*model.target.states, model.state_op_costs, planning.priced_state_ops, planning.extra_seconds);
    }
    seconds += model.planned_seconds();
  }
  return seconds;
}

sched::Sequence* SchedulerState::find(SequenceId id) {
  const auto job = jobs.find(id.request);
  if (job == jobs.end() || id.choice < 0 || id.choice >= std::ssize(job->second.sequences)) return nullptr;
  sched::Sequence& sequence = job->second.sequences[id.choice];
  return sequence.finished ? nullptr : &sequence;
}

void SchedulerState::finish(sched::Sequence& sequence) {
  if (std::exchange(sequence.finished, true)) return;
  vacate(sequence);
  sched::Job& job = *sequence.job;
  if (job.has_inputs) job.input_tokens_left -= sequence.known();
  while (!job.finished() && job.sequences[job.first_open].finished) ++job.first_open;
  job.end_open = std::max(job.end_open, job.first_open);
}

void SchedulerState::stop(sched::Job& job) {
  for (sched::Sequence& sequence : job.sequences) finish(sequence);
  leave_queue(job);
}

void SchedulerState::leave_queue(sched::Job& job) {
  if (std::exchange(job.queued, false)) --waiting;
}

}  // namespace tickwise
