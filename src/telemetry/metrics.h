#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "telemetry/histogram.h"
#include "telemetry/step_record.h"

// The running totals. families.cpp gives them their public names.
namespace tickwise::telemetry {

using Counter = std::atomic<std::int64_t>;

template <class Value>
using PerType = EnumArray<RequestType::Rerank, Value>;
template <class Value>
using PerOutcome = EnumArray<Status::Unimplemented, Value>;
template <class Value>
using PerSource = EnumArray<CacheSource::Snapshot, Value>;
template <class Value>
using PerMiss = EnumArray<MissReason::Disabled, Value>;
// For false and true.
template <class Value>
using PerFlag = std::array<Value, 2>;

struct OpTotals {
  std::atomic<double> seconds{0};
  std::atomic<double> operations{0};
  std::atomic<double> bytes{0};

  OpWork load() const { return {seconds, operations, bytes}; }
};

struct ModelMetrics {
  explicit ModelMetrics(std::string_view model) : name(model) {}

  const std::string name;

  // From timelines.
  PerType<PerOutcome<Counter>> requests;
  PerFlag<Counter> slo_met{};
  Counter prompt_tokens{0}, generated_tokens{0}, recomputed_tokens{0};
  Counter drafted_tokens{0}, accepted_tokens{0}, preemptions{0};
  PerSource<Counter> cached_tokens, cache_hits;
  PerMiss<Counter> cache_misses;
  Histogram first_token, token_gap, per_output_token;
  PerType<Histogram> duration, handling;
  PerPhase<Histogram> phases;
  PerFlag<Histogram> detokenize, respond;  // By whether the answer was streamed.
  TokenHistogram prefix_match;

  // From steps.
  PerFlag<Counter> steps{};  // By StepRecord::graph.
  Counter computed_tokens{0}, evicted_pages{0};
  PerStage<Histogram> stages;
  Histogram serial, draft, target, validation;
  TokenHistogram step_prefill, step_decode, step_draft;
  Latest<PageUsage> pages;
  Latest<PoolPicture> picture;
};

struct DeviceMetrics {
  PerFlag<PerOp<OpTotals>> ops;  // By whether the step had prefill tokens.
  Counter dispatches{0};
  Histogram dispatch_seconds;
  EnumArray<MemoryKind::Snapshots, std::atomic<std::uint64_t>> memory;
  std::atomic<double> peak_bytes{0}, peak_operations{0};  // Per second. 0 until they are measured.
  std::atomic<bool> used{false};
};

// Exact percentiles of the latest values.
class RecentValues {
 public:
  void add(double value, Clock::time_point now) { samples_.push({value, now}); }
  std::vector<double> sorted_since(Clock::time_point start) const;

 private:
  struct Sample {
    double value;
    Clock::time_point time;
  };
  Ring<Sample> samples_{4096};
};

class Metrics {
 public:
  Metrics() { devices[Device::Cpu].used = true; }

  // These five lock.
  ModelMetrics* add_model(std::string_view name);
  ModelMetrics* find_model(std::string_view name);
  std::vector<const ModelMetrics*> models() const;
  void set_instruction_set(std::string_view name);
  std::string instruction_set() const;

  void record_dispatch(Device device, double seconds);
  void record_step(const StepRecord& step);
  std::int64_t in_flight(RequestState state) const;

  ModelMetrics no_model{""};  // Of requests that ended before they had one.
  PerDevice<DeviceMetrics> devices;
  EnumArray<RequestState::Finished, Counter> requests_by_state;
  std::atomic<CacheMode> cache_mode{CacheMode::Off};
  RecentValues recent_first_tokens, recent_token_gaps, recent_durations;
  Counter step_overruns{0}, dropped_spans{0}, failed_exports{0};

 private:
  mutable std::mutex mutex_;
  std::deque<ModelMetrics> models_;
  std::string instruction_set_ = "unknown";
};

}  // namespace tickwise::telemetry
