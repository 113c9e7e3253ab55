#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/clock.h"
#include "tickwise/receipt.h"

// What the engine reports of its steps: plain data of a fixed size.
namespace tickwise::telemetry {

struct ModelMetrics;  // From Telemetry::add_model.

enum class Device : std::uint8_t { Cpu, Gpu };
template <class Value>
using PerDevice = EnumArray<Device::Gpu, Value>;

// In the order in which a trace draws them.
enum class Stage : std::uint8_t {
  Schedule,
  CacheQuery,  // Prefix look-up, page copies and restores.
  Draft,       // The draft model or the n-gram look-up.
  PrepareInput,
  Model,
  LogitsProcessing,
  Sampling,
  CacheInsert,  // Indexing and saving pages.
};
template <class Value>
using PerStage = EnumArray<Stage::CacheInsert, Value>;

enum class OpKind : std::uint8_t {
  Embed,
  Project,
  Normalize,
  RopeAndCache,
  Attention,
  BidirectionalAttention,
  GatedDelta,
  Gate,  // With the split of queries from their gates.
  Mlp,
  Experts,
  Logits,  // Picking the rows that leave the pass, and making logits of them where the model generates.
  Graph,   // All of a GPU's time, which cannot be measured op by op. The other kinds have its operations and bytes.
};
template <class Value>
using PerOp = EnumArray<OpKind::Graph, Value>;

enum class MemoryKind : std::uint8_t { Weights, KvPool, Scratch, Tokenizer, StateSlots, Snapshots };

struct OpWork {
  double seconds = 0;
  double operations = 0;  // A multiply-add is two.
  double bytes = 0;       // The least that must come from memory.
};

struct DispatchTotals {
  int count = 0;
  float seconds = 0;
};

struct PageUsage {
  int free = 0;  // With the next two, adds up to the pool.
  int in_use = 0;
  int cached = 0;
  int indexed = 0;  // Pages that a prompt could match, in use or not.
};

struct TokenCounts {
  int prefill = 0;  // Prompt tokens, and tokens computed again after a preemption.
  int decode = 0;   // One for each sequence that is past its prompt.
  int draft = 0;    // Guesses that are checked.

  int total() const { return prefill + decode + draft; }
};

// One model's part of one step. Warm-up makes none.
struct StepRecord {
  ModelMetrics* model = nullptr;
  Clock::time_point start;
  double seconds = 0;  // From `start` to the end of the last stage.
  double predicted_seconds = 0;
  double latency_target = 0;  // Seconds between a stream's tokens that the scheduler aimed at. 0 is none.
  PerStage<double> stage_seconds;
  double backend_seconds = 0;   // Inside back ends, the draft model's included, without sync_seconds.
  double sync_seconds = 0;      // Waiting for a device.
  double parallel_seconds = 0;  // In work that was shared among threads.
  bool graph = false;           // It used a GPU, and only replayed graphs that had been built before.

  int sequences = 0;
  TokenCounts tokens;
  int generated_tokens = 0;
  int accepted_tokens = 0;
  std::uint64_t largest_prefill = 0;  // Timeline::key() of the request with the most prefill tokens, or 0.
  PerWaitReason<int> waiting;         // Requests that got no work. Timeline::wait tells which.

  PageUsage pages;  // After the step.
  int evicted_pages = 0;

  PerDevice<PerOp<OpWork>> ops;
  PerDevice<DispatchTotals> dispatches;  // For the flight recorder. Telemetry::record_dispatch counts each.
};

// A page pool of any size in a fixed number of cells, each of `pages_per_cell` consecutive pages.
struct PoolPicture {
  static constexpr int kMaxCells = 512;

  explicit PoolPicture(int pool_pages = 0)
      : pages(pool_pages), pages_per_cell(pool_pages > kMaxCells ? (pool_pages + kMaxCells - 1) / kMaxCells : 1) {}

  void mark_in_use(int page) { ++in_use[page / pages_per_cell]; }
  void mark_cached(int page) { ++cached[page / pages_per_cell]; }
  int cells() const { return (pages + pages_per_cell - 1) / pages_per_cell; }

  int pages;
  int pages_per_cell;
  std::array<int, kMaxCells> in_use{};
  std::array<int, kMaxCells> cached{};
};

using tickwise::name_of;
std::string_view name_of(MemoryKind kind);
std::string_view name_of(Device device);
std::string_view name_of(Stage stage);
std::string_view name_of(OpKind op);

}  // namespace tickwise::telemetry
