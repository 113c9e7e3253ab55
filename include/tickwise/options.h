#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tickwise/request.h"

namespace tickwise {

namespace telemetry {
class Telemetry;
}

enum class Quantization { None, Q8_0, Q4_0, Q4_K };
enum class KvType { F16, Q8_0 };
enum class CacheMode { Off, Live, Snapshot, LiveAndSnapshot };
enum class Speculation { Off, Auto };

// The kind of request that a model serves.
enum class Task { Generate, Embed, Rerank };

// "generate", "embed" or "rerank".
std::string_view name_of(Task task);

struct ModelOptions {
  std::string source;  // A GGUF file, a Hugging Face folder, or owner/repo[:quant].
  std::string alias;   // The name that requests use. Empty derives it from the source.
  Quantization quantize = Quantization::None;
  std::optional<int> max_context;         // Unset: the model's own, or the most that fits.
  std::optional<std::int64_t> kv_tokens;  // The page pool's size. Unset: from the memory budget.
  KvType kv_type = KvType::F16;
  std::optional<std::string> chat_template;  // Jinja source that replaces the model's.
  Sampling sampling;                         // Replaces the model's defaults.
  std::string draft;                         // The source of a draft model. Empty drafts by n-gram lookup.
  bool load_at_start = true;                 // Otherwise it waits for Engine::load.
  std::optional<Task> task;                  // Unset: Embed if `pooling` is set, or else what the model's files say.
  std::optional<Pooling> pooling;            // Unset: what the model's files say.
  std::optional<int> state_slots;            // For a model with state for each sequence. Unset: from the memory budget.
  std::optional<int> gpu_layers;             // How many layers run on GPUs. Unset: as many as fit.
};

// Called while a file downloads. `total` is 0 when it is not known.
using DownloadProgress = std::function<void(std::string_view file, std::uint64_t done, std::uint64_t total)>;

struct EngineOptions {
  std::vector<ModelOptions> models;
  // "auto", "cpu", or GPUs with commas between them: "vulkan" or "cuda" for all of that kind, "cuda:1" for one.
  std::string device = "auto";
  std::optional<int> threads;           // Unset: the least of physical cores, affinity and the cgroup's quota.
  std::optional<std::uint64_t> memory;  // Bytes. Unset: the cgroup's limit, or else the available RAM.
  CacheMode cache_mode = CacheMode::LiveAndSnapshot;
  std::filesystem::path cache_dir;          // Empty keeps snapshots in memory.
  std::optional<std::uint64_t> cache_size;  // The snapshot store's cap in bytes.
  std::optional<double> latency_target_ms;  // Unset: derived from the measured decode step.
  std::optional<int> max_step_tokens;       // An upper bound on a step, whatever the latency target allows.
  Speculation speculate = Speculation::Auto;
  int max_queue = 1024;  // Requests that may wait for admission.
  DownloadProgress download_progress;
  std::shared_ptr<telemetry::Telemetry> telemetry;  // What the engine reports to. Null: it makes its own.
};

}  // namespace tickwise
