#include "backends/reference/delta_rule.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tickwise::reference {
namespace {

void make_unit(std::span<float> head, float length) {
  const float factor = length / std::sqrt(dot(head, head) + GatedDelta::kUnitEpsilon);
  for (float& value : head) value *= factor;
}

// The token's q, k and v, from the inputs of it and of those before it.
std::vector<float> convolve(const GatedDelta& op, const Rows& inputs, int first_tap) {
  std::vector<float> mixed(op.channels());
  for (int channel = 0; channel < op.channels(); ++channel) {
    float sum = 0;
    for (int tap = 0; tap < op.taps; ++tap)
      sum += op.convolution[channel * op.taps + tap] * inputs[first_tap + tap][channel];
    mixed[channel] = sum * sigmoid(sum);
  }
  for (int head = 0; head < 2 * op.key_heads; ++head) {
    const float length = head < op.key_heads ? 1 / std::sqrt(static_cast<float>(op.key_size)) : 1;
    make_unit(std::span(mixed).subspan(head * op.key_size, op.key_size), length);
  }
  return mixed;
}

// Takes one token into the matrices [value head, key_size, value_size], and returns q S for each head.
std::vector<float> step(const GatedDelta& op, std::span<const float> mixed, std::span<const float> inputs,
                        std::span<float> matrices) {
  const int size = op.value_size;
  std::vector<float> output(op.value_heads * size);
  for (int head = 0; head < op.value_heads; ++head) {
    const auto query = mixed.subspan(op.key_head_of(head) * op.key_size);
    const auto key = query.subspan(op.key_heads * op.key_size);
    const auto value = mixed.subspan(2 * op.key_heads * op.key_size + head * size, size);
    const auto row = [&](int i) { return matrices.subspan((head * op.key_size + i) * size, size); };
    const float strength = sigmoid(inputs[op.channels() + head]);
    const double interval = inputs[op.channels() + op.value_heads + head] + op.decay_bias[head];
    const double softplus = std::max(interval, 0.0) + std::log1p(std::exp(-std::abs(interval)));
    const auto retention = static_cast<float>(std::exp(op.decay_rate[head] * softplus));
    std::vector<float> error(value.begin(), value.end());
    for (int i = 0; i < op.key_size; ++i) {
      for (float& element : row(i)) element *= retention;
      add(error, row(i), -key[i]);
    }
    for (int i = 0; i < op.key_size; ++i) {
      add(row(i), error, strength * key[i]);
      add(std::span(output).subspan(head * size, size), row(i), query[i]);
    }
  }
  return output;
}

}  // namespace

void run_gated_delta(const GatedDelta& op, const Segment& segment, int first_row, std::span<Rows> slots,
                     const StateSlots& states) {
  const int settled = states.settled(segment);
  const int end = segment.end_position();
  const auto row_of = [&](int position) { return first_row + position - segment.first_position; };
  const auto kept = [&](int position) { return states.kept_inputs(segment.state_slot, op, position); };

  // As they are kept, from position `first` on. Before position 0 they are zeros.
  const int first = settled - (op.taps - 1);
  Rows inputs(op.channels() + 2 * op.value_heads, end - first);
  for (int position = std::max(first, 0); position < end; ++position) {
    auto next = inputs[position - first].begin();
    if (position < segment.first_position) {
      std::copy_n(kept(position), inputs.width(), next);
    } else {
      for (const Slot slot : {op.input, op.strength, op.decay})
        next = std::ranges::copy(slots[slot][row_of(position)], next).out;
    }
  }
  for (int position = StateSlots::first_kept(op, segment); position < end; ++position)
    std::ranges::copy(inputs[position - first], kept(position));

  float* stored = states.matrices(segment.state_slot, op);
  std::vector<float> matrices(op.state_values());
  if (settled > 0) std::copy_n(stored, matrices.size(), matrices.begin());
  for (int position = settled; position < end; ++position) {
    std::vector<float> output = step(op, convolve(op, inputs, position - settled), inputs[position - first], matrices);
    if (position + 1 == end - segment.tentative) std::ranges::copy(matrices, stored);
    if (position < segment.first_position) continue;
    normalise(output, op.value_size, op.norm);
    std::ranges::transform(output, slots[op.gate][row_of(position)], slots[op.output][row_of(position)].begin(),
                           [](float value, float gate) { return value * gate * sigmoid(gate); });
  }
}

}  // namespace tickwise::reference
