#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "telemetry/request_key.h"
#include "telemetry/ring.h"
#include "telemetry/trace_context.h"

namespace tickwise::telemetry {

// Prometheus's two kinds of bucket, laid over each other. Each cell lies in one bucket of each kind, so one count per
// cell gives both, and the two agree in every scrape.
struct Buckets {
  // Native bucket i ends at 2^(i / 2^kSchema). One is 4.4% wide, which bounds a quantile's error.
  static constexpr int kSchema = 4;

  struct Cell {
    int classic;  // An index into `bounds`, or its size for +Inf.
    int native;   // `zero_bucket` is the bucket of all that is no more than `zero_threshold`.
  };

  // Native buckets cover 2^lowest_power to 2^highest_power. Anything larger counts in the one bucket above.
  Buckets(std::vector<double> classic_bounds, int lowest_power, int highest_power);

  static const Buckets& seconds();
  static const Buckets& tokens();

  std::vector<double> bounds;            // Inclusive, like all edges here.
  std::vector<std::string> bound_texts;  // With "+Inf" at the end.
  double zero_threshold;
  int zero_bucket;
  std::vector<double> edges;
  std::vector<Cell> cells;  // One more than edges.
};

// A request that stands for a bucket.
struct Exemplar {
  RequestKey request;
  TraceId trace;
  double value = 0;
  std::int64_t unix_nanoseconds = 0;
};

struct HistogramSnapshot {
  struct NativeBucket {
    int index;
    std::uint64_t count;
  };

  const Buckets* buckets = nullptr;
  std::uint64_t count = 0;
  double sum = 0;
  std::vector<std::uint64_t> classic;              // Not cumulative.
  std::vector<std::optional<Exemplar>> exemplars;  // One for each classic bucket.
  std::uint64_t zero_count = 0;
  std::vector<NativeBucket> native;  // Ascending, and only those that are not empty.
};

// Any threads may observe and read at once, with no lock.
class Histogram {
 public:
  Histogram() : Histogram(Buckets::seconds()) {}
  explicit Histogram(const Buckets& buckets);

  // A value that is negative or not finite counts as 0.
  void observe(double value);
  void observe(const Exemplar& exemplar);

  HistogramSnapshot snapshot() const;

 private:
  // Returns the classic bucket.
  int count(double value);

  const Buckets& buckets_;
  std::vector<std::atomic<std::uint64_t>> counts_;
  std::vector<Slot<Exemplar>> exemplars_;
  std::atomic<double> sum_{0};
};

struct TokenHistogram : Histogram {
  TokenHistogram() : Histogram(Buckets::tokens()) {}
};

// The index of the first inclusive upper bound that holds the value, or the number of bounds.
int bucket_of(const std::vector<double>& bounds, double value);

}  // namespace tickwise::telemetry
