#pragma once

#include <boost/json/value.hpp>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "telemetry/json_text.h"
#include "telemetry/metrics_format.h"
#include "telemetry/otlp_settings.h"
#include "telemetry/step_record.h"
#include "telemetry/timeline.h"

namespace tickwise {
class StepWatcher;
}

namespace tickwise::telemetry {

struct TelemetryOptions {
  bool log_requests = false;  // One line for each request that finishes.
  bool vllm_metrics = false;  // Adds the gauges that routers read of vLLM.
  OtlpSettings otlp;
  std::size_t recent_requests = 1024;  // Finished ones that are kept, over all callers.
  std::size_t recorded_steps = 8192;   // The flight recorder's length.

  // A step is hung once it has run this long, and 20 times its prediction.
  double hang_seconds = 30;
  // A step overruns once it has run this long, and 10 times its prediction.
  double overrun_seconds = 1;
  std::filesystem::path trace_dir;     // Where an overrun writes the flight recorder. Empty writes nothing.
  double trace_interval_seconds = 60;  // The least time between two such files.

  std::shared_ptr<StepWatcher> step_watcher;  // Only handed on to the engine. May be null.
};

// Whose requests a reader may see: one caller's, or everyone's when unset.
using Viewer = std::optional<std::string_view>;

// Takes plain records, and owns all that is derived from them. See docs/observability.md.
// Any thread may call any method, except where one says otherwise. No reader waits for a step.
class Telemetry {
 public:
  explicit Telemetry(TelemetryOptions options = {});

  StepWatcher* step_watcher() const;

  // --- Set-up. These may lock. ---

  // Makes a configured model's series, or finds them. They last as long as this object, through any unloading.
  ModelMetrics* add_model(std::string_view name);
  void set_cache_mode(CacheMode mode);
  void set_instruction_set(std::string_view name);  // For build_info.
  void set_memory(Device device, MemoryKind kind, std::uint64_t bytes);
  void set_peaks(Device device, double bytes_per_second, double operations_per_second);
  void set_device_lost(std::string cause);

  // For each request to generate, embed or rerank, as soon as its route is known, even if it will be refused.
  std::shared_ptr<Timeline> begin(const Beginning& beginning);

  // --- From one thread at a time, the engine's: no lock and no allocation. ---

  // Between these two, hang() watches the clock. A second step_started replaces the first.
  void step_started(double predicted_seconds, Clock::time_point now = Clock::now());
  void step_ended();
  void record_dispatch(Device device, double seconds);
  void record_step(const StepRecord& step);
  // For pages that change outside a step: a request is removed, or a model is loaded or unloaded.
  void set_pages(ModelMetrics* model, const PageUsage& pages);
  // Making a picture takes a pass over the pool, so send one a few times a second, and before going idle.
  void set_pool_picture(ModelMetrics* model, const PoolPicture& picture);

  // --- Reading. ---

  // Why the engine counts as hung, if it does. It never locks.
  std::optional<std::string> hang(Clock::time_point now = Clock::now()) const;
  // Why the engine has stopped for good, if it has.
  std::optional<std::string> device_lost() const;

  std::string metrics(MetricsFormat format) const;

  // Running requests, then finished ones, each newest first. With `client_request_id`, only those that have it.
  std::vector<Receipt> requests(Viewer viewer, std::size_t limit,
                                std::optional<std::string_view> client_request_id = {}) const;
  std::optional<Receipt> request(Viewer viewer, std::string_view id) const;

  // json_text() writes the documents below with plain decimals.
  // /stats without its `backend`.
  boost::json::object stats(Viewer viewer, Clock::time_point now = Clock::now()) const;
  // The newest `limit` steps whose index is above `after`, oldest first. Indices start at 1.
  boost::json::array steps(std::uint64_t after, std::size_t limit) const;
  boost::json::array pools() const;

  boost::json::object dispatches(Clock::time_point now = Clock::now()) const;
  std::string dispatches_as_prometheus(Clock::time_point now = Clock::now()) const;
  void reset_dispatches(Clock::time_point now = Clock::now());

  // Chrome trace-event JSON of the last `seconds`. A full recorder makes megabytes: keep it off the I/O thread.
  std::string trace(double seconds, Clock::time_point now = Clock::now()) const;

 private:
  std::shared_ptr<Core> core_;
};

}  // namespace tickwise::telemetry
