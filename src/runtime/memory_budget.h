#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

// The arithmetic of the one memory budget. All sizes are bytes of resident memory.
namespace tickwise {

// State slots: with which four streams run together, 16 do, and the most that are taken unasked.
inline constexpr int kFewStateSlots = 5;
inline constexpr int kCrowdStateSlots = 21;
inline constexpr int kGenerousStateSlots = 64;

// What a model asks for, its draft model included.
struct MemoryDemand {
  std::string name;
  std::uint64_t weights = 0;
  std::uint64_t scratch = 0;
  std::uint64_t tokenizer = 0;
  std::uint64_t per_page = 0;        // 0 for an encoder, which has no pool.
  std::uint64_t per_state_slot = 0;  // 0 for a model that needs none.
  int own_context = 0;
  std::optional<int> max_context;  // As in ModelOptions: when set, they are met or the model is refused.
  std::optional<std::int64_t> kv_tokens;
  std::optional<int> state_slots;
  bool optional = false;  // It may be loaded later. It gets room only if the others still have a useful context.
};

struct PoolSize {
  int pages = 0;
  int state_slots = 0;
};

// Unless its options fix them: the least with which a model is loaded, and enough for a useful context and four
// streams.
PoolSize least_pool(const MemoryDemand& model);
PoolSize useful_pool(const MemoryDemand& model);
std::uint64_t bytes_with(const MemoryDemand& model, PoolSize pool);

struct Allotment {
  int pages = 0;
  int context = 0;
  std::uint64_t bytes = 0;  // All that the model may keep resident.
  int state_slots = 0;
};

class MemoryBudget {
 public:
  MemoryBudget(std::uint64_t total, int threads);
  // For memory that only models use, as a GPU's.
  static MemoryBudget without_reserve(std::uint64_t total);

  std::uint64_t total() const { return total_; }
  // What no model gets: the shares of the process itself and of the requests in flight.
  std::uint64_t reserve() const { return for_process_ + 3 * for_requests_; }
  // Requests get this much three times: as bodies, while they are tokenised, and in the engine.
  std::uint64_t for_requests() const { return for_requests_; }
  std::uint64_t for_snapshots() const { return for_snapshots_; }

  // The snapshot store's default share, given the models that have to fit beside it.
  std::uint64_t default_for_snapshots(std::span<const MemoryDemand> models) const;
  void set_aside_for_snapshots(std::uint64_t bytes) { for_snapshots_ = bytes; }

  // Whether a model that had the budget to itself could have a useful context and a few state slots.
  bool has_room_for_states(MemoryDemand model) const;

  // Sizes a model's state slots, pool and context, leaving fair room for `others` that are not loaded yet.
  // Throws Status::ResourceExhausted, with the arithmetic, when it cannot fit.
  Allotment allot(const MemoryDemand& model, std::span<const MemoryDemand> others) const;

  void take(const Allotment& allotment) { taken_ += allotment.bytes; }
  void give_back(const Allotment& allotment) { taken_ -= allotment.bytes; }

 private:
  std::uint64_t free() const;
  [[noreturn]] void refuse_to_fit(const MemoryDemand& model, std::uint64_t others) const;

  std::uint64_t total_;
  std::uint64_t for_process_;
  std::uint64_t for_requests_;
  std::uint64_t for_snapshots_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace tickwise
