#include "telemetry/metrics.h"

#include <algorithm>

#include "base/utf8.h"

namespace tickwise::telemetry {
namespace {

void record_stages(const StepRecord& step, ModelMetrics& model) {
  const PerStage<double>& seconds = step.stage_seconds;
  for (const Stage stage : PerStage<double>::keys()) {
    if (seconds[stage] > 0) model.stages[stage].observe(seconds[stage]);
  }
  model.serial.observe(std::max(0.0, step.seconds - step.parallel_seconds - step.sync_seconds));
  if (step.tokens.prefill > 0) model.step_prefill.observe(step.tokens.prefill);
  if (step.tokens.decode > 0) model.step_decode.observe(step.tokens.decode);
  if (step.tokens.draft == 0) return;
  model.step_draft.observe(step.tokens.draft);
  model.draft.observe(seconds[Stage::Draft]);
  model.target.observe(seconds[Stage::Model]);
  model.validation.observe(seconds[Stage::LogitsProcessing] + seconds[Stage::Sampling]);
}

void record_ops(const PerOp<OpWork>& ops, PerOp<OpTotals>& totals) {
  for (const OpKind op : PerOp<OpWork>::keys()) {
    if (ops[op].seconds <= 0 && ops[op].operations <= 0 && ops[op].bytes <= 0) continue;
    totals[op].seconds += ops[op].seconds;
    totals[op].operations += ops[op].operations;
    totals[op].bytes += ops[op].bytes;
  }
}

}  // namespace

std::vector<double> RecentValues::sorted_since(Clock::time_point start) const {
  std::vector<double> values;
  samples_.visit_newest_first([&](std::uint64_t /*index*/, const Sample& sample) {
    if (sample.time >= start) values.push_back(sample.value);
    return true;
  });
  std::ranges::sort(values);
  return values;
}

ModelMetrics* Metrics::add_model(std::string_view name) {
  // A file's name may hold any bytes, and one label that is not UTF-8 fails a whole scrape.
  const std::string label = repair_utf8(name);
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(models_, label, &ModelMetrics::name);
  return found != models_.end() ? &*found : &models_.emplace_back(label);
}

ModelMetrics* Metrics::find_model(std::string_view name) {
  const std::string label = repair_utf8(name);
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(models_, label, &ModelMetrics::name);
  return found != models_.end() ? &*found : nullptr;
}

std::vector<const ModelMetrics*> Metrics::models() const {
  const std::lock_guard lock(mutex_);
  std::vector<const ModelMetrics*> all;
  all.reserve(models_.size());
  for (const ModelMetrics& model : models_) all.push_back(&model);
  return all;
}

void Metrics::set_instruction_set(std::string_view name) {
  const std::lock_guard lock(mutex_);
  instruction_set_ = name;
}

std::string Metrics::instruction_set() const {
  const std::lock_guard lock(mutex_);
  return instruction_set_;
}

void Metrics::record_dispatch(Device device, double seconds) {
  DeviceMetrics& totals = devices[device];
  totals.used.store(true, std::memory_order_relaxed);
  ++totals.dispatches;
  totals.dispatch_seconds.observe(seconds);
}

void Metrics::record_step(const StepRecord& step) {
  ModelMetrics& model = step.model != nullptr ? *step.model : no_model;
  ++model.steps[step.graph];
  model.computed_tokens += step.tokens.total();
  model.evicted_pages += step.evicted_pages;
  model.pages.store(step.pages);
  record_stages(step, model);
  for (const Device device : PerDevice<int>::keys()) {
    record_ops(step.ops[device], devices[device].ops[step.tokens.prefill > 0]);
  }
}

std::int64_t Metrics::in_flight(RequestState state) const {
  // When two threads move one request at once, its leaving a state may be counted just before its entering.
  return std::max<std::int64_t>(requests_by_state[state], 0);
}

}  // namespace tickwise::telemetry
