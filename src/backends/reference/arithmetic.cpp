#include "backends/reference/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <tuple>

namespace tickwise::reference {

// Eight running sums round less than one, and the compiler can keep them in vector registers.
float dot(std::span<const float> a, std::span<const float> b) {
  constexpr std::size_t kSums = 8;
  float sums[kSums] = {};
  std::size_t i = 0;
  for (; i + kSums <= a.size(); i += kSums) {
    for (std::size_t j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  float total = std::accumulate(std::begin(sums), std::end(sums), 0.0F);
  for (; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

void add(std::span<float> sum, std::span<const float> term, float factor) {
  for (std::size_t i = 0; i < term.size(); ++i) sum[i] += factor * term[i];
}

void normalise(std::span<float> values, std::size_t size, const std::optional<Norm>& norm) {
  for (std::size_t first = 0; norm && first < values.size(); first += size) {
    const std::span<float> run = values.subspan(first, size);
    if (norm->kind == Norm::Kind::Layer) {
      const auto mean = static_cast<float>(std::accumulate(run.begin(), run.end(), 0.0) / static_cast<double>(size));
      for (float& value : run) value -= mean;
    }
    const float scale = 1 / std::sqrt(dot(run, run) / static_cast<float>(size) + norm->epsilon);
    for (std::size_t i = 0; i < size; ++i) run[i] = run[i] * scale * (norm->weight.empty() ? 1 : norm->weight[i]);
    add(run, norm->bias);
  }
}

void rotate(std::span<float> heads, std::size_t head_size, const Rope& rope, int position) {
  const std::size_t pairs = rope.frequencies.size();
  const bool halves = rope.pairing == Rope::Pairing::Halves;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const float angle = static_cast<float>(position) * rope.frequencies[pair];
    const float cos = std::cos(angle) * rope.scale;
    const float sin = std::sin(angle) * rope.scale;
    for (std::size_t head = 0; head < heads.size(); head += head_size) {
      float& x = heads[head + (halves ? pair : 2 * pair)];
      float& y = heads[head + (halves ? pair + pairs : 2 * pair + 1)];
      std::tie(x, y) = std::pair(x * cos - y * sin, y * cos + x * sin);
    }
  }
}

float sigmoid(float value) {
  return 1 / (1 + std::exp(-value));
}

float activate(const Activation& activation, float gate, float up) {
  if (activation.kind == Activation::Kind::Silu) return gate / (1 + std::exp(-gate)) * up;
  if (activation.kind == Activation::Kind::Gelu) return gate * std::erfc(-gate / std::numbers::sqrt2_v<float>) / 2 * up;
  if (activation.kind == Activation::Kind::GeluTanh) {
    const float inner = std::sqrt(2 / std::numbers::pi_v<float>) * (gate + 0.044715F * gate * gate * gate);
    return gate * (1 + std::tanh(inner)) / 2 * up;
  }
  gate = std::min(gate, activation.limit);
  up = std::min(std::max(up, -activation.limit), activation.limit);
  return gate / (1 + std::exp(-activation.alpha * gate)) * (up + 1);
}

void round_to_eight_bits(std::span<float> input, const Matrix& weight) {
  if (!is_quantized(weight.type)) return;
  const auto at = [&](std::size_t column) -> float& {
    return input[weight.column_order() ? (*weight.column_order())[column] : column];
  };
  const std::size_t block = type_info(weight.type).block_values;
  for (std::size_t first = 0; first < input.size(); first += block) {
    float largest = 0;
    for (std::size_t i = first; i < first + block; ++i) largest = std::max(largest, std::abs(at(i)));
    if (largest == 0) continue;
    for (std::size_t i = first; i < first + block; ++i)
      at(i) = std::nearbyint(at(i) * (127 / largest)) * (largest / 127);
  }
}

float softcap(float value, float cap) {
  return cap == 0 ? value : cap * std::tanh(value / cap);
}

std::vector<std::optional<float>> route(const Experts& op, std::span<const float> logits) {
  std::vector<std::optional<float>> weights(logits.size());
  const float highest = std::ranges::max(logits);
  for (int choice = 0; choice < op.active; ++choice) {
    std::optional<std::size_t> best;
    for (std::size_t id = 0; id < logits.size(); ++id) {
      if (!weights[id] && (!best || logits[id] > logits[*best])) best = id;
    }
    weights[*best] = std::exp(logits[*best] - highest);
  }
  float total = 0;
  for (std::size_t id = 0; id < logits.size(); ++id) {
    if (weights[id] || !op.renormalize) total += std::exp(logits[id] - highest);
  }
  for (std::size_t id = 0; id < logits.size(); ++id) {
    if (weights[id]) weights[id] = *weights[id] / total * (op.scales.empty() ? 1 : op.scales[id]);
  }
  return weights;
}

}  // namespace tickwise::reference
