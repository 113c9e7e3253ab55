#include "telemetry/telemetry.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "telemetry/core.h"
#include "telemetry/documents.h"
#include "telemetry/families.h"
#include "telemetry/times.h"

namespace tickwise::telemetry {
namespace {

constexpr double kOverrunFactor = 10;
constexpr double kHangFactor = 20;

}  // namespace

Core::Core(TelemetryOptions settings) : options(std::move(settings)) {
  if (options.otlp.traces || options.otlp.metrics) {
    exporter = std::make_unique<OtlpExporter>(options.otlp, metrics.dropped_spans, metrics.failed_exports);
  }
  if (!options.trace_dir.empty()) {
    overrun_writer = std::make_unique<OverrunWriter>(
        options.trace_dir, options.trace_interval_seconds,
        OverrunWriter::Source{
            .running = [this] { return recorder.running_step.load().running; },
            .hung = [this] { return hang(Clock::now()).has_value(); },
            .trace = [this] { return trace(std::numeric_limits<double>::infinity(), Clock::now()); }});
  }
}

std::optional<std::string> Core::hang(Clock::time_point now) const {
  const RunningStep step = recorder.running_step.load();
  const double seconds = seconds_between(step.start, now);
  if (!step.running || seconds <= std::max(options.hang_seconds, kHangFactor * step.predicted_seconds)) return {};
  return fmt::format("a step that was predicted to take {:.3f} s has run for {:.1f} s", step.predicted_seconds,
                     seconds);
}

std::string Core::trace(double seconds, Clock::time_point now) const {
  return chrome_trace(recorder, requests.open_slices(now), {.origin = start, .now = now, .seconds = seconds});
}

Telemetry::Telemetry(TelemetryOptions options) : core_(std::make_shared<Core>(std::move(options))) {}

StepWatcher* Telemetry::step_watcher() const {
  return core_->options.step_watcher.get();
}

ModelMetrics* Telemetry::add_model(std::string_view name) {
  return core_->metrics.add_model(name);
}

void Telemetry::set_cache_mode(CacheMode mode) {
  core_->metrics.cache_mode = mode;
}

void Telemetry::set_instruction_set(std::string_view name) {
  core_->metrics.set_instruction_set(name);
}

void Telemetry::set_memory(Device device, MemoryKind kind, std::uint64_t bytes) {
  core_->metrics.devices[device].memory[kind] = bytes;
  core_->metrics.devices[device].used = true;
}

void Telemetry::set_peaks(Device device, double bytes_per_second, double operations_per_second) {
  core_->metrics.devices[device].peak_bytes = bytes_per_second;
  core_->metrics.devices[device].peak_operations = operations_per_second;
}

void Telemetry::set_device_lost(std::string cause) {
  const std::lock_guard lock(core_->loss_mutex);
  core_->device_lost = std::move(cause);
}

std::shared_ptr<Timeline> Telemetry::begin(const Beginning& beginning) {
  return std::make_shared<Timeline>(core_, beginning);
}

void Telemetry::step_started(double predicted_seconds, Clock::time_point now) {
  core_->recorder.running_step.store({.running = true, .start = now, .predicted_seconds = predicted_seconds});
  if (core_->overrun_writer) core_->overrun_writer->wake();
}

void Telemetry::step_ended() {
  core_->recorder.running_step.store({});
}

void Telemetry::record_dispatch(Device device, double seconds) {
  core_->metrics.record_dispatch(device, seconds);
  core_->dispatches.record(device, seconds);
}

void Telemetry::record_step(const StepRecord& step) {
  core_->metrics.record_step(step);
  core_->recorder.steps.push(step);
  if (step.seconds > std::max(core_->options.overrun_seconds, kOverrunFactor * step.predicted_seconds)) {
    ++core_->metrics.step_overruns;
    if (core_->overrun_writer) core_->overrun_writer->ask();
  }
}

void Telemetry::set_pages(ModelMetrics* model, const PageUsage& pages) {
  model->pages.store(pages);
}

void Telemetry::set_pool_picture(ModelMetrics* model, const PoolPicture& picture) {
  model->picture.store(picture);
}

std::optional<std::string> Telemetry::hang(Clock::time_point now) const {
  return core_->hang(now);
}

std::optional<std::string> Telemetry::device_lost() const {
  const std::lock_guard lock(core_->loss_mutex);
  return core_->device_lost;
}

std::string Telemetry::metrics(MetricsFormat format) const {
  const std::unique_ptr<Encoder> encoder = format == MetricsFormat::Protobuf
                                               ? make_protobuf_encoder()
                                               : make_text_encoder(format == MetricsFormat::OpenMetrics);
  encode_families(core_->metrics, *encoder);
  if (core_->options.vllm_metrics) encode_vllm_gauges(core_->metrics, *encoder);
  encode_process(*encoder);
  return encoder->finish();
}

std::vector<Receipt> Telemetry::requests(Viewer viewer, std::size_t limit,
                                         std::optional<std::string_view> client_request_id) const {
  return core_->requests.list(viewer, limit, client_request_id);
}

std::optional<Receipt> Telemetry::request(Viewer viewer, std::string_view id) const {
  return core_->requests.find(viewer, id);
}

json::object Telemetry::stats(Viewer viewer, Clock::time_point now) const {
  return {{"uptime_seconds", seconds_between(core_->start, now)},
          {"engine", engine_json(core_->metrics, core_->requests, now)},
          {"usage", usage_json(core_->requests, viewer)},
          {"roofline", roofline_json(core_->metrics)}};
}

json::array Telemetry::steps(std::uint64_t after, std::size_t limit) const {
  json::array steps;
  core_->recorder.steps.visit_newest_first([&](std::uint64_t index, const StepRecord& step) {
    if (index <= after || steps.size() >= limit) return false;
    steps.push_back(step_json(index, step, core_->start));
    return true;
  });
  std::reverse(steps.begin(), steps.end());
  return steps;
}

json::array Telemetry::pools() const {
  return pools_json(core_->metrics);
}

json::object Telemetry::dispatches(Clock::time_point now) const {
  return core_->dispatches.json(now);
}

std::string Telemetry::dispatches_as_prometheus(Clock::time_point now) const {
  return core_->dispatches.prometheus(now);
}

void Telemetry::reset_dispatches(Clock::time_point now) {
  core_->dispatches.reset(now);
}

std::string Telemetry::trace(double seconds, Clock::time_point now) const {
  return core_->trace(seconds, now);
}

}  // namespace tickwise::telemetry
