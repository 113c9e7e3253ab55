#pragma once

#include <string>
#include <vector>

#include "models/decoder.h"

// The second half of a layer: an MLP, or a mixture of them.
namespace tickwise {

// The norm before it, under Llama's name.
Norm feed_forward_norm(Decoder& decoder, int layer);

Mlp gated_mlp(Decoder& decoder, int layer, Wiring wiring);
// The gated MLP that stands beside a layer's routed experts.
Mlp shared_expert(Decoder& decoder, int layer, Wiring wiring);
// Gate and up are the two halves of one matrix.
Mlp fused_gated_mlp(Decoder& decoder, int layer, Wiring wiring);
// Two matrices with biases, and no gate. The names are those in safetensors.
Mlp plain_mlp(Decoder& decoder, int layer, const std::string& first_module, const std::string& second_module,
              Wiring wiring);

struct Mixture {
  int experts = 0;
  int active = 0;
  int expert_width = 0;
};

// The keys are config.json's. GGUF has its own.
Mixture read_mixture(const Decoder& decoder, std::string_view active_key, std::string_view width_key);

// Names in safetensors.
struct MixtureNames {
  std::string router = "mlp.gate";
  std::string experts = "mlp.experts";
  // Below an expert's number, where each has its own tensors.
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
};

// From tensors for each expert or stacked ones, whose gate and up may be the two halves of one.
std::vector<Experts::Expert> load_experts(Decoder& decoder, int layer, const Mixture& mixture,
                                          const MixtureNames& names = {});

// Puts a router in front of the experts. The wiring has a norm.
Experts route(Decoder& decoder, int layer, const Mixture& mixture, const MixtureNames& names,
              std::vector<Experts::Expert> experts, Wiring wiring);

inline Experts routed_experts(Decoder& decoder, int layer, const Mixture& mixture, const MixtureNames& names,
                              Wiring wiring) {
  return route(decoder, layer, mixture, names, load_experts(decoder, layer, mixture, names), std::move(wiring));
}

}  // namespace tickwise
