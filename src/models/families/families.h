#pragma once

#include "models/checkpoint.h"
#include "models/model.h"

// One function for each family. model.cpp maps architecture names to them.
namespace tickwise {

Model build_bert(Checkpoint& checkpoint);
Model build_gemma2(Checkpoint& checkpoint);
Model build_gemma3(Checkpoint& checkpoint);
Model build_gemma4(Checkpoint& checkpoint);
Model build_gemma4_unified(Checkpoint& checkpoint);
Model build_gpt2(Checkpoint& checkpoint);
Model build_gpt_oss(Checkpoint& checkpoint);
Model build_llama(Checkpoint& checkpoint);
Model build_mistral(Checkpoint& checkpoint);
Model build_mixtral(Checkpoint& checkpoint);
Model build_phi2(Checkpoint& checkpoint);
Model build_phi3(Checkpoint& checkpoint);
Model build_qwen2(Checkpoint& checkpoint);
Model build_qwen3(Checkpoint& checkpoint);
Model build_qwen3_moe(Checkpoint& checkpoint);
Model build_qwen35(Checkpoint& checkpoint);
Model build_qwen35_moe(Checkpoint& checkpoint);
Model build_xlm_roberta(Checkpoint& checkpoint);

}  // namespace tickwise
