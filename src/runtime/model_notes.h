#pragma once

#include <string>
#include <vector>

#include "models/model.h"
#include "program/backend.h"
#include "runtime/memory_budget.h"

namespace tickwise {

// ModelInfo::notes: a sentence for each feature that does not apply to a model as it is loaded.
std::vector<std::string> model_notes(const Model& model, const ModelOptions& options, const BackendOptions& limits,
                                     const Allotment& allotment);

}  // namespace tickwise
