#include "engine/recorder.h"

#include <algorithm>
#include <utility>

namespace tickwise {
namespace {

using telemetry::OpKind;
using telemetry::Stage;
using telemetry::Timeline;
using telemetry::TokenCounts;

constexpr telemetry::Device kCpu = telemetry::Device::Cpu;
constexpr telemetry::Device kGpu = telemetry::Device::Gpu;
constexpr double kSecondsPerPicture = 0.25;

// By the index in Op. Keeping the logit rows is the first part of making logits.
constexpr std::array kOpKinds = {
    OpKind::Embed,      OpKind::Project, OpKind::Normalize, OpKind::RopeAndCache, OpKind::Attention,
    OpKind::Mlp,        OpKind::Experts, OpKind::Logits,    OpKind::Logits,       OpKind::BidirectionalAttention,
    OpKind::GatedDelta, OpKind::Gate,    OpKind::Gate,      OpKind::Logits};
static_assert(kOpKinds.size() == std::variant_size_v<Op>);

Timeline& timeline_of(const ActiveRequest& request) {
  return *request.request->timeline;
}

telemetry::PageUsage usage_of(const PageCache& pages) {
  const PageCounts counts = pages.counts();
  return {counts.free, counts.in_use, counts.cached, pages.indexed()};
}

TokenCounts tokens_of(const Work& work, const PreparedRequest& request) {
  const int known = static_cast<int>(work.tokens.size()) - work.draft_tokens;
  const int decode = work.logit_rows > 0 && work.first_position + known > request.prompt_tokens() ? 1 : 0;
  return {.prefill = known - decode, .decode = decode, .draft = work.draft_tokens};
}

void add(TokenCounts& sum, const TokenCounts& part) {
  sum.prefill += part.prefill;
  sum.decode += part.decode;
  sum.draft += part.draft;
}

double seconds_saving(std::span<const PageOp> ops, std::span<const PageOpResult> results) {
  double seconds = 0;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    if (ops[i].kind == PageOp::Kind::Save) seconds += results[i].seconds;
  }
  return seconds;
}

// Of a request that has had a batch, or is about to.
Phase working_phase(const ActiveRequest& request) {
  if (request.report->set_back) return Phase::Preempted;
  return request.generated > 0 ? Phase::Decode : Phase::Prefill;
}

void report_progress(const ActiveRequest& request) {
  const RequestReport& report = *request.report;
  if (!report.started) return;
  timeline_of(request).set_cache({report.cached_tokens, report.restored_tokens, report.miss});
  timeline_of(request).set_progress(
      {report.recomputed_tokens, report.preemptions, report.drafted_tokens, report.accepted_tokens});
}

}  // namespace

Recorder::Recorder(telemetry::Telemetry& telemetry, TimeSource now, ActiveRequests& requests)
    : telemetry_(telemetry), now_(std::move(now)), requests_(requests) {}

void Recorder::add_model(ModelId id, std::string_view name, const Scheduler& scheduler) {
  Model& model = models_[id] = {.record = {.model = telemetry_.add_model(name)}};
  telemetry_.set_pages(model.record.model, usage_of(scheduler.pages(id)));
  send_picture(model, scheduler.pages(id));
}

void Recorder::remove_model(ModelId id) {
  telemetry::ModelMetrics* metrics = models_.at(id).record.model;
  telemetry_.set_pages(metrics, {});
  telemetry_.set_pool_picture(metrics, telemetry::PoolPicture());
  models_.erase(id);
}

double Recorder::advance() {
  const double before = std::exchange(mark_, now_());
  return mark_ - before;
}

void Recorder::begin() {
  mark_ = now_();
  record_ = nullptr;
  telemetry_.step_started(0, to_time_point(mark_));
}

