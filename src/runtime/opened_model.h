#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "models/model.h"
#include "runtime/gpu_budget.h"
#include "tickwise/stats.h"

namespace tickwise {

// The longest draft that a back end is made to take back.
inline constexpr int kMaxTentativeTokens = 15;

// A model whose files have been checked and whose Program is written, but whose weights are unread.
struct OpenedModel {
  OpenedModel(const std::filesystem::path& path, const ModelOptions& options);

  ModelFiles files;
  Model model;
};

// Refuses one that does not generate.
OpenedModel open_draft_model(const std::filesystem::path& path, const ModelOptions& target);

// ModelOptions::max_context. It only caps a model that does not generate, so one value suits a chat model beside it.
std::optional<int> context_asked_of(const Model& model, const ModelOptions& options);

// The largest batch that a model's back end is made for. It has no pages, state slots or rings yet.
BackendOptions batch_limits(const Model& model, const ModelOptions& options, const EngineOptions& engine);

// For each of the program's attention states, whether it has a ring.
std::vector<bool> rings_of(const Program& program, const BackendOptions& limits);

// Adds a model, or its draft model, to what is to be placed. Refuses one that has too few learned positions.
void add_needs(ModelNeeds& needs, Program program, BackendOptions limits);

// All that can be said without the tokenizer and the template, but for the notes.
ModelInfo describe(const Model& model, const ModelPlan& plan, const Device& device);

}  // namespace tickwise
