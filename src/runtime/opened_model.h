#pragma once

#include <filesystem>
#include <optional>

#include "models/model.h"
#include "runtime/device.h"
#include "runtime/memory_budget.h"
#include "tickwise/stats.h"

namespace tickwise {

// A model whose files have been checked and whose Program is written, but whose weights are unread.
struct OpenedModel {
  OpenedModel(const std::filesystem::path& path, const ModelOptions& options);

  ModelFiles files;
  Model model;
};

// The largest batch that a model's back end is made for. The number of pages is left 0.
BackendOptions batch_limits(const Program& program, KvType kv_type, std::optional<int> max_step_tokens);

// Adds a model, or its draft model, to what is asked of the budget. Refuses one that has too few learned positions.
void add_demand(MemoryDemand& demand, const Program& program, BackendOptions limits, const Device& device);

// All that can be said without the tokenizer and the template.
ModelInfo describe(const Model& model, const MemoryDemand& demand, const Allotment& allotment);

}  // namespace tickwise