void Recorder::planned(const Plan& plan) {
  const Clock::time_point now = to_time_point(now_());
  telemetry_.step_started(plan.predicted_seconds, now);
  for (auto& [id, model] : models_) model.record = {.model = model.record.model, .latency_target = plan.latency_target};
  for (const auto& [id, request] : requests_) {
    const RequestReport& report = *request.report;
    Timeline& timeline = timeline_of(request);
    const Phase phase = timeline.phase();
    if (phase > Phase::Cache && phase != working_phase(request)) timeline.enter(working_phase(request), now);
    // With work to come, it waits at most for the models ahead of its own.
    timeline.wait(report.wait.value_or(WaitReason::Step), now);
    if (report.wait) ++models_.at(request.model).record.waiting[*report.wait];
    if (report.set_back) report_progress(request);
  }
}

void Recorder::begin_model(const ModelStep& step) {
  record_ = &models_.at(step.model).record;
  record_->start = to_time_point(mark_);
  record_->predicted_seconds = step.predicted_seconds;
  lap(Stage::Schedule);
  for (const auto& [id, request] : requests_) {
    if (request.model != step.model || timeline_of(request).phase() != Phase::Queue) continue;
    if (!request.report->started && !request.report->restores) continue;
    timeline_of(request).enter(Phase::Cache, to_time_point(mark_));
    report_progress(request);
  }
}

void Recorder::pages_moved(const ModelStep& step, const ModelStepResult& result) {
  const double saves =
      seconds_saving(step.page_ops, result.page_ops) + seconds_saving(step.state_ops, result.state_ops);
  record_->stage_seconds[Stage::CacheInsert] += saves;
  record_->stage_seconds[Stage::CacheQuery] += std::max(0.0, advance() - saves);
  for (const auto& [id, request] : requests_) {
    if (request.model != step.model || timeline_of(request).phase() != Phase::Cache) continue;
    // One that has only restored sits out this step's batch.
    timeline_of(request).enter(request.report->started ? Phase::Prefill : Phase::Queue, to_time_point(mark_));
  }
}

std::span<float> Recorder::run(Backend& backend, const Batch& batch) {
  const double start = now_();
  std::span<float> logits;
  try {
    logits = backend.run(batch);
  } catch (...) {
    // A driver may take seconds to give a device up, and those are not overhead.
    record_->backend_seconds += now_() - start;
    throw;
  }
  const double seconds = now_() - start;
  add_ops(kCpu, backend.profile());
  const GpuReport* report = backend.gpu_report();
  const double sync = report != nullptr ? std::min(report->sync_seconds, seconds) : 0;
  record_->backend_seconds += seconds - sync;
  record_->sync_seconds += sync;
  if (report != nullptr) {
    add_gpu_run(*report);
  } else {
    add_dispatch(kCpu, seconds);
  }
  return logits;
}

void Recorder::add_gpu_run(const GpuReport& report) {
  const int before = record_->dispatches[kGpu].count;
  add_ops(kGpu, report.profile);
  for (const Dispatch& dispatch : report.dispatches) {
    add_dispatch(dispatch.device == DeviceKind::Gpu ? kGpu : kCpu, dispatch.seconds);
  }
  // With a draft model, a step has several runs.
  if (record_->dispatches[kGpu].count > before) record_->graph = report.replayed && (before == 0 || record_->graph);
}

void Recorder::add_ops(telemetry::Device device, const Profile& profile) {
  for (std::size_t op = 0; op < profile.size(); ++op) {
    telemetry::OpWork& total = record_->ops[device][kOpKinds[op]];
    if (device == kCpu) total.seconds += profile[op].seconds;
    total.operations += profile[op].operations;
    total.bytes += profile[op].bytes;
  }
}

void Recorder::add_dispatch(telemetry::Device device, double seconds) {
  telemetry_.record_dispatch(device, seconds);
  ++record_->dispatches[device].count;
  record_->dispatches[device].seconds += static_cast<float>(seconds);
  if (device == kGpu) record_->ops[kGpu][OpKind::Graph].seconds += seconds;
}

void Recorder::lap(Stage stage) {
  const double seconds = advance();
  record_->stage_seconds[stage] += seconds;
  record_->seconds = mark_ - to_seconds(record_->start);
}

