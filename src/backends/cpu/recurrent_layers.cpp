#include "backends/cpu/recurrent_layers.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/norm_task.h"

namespace tickwise::cpu {
namespace {

// Each block of tokens takes a strip from the second-level cache and starts with a pass of its own.
constexpr int kBlockTokens = 32;
// The parts of a head each convolve its query and key, so heads are split only to give every thread this many tasks.
constexpr int kLeastTasksPerThread = 2;
constexpr int kMaxTaps = 8;

float retention_of(float rate, float interval) {
  const float exponent = rate * (interval > 20 ? interval : std::log1p(std::exp(interval)));
  // Less than this keeps nothing that a float sum would notice, and would make slow subnormals.
  return exponent < -40 ? 0 : std::exp(exponent);
}

}  // namespace

// One thread's.
struct RecurrentLayers::Scratch {
  DeltaToken tokens[kBlockTokens];
  float tentative_state[kMaxDeltaSize * kMaxDeltaSize];
};

std::size_t RecurrentLayers::scratch_bytes(const Program& program, int threads) {
  std::size_t floats = 0;
  int channels = 0;
  for (const Op& op : program.ops) {
    const auto* delta = std::get_if<GatedDelta>(&op);
    if (delta == nullptr) continue;
    floats += delta->convolution.size();
    channels = std::max(channels, delta->channels());
  }
  return floats == 0 ? 0 : (floats + channels) * sizeof(float) + threads * sizeof(Scratch);
}

RecurrentLayers::RecurrentLayers(const Program& program, const StateSlots& states, const Kernels& kernels,
                                 ThreadPool& pool)
    : states_(states),
      kernels_(kernels),
      pool_(pool),
      scratch_(program.is_recurrent() ? pool.size() * sizeof(Scratch) : 0) {
  for (const Op& op : program.ops) {
    const auto* delta = std::get_if<GatedDelta>(&op);
    if (delta == nullptr) continue;
    std::vector<float>& weights = convolutions_[delta];
    weights.reserve(delta->convolution.size());
    for (int tap = 0; tap < delta->taps; ++tap) {
      for (int channel = 0; channel < delta->channels(); ++channel)
        weights.push_back(delta->convolution[channel * delta->taps + tap]);
    }
    zeros_.resize(std::max<std::size_t>(zeros_.size(), delta->channels()));
  }
}

void RecurrentLayers::run(const GatedDelta& op, std::span<const Segment> segments, std::span<const Rows> slots) {
  slots_ = slots;
  sequences_.clear();
  sequence_of_row_.clear();
  std::size_t longest = 1;
  for (const Segment& segment : segments) {
    const auto first_row = static_cast<int>(sequence_of_row_.size());
    sequence_of_row_.insert(sequence_of_row_.end(), segment.tokens.size(), static_cast<int>(sequences_.size()));
    sequences_.push_back({&segment, first_row});
    longest = std::max(longest, segment.tokens.size());
  }
  // Tasks are counted in units of the longest segment, so that short neighbours do not keep a long one from splitting.
  const int heads = std::max(1, static_cast<int>(op.value_heads * sequence_of_row_.size() / longest));
  const int wanted_parts = divide_up(kLeastTasksPerThread * pool_.size(), heads);
  const int columns = divide_up(op.value_size, wanted_parts * kDeltaColumns) * kDeltaColumns;
  const int parts = divide_up(op.value_size, columns);
  const auto count = static_cast<int>(sequences_.size());
  // Heads are the outer loop, so that each thread's share has long and short segments alike. But a sequence's
  // neighbouring heads go together, because a kernel's last strip fetches the start of the next head.
  const int together = std::max(1, op.value_heads / pool_.size());
  const int groups = divide_up(op.value_heads, together);
  pool_.parallel_for(groups * count * together * parts, [&](int index, int thread) {
    const int first_column = index % parts * columns;
    const int head = index / (parts * together * count) * together + index / parts % together;
    if (head >= op.value_heads) return;
    recur(op, sequences_[index / (parts * together) % count],
          {head, first_column, std::min(columns, op.value_size - first_column)}, scratch_.as<Scratch>()[thread]);
  });
  pool_.parallel_for(static_cast<int>(sequence_of_row_.size()),
                     [&](int row, int /*thread*/) { finish_row(op, sequences_[sequence_of_row_[row]], row); });
}

RecurrentLayers::Inputs RecurrentLayers::inputs_at(const GatedDelta& op, const Sequence& sequence, int position) const {
  if (position < 0) return {zeros_.data(), zeros_.data(), zeros_.data()};
  if (const int index = position - sequence.segment->first_position; index >= 0) {
    const int row = sequence.first_row + index;
    return {slots_[op.input][row], slots_[op.strength][row], slots_[op.decay][row]};
  }
  const float* kept = states_.kept_inputs(sequence.segment->state_slot, op, position);
  return {kept, kept + op.channels(), kept + op.channels() + op.value_heads};
}

void RecurrentLayers::recur(const GatedDelta& op, const Sequence& sequence, Part part, Scratch& scratch) const {
  const Segment& segment = *sequence.segment;
  const int end = segment.end_position();
  const int firm_end = end - segment.tentative;
  float* stored =
      states_.matrices(segment.state_slot, op) + (part.head * op.value_size + part.first_column) * op.key_size;
  int position = states_.settled(segment);
  if (position == 0) std::fill_n(stored, part.columns * op.key_size, 0.0F);
  for (const float* from = stored; position < end;) {
    const bool firm = position < firm_end;
    const int count = std::min(kBlockTokens, (firm ? firm_end : end) - position);
    float* to = firm ? stored : scratch.tentative_state;
    prepare(op, sequence, part, position, count, scratch);
    kernels_.delta_rule({from, to, op.key_size, part.columns, scratch.tokens, count});
    from = to;
    position += count;
  }
}

// Fills the scratch's tokens for `count` positions from `first` on.
void RecurrentLayers::prepare(const GatedDelta& op, const Sequence& sequence, Part part, int first, int count,
                              Scratch& scratch) const {
  const float* rows[kMaxTaps - 1 + kBlockTokens];
  for (int i = 0; i < op.taps - 1 + count; ++i) rows[i] = inputs_at(op, sequence, first - (op.taps - 1) + i).channels;
  const float* weights = convolutions_.at(&op).data();
  const auto convolve = [&](int first_channel, int channels, float length, float* output) {
    kernels_.convolve({.inputs = rows,
                       .tokens = count,
                       .weights = weights,
                       .weight_stride = op.channels(),
                       .taps = op.taps,
                       .first_channel = first_channel,
                       .channels = channels,
                       .length = length,
                       .epsilon = GatedDelta::kUnitEpsilon,
                       .output = output,
                       .output_stride = sizeof(DeltaToken) / sizeof(float)});
  };
  const int query = op.key_head_of(part.head) * op.key_size;
  const int keys = op.key_heads * op.key_size;
  const int column = part.head * op.value_size + part.first_column;
  convolve(query, op.key_size, 1 / std::sqrt(static_cast<float>(op.key_size)), scratch.tokens->query);
  convolve(keys + query, op.key_size, 1, scratch.tokens->key);
  convolve(2 * keys + column, part.columns, 0, scratch.tokens->value);
  for (int i = 0; i < count; ++i) {
    const Inputs inputs = inputs_at(op, sequence, first + i);
    const int index = first + i - sequence.segment->first_position;
    DeltaToken& token = scratch.tokens[i];
    token.strength = 1 / (1 + std::exp(-inputs.strengths[part.head]));
    token.retention = retention_of(op.decay_rate[part.head], inputs.decays[part.head] + op.decay_bias[part.head]);
    token.output = index >= 0 ? slots_[op.output][sequence.first_row + index] + column : nullptr;
  }
}

void RecurrentLayers::finish_row(const GatedDelta& op, const Sequence& sequence, int row) const {
  float* output = slots_[op.output][row];
  const int width = op.value_heads * op.value_size;
  const NormTask norm = norm_task(op.norm, op.value_size);
  for (float* head = output; head < output + width; head += op.value_size) kernels_.normalize(norm, head, head);
  kernels_.gate_by_silu(output, slots_[op.gate][row], width, false, output);

  const int position = sequence.segment->first_position + row - sequence.first_row;
  if (position < StateSlots::first_kept(op, *sequence.segment)) return;
  float* kept = states_.kept_inputs(sequence.segment->state_slot, op, position);
  kept = std::copy_n(slots_[op.input][row], op.channels(), kept);
  kept = std::copy_n(slots_[op.strength][row], op.value_heads, kept);
  std::copy_n(slots_[op.decay][row], op.value_heads, kept);
}

}  // namespace tickwise::cpu
