#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/score_head.h"
#include "runtime/device.h"
#include "runtime/memory_budget.h"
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
  std::optional<ScoreHead> score_head;  // Of a model that reranks.
  Network network;
  std::optional<Network> draft;
  std::string fingerprint;  // Of its content where snapshots go to disk, and else unique to this load.
};

// Loads the configured models onto one device, within one memory budget. One thread at a time calls it.
// Models are known by their index in EngineOptions::models.
class Runtime {
 public:
  // Checks the options, and finds, downloads and measures the models that are to be loaded at start.
  explicit Runtime(EngineOptions options);

  const EngineOptions& options() const { return options_; }
  Device& device() { return device_; }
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
    std::optional<MemoryDemand> demand;  // Unknown for a model that has not been downloaded.
    bool loaded = false;
    bool promised = false;  // It is to be loaded at start, and has not been yet.
  };

  void measure(std::size_t index);
  MemoryDemand demand_of(std::size_t index, const Model& model) const;
  BackendOptions limits_of(std::size_t index, const Model& model) const;
  ModelInfo info_of(std::size_t index, const Model& model, const Allotment& allotment) const;
  Allotment allot(std::size_t index) const;
  void set_aside_snapshot_memory();
  LoadedModel read(std::size_t index, const Allotment& allotment);

  EngineOptions options_;
  Device device_;
  MemoryBudget budget_;
  std::shared_ptr<TextMemory> text_memory_;
  std::vector<Entry> entries_;
};

std::uint64_t memory_budget_of(const EngineOptions& options);
bool takes_snapshots(CacheMode mode);
bool keeps_snapshots_on_disk(const EngineOptions& options);

}  // namespace tickwise
