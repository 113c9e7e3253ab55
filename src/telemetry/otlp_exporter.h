#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "telemetry/metrics.h"
#include "telemetry/otlp_client.h"
#include "telemetry/otlp_messages.h"

namespace tickwise::telemetry {

// Sends spans and metrics on a thread of its own. A dead collector costs a bounded queue, never a request's time.
class OtlpExporter {
 public:
  // The counters outlive it.
  OtlpExporter(OtlpSettings settings, Counter& dropped_spans, Counter& failed_exports);
  // Sends what is left, and gives up on that after a second.
  ~OtlpExporter();

  void add(FinishedRequest request);

 private:
  void run();
  void export_spans();
  void export_metrics();
  bool send(const OtlpTarget& target, const std::string& body);
  bool out_of_time();

  const OtlpSettings settings_;
  const std::int64_t start_unix_nanoseconds_;
  Counter& dropped_spans_;
  Counter& failed_exports_;
  OtlpClient client_;
  std::optional<Clock::time_point> last_warning_;

  std::mutex mutex_;  // Guards this group, and is never held while sending.
  std::condition_variable wake_;
  std::deque<FinishedRequest> queue_;
  GenAiMetrics metrics_;
  std::optional<Clock::time_point> stop_by_;

  std::thread thread_;
};

}  // namespace tickwise::telemetry
