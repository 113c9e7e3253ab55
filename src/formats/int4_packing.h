#pragma once

#include <optional>

namespace tickwise {

class Fields;

// How GPTQ or AWQ packed a model's matrices into safetensors.
struct Int4Packing {
  // GPTQ's first checkpoint format stores each zero point less one.
  enum class Method { Gptq, GptqV2, Awq };
  Method method = Method::Gptq;
  int group_columns = 0;   // A multiple of 32, or 0 where a row is one group.
  bool act_order = false;  // GPTQ's desc_act: a group's columns are scattered.
};

// From config.json. Nothing for a float model, or for MXFP4, whose tensors say it all. Refuses any other method.
std::optional<Int4Packing> read_int4_packing(const Fields& config);

}  // namespace tickwise
