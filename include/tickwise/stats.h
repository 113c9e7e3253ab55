#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tickwise/options.h"

namespace tickwise {

// The most that a model may keep resident, in bytes, with its draft model.
struct MemoryPlan {
  std::uint64_t weights = 0;
  std::uint64_t kv_pool = 0;
  std::uint64_t scratch = 0;
  std::uint64_t tokenizer = 0;
  std::uint64_t state_slots = 0;  // Recurrent state and sliding windows.
};

// What one device holds of a model.
struct DevicePlan {
  std::string id;  // As in DeviceInfo: "cpu", "vulkan:0".
  std::string name;
  int first_layer = 0;
  int layers = 0;         // Without their routed experts, which may be elsewhere.
  int expert_layers = 0;  // How many layers' routed experts it holds.
  bool output = false;    // It makes the logits, or the last hidden state. Embeddings are always looked up on the CPU.
  int draft_layers = 0;   // Of the draft model.
  MemoryPlan memory;
  bool shares_host_memory = false;  // A GPU whose memory is the machine's, and counts against the memory budget.
};

// Of a model that is not loaded, only the name is filled.
struct ModelInfo {
  std::string name;
  bool loaded = false;
  std::string architecture;
  std::string tensor_types;  // Such as "Q4_K 79%, Q6_K 21%".
  std::int64_t parameters = 0;
  int layers = 0;
  int vocabulary = 0;
  int max_context = 0;
  std::int64_t kv_tokens = 0;
  bool has_chat_template = false;
  Task task = Task::Generate;
  std::optional<Pooling> pooling;  // Set when the task is Embed, like the next one.
  int embedding_dimensions = 0;
  int state_slots = 0;                // 0 unless the model has recurrent layers or sliding windows.
  std::vector<std::string> notes;     // A sentence for each feature that does not apply to it. Loading logs them.
  MemoryPlan memory;                  // The CPU's. What GPUs hold is in `placement`.
  std::vector<DevicePlan> placement;  // The CPU first, and then each GPU that holds some of it.
  std::string placement_reason;       // Why those devices were chosen, and why they hold no more. Loading logs it.
  // What a pass costs. A multiply-add is two operations. Of a mixture of experts, only the active ones count.
  std::int64_t operations_per_token = 0;     // Of the products that every token goes through.
  std::int64_t operations_per_sample = 0;    // Of those that only a row that is sampled goes through.
  std::int64_t operations_per_attended = 0;  // For one token that attends to one position.
  std::int64_t weight_bytes_per_token = 0;   // That one token reads, and so the least that any step does.
  std::int64_t kv_bytes_per_token = 0;
  // The machine's limits, measured at load with this model's weights and arithmetic. 0 when they were not measured.
  double peak_bytes_per_second = 0;
  double peak_operations_per_second = 0;
  double gpu_peak_bytes_per_second = 0;  // The same for the GPU that holds most of its weights.
  double gpu_peak_operations_per_second = 0;
};

struct EngineInfo {
  std::string instruction_set;
  int threads = 0;
  std::uint64_t memory_budget = 0;    // Bytes.
  std::uint64_t snapshot_memory = 0;  // The part of the budget that is set aside for snapshots.
  std::uint64_t reserved_memory = 0;  // And the part for requests and for the process itself.
};

// The main totals of the engine's telemetry, over all models.
struct EngineStats {
  std::int64_t requests_waiting = 0;
  std::int64_t requests_running = 0;   // Preempted ones included, and any whose Final has not been read.
  std::int64_t requests_finished = 0;  // Refused ones included.
  std::int64_t pages_free = 0;         // With the next two, adds up to the pools.
  std::int64_t pages_in_use = 0;
  std::int64_t pages_cached = 0;
  std::int64_t steps = 0;
  std::int64_t computed_tokens = 0;
  std::int64_t generated_tokens = 0;
  std::int64_t preemptions = 0;
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_tokens = 0;
};

}  // namespace tickwise
