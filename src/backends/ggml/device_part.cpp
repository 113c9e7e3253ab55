#include "backends/ggml/device_part.h"

#include <algorithm>
#include <climits>

namespace tickwise::ggml {
namespace {

// These bound the scratch of gathered keys and values, and of copied recurrent matrices.
constexpr std::uint64_t kGatheredPositions = 16384;
constexpr std::uint64_t kRecurrentSequences = 16;
// An encoder's inputs are often a few words.
constexpr int kShortestEncoderSpan = 32;

}  // namespace

DevicePart::DevicePart(const Device& device, const Part& part, const BackendOptions& options)
    : device(device),
      part(part),
      options(options),
      weights(device),
      pools(device, part.program, options),
      rules{.max_tokens = options.max_tokens,
            .max_logit_rows = std::max(1, options.max_logit_rows),
            .shortest_span = shortest_span(device),
            .group_positions = INT_MAX} {
  const std::uint64_t largest = device.info.largest_buffer;
  const auto lower = [](int& limit, std::uint64_t bound) {
    limit = static_cast<int>(std::min<std::uint64_t>(limit, bound));
  };
  if (part.program.is_recurrent()) rules.recurrent_sequences = kRecurrentSequences;
  for (const Stretch& stretch : part.stretches) {
    bool only_logit_rows = stretch.only_logit_rows;
    for (const Op& op : part.ops_of(stretch)) {
      if (std::holds_alternative<KeepLogitRows>(op)) {
        only_logit_rows = true;
      } else if (const auto* attention = std::get_if<Attention>(&op)) {
        rules.attention.insert({only_logit_rows, part.program.states[attention->state].window});
        const KvPool& pool = pools.kv(attention->state);
        if (!pool.format.by_rows)
          lower(rules.group_positions, std::min(kGatheredPositions, largest / pool.keys->nb[1]));
      } else if (std::holds_alternative<BidirectionalAttention>(op)) {
        rules.attention.insert(AttentionKind());
        rules.shortest_span = kShortestEncoderSpan;
        lower(rules.group_positions, span_bucket(options.max_tokens, kShortestEncoderSpan));
      } else if (const auto* delta = std::get_if<GatedDelta>(&op)) {
        // The kernel's result holds the outputs too, which get the other half.
        lower(rules.recurrent_sequences,
              std::max<std::uint64_t>(1, largest / 2 / pools.recurrent(*delta).matrices->nb[1]));
      }
    }
  }
}

}  // namespace tickwise::ggml