void Recorder::sampled(const DrawTimes& times) {
  const double seconds = advance();
  const double scale = times.total > 0 ? seconds / times.total : 0;
  record_->stage_seconds[Stage::LogitsProcessing] += scale * times.processing;
  record_->stage_seconds[Stage::Draft] += scale * times.guessing;
  record_->stage_seconds[Stage::Sampling] += std::max(0.0, seconds - scale * (times.processing + times.guessing));
}

void Recorder::count_batch(const ModelStep& step, const ModelStepResult& result) {
  int most_prefill = 0;
  record_->sequences = static_cast<int>(step.work.size());
  for (std::size_t i = 0; i < step.work.size(); ++i) {
    ActiveRequest& request = requests_.at(step.work[i].sequence.request);
    const TokenCounts tokens = tokens_of(step.work[i], *request.request);
    add(request.in_batch, tokens);
    add(record_->tokens, tokens);
    if (request.in_batch.prefill > most_prefill) {
      most_prefill = request.in_batch.prefill;
      record_->largest_prefill = timeline_of(request).key();
    }
    const int generated = static_cast<int>(result.work[i].tokens.size());
    record_->generated_tokens += generated;
    record_->accepted_tokens += std::max(0, generated - 1);
  }
}

void Recorder::end_model(const ModelStep& step, const ModelStepResult& result, double parallel_seconds) {
  record_->parallel_seconds = parallel_seconds;
  if (!result.failed) count_batch(step, result);
  // A batch that threw has its time in no stage yet.
  lap(result.failed ? Stage::Model : Stage::Schedule);
  for (auto& [id, request] : requests_) timeline_of(request).add_step(*record_, std::exchange(request.in_batch, {}));
  models_.at(step.model).stepped = true;
}

void Recorder::committed(const Plan& plan) {
  for (const ModelStep& step : plan.steps) {
    for (const Work& work : step.work) report_progress(requests_.at(work.sequence.request));
  }
}

void Recorder::end(const Scheduler& scheduler, bool going_idle) {
  // Committing, and ending requests, puts pages into the index.
  if (record_ != nullptr) lap(Stage::CacheInsert);
  const bool draws = going_idle || mark_ >= next_picture_;
  if (draws) next_picture_ = mark_ + kSecondsPerPicture;
  for (auto& [id, model] : models_) {
    const PageCache& pages = scheduler.pages(id);
    if (std::exchange(model.stepped, false)) {
      model.record.pages = usage_of(pages);
      // A scheduler that was started afresh counts from 0.
      model.record.evicted_pages = static_cast<int>(std::max<std::int64_t>(0, pages.evictions() - model.evictions));
      model.evictions = pages.evictions();
      telemetry_.record_step(model.record);
    } else {
      telemetry_.set_pages(model.record.model, usage_of(pages));
    }
    if (draws) send_picture(model, pages);
  }
  telemetry_.step_ended();
}

void Recorder::send_picture(const Model& model, const PageCache& pages) {
  telemetry::PoolPicture picture(pages.size());
  for (PageId page = 0; page < pages.touched(); ++page) {
    if (pages.in_use(page)) picture.mark_in_use(page);
    if (pages.is_cached(page)) picture.mark_cached(page);
  }
  telemetry_.set_pool_picture(model.record.model, picture);
}

void Recorder::sending(const ActiveRequest& request, bool is_last) {
  if (request.unsent.empty() && !is_last) return;
  const Clock::time_point now = to_time_point(now_());
  for (auto first = request.unsent.begin(); first != request.unsent.end();) {
    const auto last = std::find_if(first, request.unsent.end(),
                                   [&](const OutputToken& token) { return token.choice != first->choice; });
    timeline_of(request).add_tokens(first->choice, static_cast<int>(last - first), now);
    first = last;
  }
  if (is_last) timeline_of(request).enter(Phase::Respond, now);
}

}  // namespace tickwise
