#include "telemetry/otlp_exporter.h"

#include <algorithm>

#include "base/log.h"
#include "telemetry/times.h"

namespace tickwise::telemetry {
namespace {

constexpr std::chrono::milliseconds kTimeToStop{1000};
constexpr std::chrono::milliseconds kFirstRetryDelay{250};
constexpr int kAttempts = 3;
constexpr double kSecondsBetweenWarnings = 60;

}  // namespace

OtlpExporter::OtlpExporter(OtlpSettings settings, Counter& dropped_spans, Counter& failed_exports)
    : settings_(std::move(settings)),
      start_unix_nanoseconds_(unix_nanoseconds(Clock::now())),
      dropped_spans_(dropped_spans),
      failed_exports_(failed_exports),
      thread_([this] { run(); }) {}

OtlpExporter::~OtlpExporter() {
  {
    const std::lock_guard lock(mutex_);
    stop_by_ = Clock::now() + kTimeToStop;
  }
  wake_.notify_one();
  thread_.join();
}

void OtlpExporter::add(FinishedRequest request) {
  const std::lock_guard lock(mutex_);
  if (settings_.metrics) metrics_.add(request.receipt);
  if (!settings_.traces || !request.sampled) return;
  if (queue_.size() >= settings_.max_queue) {
    ++dropped_spans_;
    return;
  }
  queue_.push_back(std::move(request));
  if (queue_.size() >= settings_.max_batch) wake_.notify_one();
}

void OtlpExporter::run() {
  Clock::time_point spans_due = Clock::now() + settings_.span_delay;
  Clock::time_point metrics_due = Clock::now() + settings_.metric_interval;
  for (bool more = true; more;) {
    std::unique_lock lock(mutex_);
    const auto batch_is_full = [this] { return queue_.size() >= settings_.max_batch; };
    wake_.wait_until(lock, std::min(spans_due, metrics_due), [&] { return stop_by_ || batch_is_full(); });
    const Clock::time_point now = Clock::now();
    const bool send_spans = stop_by_ || batch_is_full() || now >= spans_due;
    more = !stop_by_ || (queue_.size() > settings_.max_batch && now < *stop_by_);
    lock.unlock();

    try {
      if (send_spans) {
        spans_due = now + settings_.span_delay;
        export_spans();
      }
      if (!more || now >= metrics_due) {
        metrics_due = now + settings_.metric_interval;
        export_metrics();
      }
    } catch (const std::exception&) {
      ++failed_exports_;
    }
  }
}

void OtlpExporter::export_spans() {
  std::unique_lock lock(mutex_);
  const auto end = queue_.begin() + static_cast<std::ptrdiff_t>(std::min(queue_.size(), settings_.max_batch));
  const std::vector<FinishedRequest> batch(std::make_move_iterator(queue_.begin()), std::make_move_iterator(end));
  queue_.erase(queue_.begin(), end);
  lock.unlock();
  if (!batch.empty() && !send(*settings_.traces, encode_spans(settings_, batch))) dropped_spans_ += std::ssize(batch);
}

void OtlpExporter::export_metrics() {
  std::unique_lock lock(mutex_);
  const GenAiMetrics metrics = metrics_;
  lock.unlock();
  if (metrics.empty()) return;
  send(*settings_.metrics, metrics.encode(settings_, start_unix_nanoseconds_, unix_nanoseconds(Clock::now())));
}

bool OtlpExporter::out_of_time() {
  const std::lock_guard lock(mutex_);
  return stop_by_ && Clock::now() >= *stop_by_;
}

bool OtlpExporter::send(const OtlpTarget& target, const std::string& body) {
  OtlpClient::Result result;
  for (int attempt = 1;; ++attempt) {
    result = client_.post(target, body, [this] { return out_of_time(); });
    if (result.failure.empty()) return true;
    if (!result.may_retry || attempt == kAttempts) break;
    std::unique_lock lock(mutex_);
    if (wake_.wait_for(lock, kFirstRetryDelay * (1 << (attempt - 1)), [this] { return stop_by_.has_value(); })) break;
  }
  ++failed_exports_;
  if (!last_warning_ || seconds_since(*last_warning_) >= kSecondsBetweenWarnings) {
    last_warning_ = Clock::now();
    // The URL stays out of the log: it may hold a password.
    write_log(LogLevel::Warning, "an OTLP export failed: {}", result.failure);
  }
  return false;
}

}  // namespace tickwise::telemetry
