#include "runtime/layers.h"

#include <algorithm>
#include <map>

namespace tickwise {
namespace {

bool mixes_tokens(const Op& op) {
  return std::holds_alternative<Attention>(op) || std::holds_alternative<BidirectionalAttention>(op) ||
         std::holds_alternative<GatedDelta>(op);
}

// A layer has one op that mixes tokens, and starts with the last projection before that. What comes before the first
// layer or after the last counts as part of it.
std::vector<int> layer_of_each_op(const Program& program) {
  std::vector<int> layers(program.ops.size());
  std::size_t start = 0;
  int count = 0;
  for (std::size_t index = 0; index < layers.size(); ++index) {
    const Op& op = program.ops[index];
    if (std::holds_alternative<Project>(op)) start = index;
    if (!mixes_tokens(op)) continue;
    std::ranges::fill(std::span(layers).subspan(start), count++);
    start = index + 1;
  }
  return layers;
}

}  // namespace

Layers layers_of(const Program& program) {
  const std::vector<int> op_layers = layer_of_each_op(program);
  Layers layers{.count = op_layers.back() + 1, .has_logits = std::holds_alternative<Logits>(program.ops.back())};
  std::map<int, int> first_users;  // Of each KV state.
  for (int cut = 0; cut <= layers.count; ++cut) layers.cuts.push_back(cut);
  for (std::size_t index = 0; index < op_layers.size(); ++index) {
    const int layer = op_layers[index];
    if (std::holds_alternative<Experts>(program.ops[index])) layers.with_experts.push_back(layer);
    if (const std::optional<int> state = state_of(program.ops[index])) {
      const int first = first_users.try_emplace(*state, layer).first->second;
      std::erase_if(layers.cuts, [&](int cut) { return cut > first && cut <= layer; });
    }
  }
  return layers;
}

Assignment all_on_host(const Layers& layers) {
  return {std::vector(layers.count, kHost), std::vector(layers.with_experts.size(), kHost), kHost};
}

std::vector<int> op_devices_of(const Program& program, const Assignment& assignment) {
  std::vector<int> devices = layer_of_each_op(program);
  std::size_t mixtures = 0;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    const Op& op = program.ops[index];
    devices[index] = assignment.layers.at(devices[index]);
    if (std::holds_alternative<Embed>(op)) devices[index] = kHost;
    if (std::holds_alternative<Experts>(op)) devices[index] = assignment.experts.at(mixtures++);
  }
  devices.back() = assignment.output;
  return devices;
}

}  // namespace tickwise
