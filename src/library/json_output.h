#pragma once

#include <string>

#include "tickwise/result.h"
#include "tickwise/stats.h"

// The JSON that the C API gives. docs/library.md has the shapes.
namespace tickwise::library {

const char* type_of(const Event& event);
std::string event_json(const Event& event);
std::string model_json(const ModelInfo& model);

}  // namespace tickwise::library
