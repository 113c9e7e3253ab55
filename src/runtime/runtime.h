#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/score_head.h"
#include "runtime/gpu_budget.h"
#include "runtime/served_model.h"
#include "tickwise/options.h"
#include "tickwise/stats.h"

namespace tickwise {

struct Model;

// What the budget counts for a token's spelling, its merges, and their hash tables.
inline constexpr std::uint64_t kTokenizerBytesPerToken = 192;

// A back end with the limits that it was made for.
struct Network {
  std::unique_ptr<Backend> backend;
  BackendOptions limits;
  ProgramCost cost;
  int vocabulary = 0;    // The width of a row of logits, which may be padded past the tokenizer's size.
  int output_width = 0;  // The same, or the width of a hidden state where the model does not generate.
  bool is_encoder = false;
};

struct LoadedModel : ServedModel {
  Allotment allotment;
  GpuBytes gpu_bytes;
  std::optional<ScoreHead> score_head;  // Of a model that reranks.
  Network network;
  std::optional<Network> draft;
  std::string fingerprint;  // Of its content where snapshots go to disk, and else unique to this load.
};

// Loads the configured models onto the CPU and the GPUs, within their memory. One thread at a time calls it.
// Models are known by their index in EngineOptions::models.
class Runtime {
 public:
  // Checks the options, and finds, downloads and measures the models that are to be loaded at start.
  explicit Runtime(EngineOptions options);

  const EngineOptions& options() const { return options_; }
  Device& device() { return device_; }
  const Device& device() const { return device_; }
  const MemoryBudget& budget() const { return budget_; }

  // What load() would give, without reading the weights.
  ModelInfo inspect(std::size_t index);
  LoadedModel load(std::size_t index);
  void unload(std::size_t index, LoadedModel model);

 private:
  struct Entry {
    std::filesystem::path path;
    std::filesystem::path draft_path;    // Empty where no draft model is used.
    int ring_context = 0;                // BackendOptions::max_context.
    std::optional<PlacedModel> on_host;  // Unknown for a model that has not been downloaded.
    bool loaded = false;
    bool promised = false;  // It is to be loaded at start, and has not been yet.
  };

  void measure(std::size_t index);
  ModelNeeds needs_of(std::size_t index, const Model& model) const;
  ModelNeeds needs_of(std::size_t index) const;
  BackendOptions limits_of(std::size_t index, const Model& model) const;
  ModelInfo info_of(std::size_t index, const Model& model, const ModelPlan& plan) const;
  // Where the models that are to be loaded next would go, and then those that may be loaded later. By index.
  std::vector<std::optional<PlacedModel>> place_waiting(std::optional<std::size_t> next, GpuBytes room) const;
  // Returns use(plan), with a plan for the CPU alone if the GPUs fail a model that does not insist on them.
  template <class Use>
  auto with_plan(std::size_t index, const Use& use);
  void set_aside_snapshot_memory();
  LoadedModel read(std::size_t index, const ModelPlan& plan);

  EngineOptions options_;
  Device device_;
  MemoryBudget budget_;
  GpuBudget gpu_budget_;
  std::shared_ptr<TextMemory> text_memory_;
  std::vector<Entry> entries_;
};

std::uint64_t memory_budget_of(const EngineOptions& options);
bool takes_snapshots(CacheMode mode);
bool keeps_snapshots_on_disk(const EngineOptions& options);

}  // namespace tickwise
