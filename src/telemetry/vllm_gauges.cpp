#include <algorithm>

#include "base/ids.h"
#include "telemetry/families.h"

namespace tickwise::telemetry {
namespace {

int pool_size(const PageUsage& pages) {
  return pages.free + pages.in_use + pages.cached;
}

double usage_of(const PageUsage& pages) {
  return pages.in_use > 0 ? static_cast<double>(pages.in_use) / pool_size(pages) : 0;
}

}  // namespace

// A gateway reads one series of each name for the whole worker. So none has a model's label, and of several pools the
// fullest counts, as it is the first to make a request wait.
void encode_vllm_gauges(const Metrics& metrics, Encoder& encoder) {
  double usage = 0;
  int largest_pool = 0;
  for (const ModelMetrics* model : metrics.models()) {
    const PageUsage pages = model->pages.load();
    usage = std::max(usage, usage_of(pages));
    largest_pool = std::max(largest_pool, pool_size(pages));
  }
  const auto count = [&](RequestState state) { return static_cast<double>(metrics.in_flight(state)); };

  encoder.family("vllm:num_requests_waiting", MetricKind::Gauge, "Requests that are queued or preempted.");
  encoder.value({}, count(RequestState::Waiting) + count(RequestState::Preempted));
  encoder.family("vllm:num_requests_running", MetricKind::Gauge, "Requests that are running.");
  encoder.value({}, count(RequestState::Running));
  encoder.family("vllm:kv_cache_usage_perc", MetricKind::Gauge, "The part of the fullest pool that is in use, 0 to 1.");
  encoder.value({}, usage);
  encoder.family("vllm:cache_config_info", MetricKind::Gauge,
                 "Always 1. Tokens in a page, and the largest pool's pages.");
  encoder.value({{"block_size", std::to_string(kPageTokens)}, {"num_gpu_blocks", std::to_string(largest_pool)}}, 1);
}

}  // namespace tickwise::telemetry
