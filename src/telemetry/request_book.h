#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "telemetry/flight_recorder.h"
#include "telemetry/timeline.h"

namespace tickwise::telemetry {

// Sums over finished requests.
struct UsageTotals {
  std::int64_t requests = 0;
  std::int64_t errors = 0;
  std::int64_t input_tokens = 0;  // Of requests that were admitted.
  std::int64_t cached_tokens = 0;
  std::int64_t output_tokens = 0;
};

struct TimeTotals {
  struct Rate {
    double tokens = 0;
    double ms = 0;

    std::optional<double> per_second() const { return ms > 0 ? std::optional(tokens / ms * 1000) : std::nullopt; }
  };
  double prefill_ms = 0, decode_ms = 0, backend_ms = 0, sync_ms = 0, overhead_ms = 0;
  Rate prefill, decode, e2e;  // Of the requests that have that rate.
};

// Running and recent requests, and usage by caller. It locks, and the engine's thread never calls it.
class RequestBook {
 public:
  // Further callers' usage is summed under kOtherCallers.
  static constexpr std::size_t kMaxCallers = 4096;
  static constexpr std::string_view kOtherCallers = "(others)";

  explicit RequestBook(std::size_t capacity) : capacity_(capacity) {}

  // The timeline must be closed or forgotten before it is destroyed.
  void open(const Timeline& timeline, RequestKey key);
  void close(const Timeline& timeline, const Receipt& receipt, bool admitted);
  void forget(const Timeline& timeline);

  // With a caller, only that one's.
  std::vector<Receipt> list(std::optional<std::string_view> caller, std::size_t limit,
                            std::optional<std::string_view> client_request_id = {}) const;
  std::optional<Receipt> find(std::optional<std::string_view> caller, std::string_view id) const;
  std::map<std::string, UsageTotals> usage(std::optional<std::string_view> caller) const;
  TimeTotals times() const;
  std::vector<RequestSlice> open_slices(Clock::time_point now) const;

 private:
  struct Running {
    std::uint64_t serial;
    RequestKey key;
  };
  struct Finished {
    std::uint64_t serial;
    Receipt receipt;
  };

  void keep(const Receipt& receipt);

  const std::size_t capacity_;
  mutable std::mutex mutex_;
  std::uint64_t next_serial_ = 0;
  std::map<const Timeline*, Running> running_;
  std::map<std::string, std::deque<Finished>, std::less<>> finished_;  // By caller. None is empty.
  std::size_t finished_count_ = 0;
  std::map<std::string, UsageTotals, std::less<>> usage_;
  TimeTotals times_;
};

}  // namespace tickwise::telemetry
