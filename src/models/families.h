#pragma once

#include "formats/model_files.h"
#include "models/model.h"
#include "models/weights.h"

// One function for each family. model.cpp maps architecture names to them.
namespace tickwise {

Model build_llama(const ModelFiles& files, Weights& weights);
Model build_mistral(const ModelFiles& files, Weights& weights);
Model build_qwen2(const ModelFiles& files, Weights& weights);
Model build_qwen3(const ModelFiles& files, Weights& weights);

}  // namespace tickwise
