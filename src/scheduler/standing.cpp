#include "scheduler/standing.h"

#include <algorithm>
#include <utility>

#include "scheduler/reuse.h"

namespace tickwise::sched {
namespace {

// A chunk that is partly new counts as what most of it is.
bool is_behind(const Sequence& sequence) {
  return 2 * (sequence.reached - sequence.computed()) > sequence.grant.tokens;
}

// Whoever has the most of the batch, if that is what ran out, and else of the time.
WaitReason crowded_out(const Model& model, bool streams_took_most_time) {
  const Executor& target = model.target;
  if (target.rows_left() == 0 || target.tokens_left() == 0) {
    return 2 * model.planning.stream_tokens >= target.shape.tokens ? WaitReason::BatchFull : WaitReason::OtherPrompts;
  }
  return streams_took_most_time ? WaitReason::LatencyTarget : WaitReason::OtherPrompts;
}

WaitReason why_idle(const Job& job, bool streams_took_most_time) {
  if (job.paused) return WaitReason::SlowReader;
  const Model& model = *job.model;
  // Its turn went to its leader.
  if (job.turn == Turn::Served || job.turn == Turn::AlreadyServed) return WaitReason::SharedPrefix;
  const bool shut_out = model.planning.admission_closed && std::ranges::none_of(job.open(), &Sequence::resident);
  if (job.turn == Turn::NoPages || shut_out) return WaitReason::KvMemory;
  if (std::ranges::any_of(job.open(), &Sequence::is_stream)) return WaitReason::BatchFull;
  return crowded_out(model, streams_took_most_time);
}

void report_standing(Job& job, bool streams_took_most_time) {
  RequestReport& report = job.report;
  bool computes = false;
  bool behind = false;
  bool in_step = false;
  report.restores = false;
  for (const Sequence& sequence : job.open()) {
    if (sequence.finished) continue;
    if (sequence.grant.tokens > 0 && !std::exchange(report.started, true)) report.miss = explain_miss(sequence);
    computes |= sequence.grant.tokens > 0;
    report.restores |= sequence.grant.restores;
    behind |= is_behind(sequence);
    in_step |= sequence.resident && !is_behind(sequence);
  }
  report.set_back = report.started && behind && !in_step;
  const bool idle = !computes && !report.restores && !job.finished();
  report.wait = idle ? std::optional(why_idle(job, streams_took_most_time)) : std::nullopt;
  job.turn.reset();
}

}  // namespace

void report_standings(SchedulerState& state, double stream_seconds) {
  const bool streams_took_most_time = stream_seconds > 0 && 2 * stream_seconds >= state.planned_seconds();
  for (auto& [id, job] : state.jobs) report_standing(job, streams_took_most_time);
}

}  // namespace tickwise::sched
