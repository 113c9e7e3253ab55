#include "telemetry/finished_request.h"

#include <fmt/format.h>

#include <cmath>

#include "base/log.h"
#include "telemetry/metrics.h"

namespace tickwise::telemetry {

void count_request(const FinishedRequest& request, ModelMetrics& model) {
  const Receipt& receipt = request.receipt;
  const std::int64_t end = request.start_unix_nanoseconds + std::llround(receipt.e2e_ms * 1e6);
  const auto observe = [&](Histogram& histogram, double ms) {
    histogram.observe({request.key, request.trace, ms / 1000, end});
  };
  ++model.requests[receipt.type][*receipt.outcome];
  observe(model.duration[receipt.type], receipt.e2e_ms);
  for (const Phase phase : request.extents.keys()) {
    if (request.extents[phase]) observe(model.phases[phase], receipt.phases_ms[phase]);
  }
  if (const auto& queue = request.extents[Phase::Queue]) {
    observe(model.handling[receipt.type], static_cast<double>(queue->first_entered) / 1000);
  }
  if (request.extents[Phase::Respond]) observe(model.respond[receipt.stream], receipt.phases_ms[Phase::Respond]);
  if (request.detokenize_seconds > 0) observe(model.detokenize[receipt.stream], request.detokenize_seconds * 1000);
  if (receipt.itl_avg_ms) observe(model.per_output_token, *receipt.itl_avg_ms);
  if (receipt.outcome == Status::Ok && receipt.itl_p99_ms && request.latency_target > 0) {
    ++model.slo_met[*receipt.itl_p99_ms <= request.latency_target * 1000];
  }
}

void log_request(const Receipt& receipt) {
  std::string line = fmt::format("{} {}", receipt.id, status_name(*receipt.outcome));
  const auto add = [&](std::string_view name, std::string_view value) {
    if (!value.empty()) line += fmt::format(" {}={}", name, value);
  };
  const auto add_ms = [&](std::string_view name, std::optional<double> ms) {
    if (ms) add(name, fmt::format("{:.1f}", *ms));
  };
  add("model", receipt.model);
  add("caller", receipt.caller);
  add("trace_id", receipt.trace_id);
  add("client_request_id", receipt.client_request_id);
  line += fmt::format(" input_tokens={} cached_tokens={} output_tokens={}", receipt.input_tokens, receipt.cached_tokens,
                      receipt.output_tokens);
  add_ms("ttft_ms", receipt.ttft_ms);
  add_ms("itl_avg_ms", receipt.itl_avg_ms);
  add_ms("e2e_ms", receipt.e2e_ms);
  line += fmt::format(" verdict=\"{}\"", receipt.verdict);
  log_line(LogLevel::Info, line, to_json(receipt));
}

}  // namespace tickwise::telemetry
