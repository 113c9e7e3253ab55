#include "backends/reference/kv_pages.h"

#include <algorithm>
#include <array>

#include "formats/quantize.h"

namespace tickwise::reference {
namespace {

// Holds a head of the largest size.
using HeadBuffer = std::array<float, 512>;

TensorType row_type(KvType type) {
  return type == KvType::F16 ? TensorType::F16 : TensorType::Q8_0;
}

// A head is filled up to whole blocks with zeros, which leave the last block's scale as it is.
std::size_t padded_size(KvType type, std::size_t head_size) {
  return round_up(head_size, type_info(row_type(type)).block_values);
}

std::size_t head_bytes(KvType type, const KvState& state) {
  return row_bytes(row_type(type), padded_size(type, state.head_size));
}

}  // namespace

KvPages::KvPages(std::vector<KvState> states, KvType type, int pages)
    : states_(std::move(states)), type_(type), page_bytes_(page_bytes(states_, type)), memory_(pages * page_bytes_) {
  for (std::size_t i = 0; i < states_.size(); ++i) {
    state_offsets_.push_back(page_bytes(std::span(states_).first(i), type));
  }
}

std::size_t KvPages::page_bytes(std::span<const KvState> states, KvType type) {
  std::size_t bytes = 0;
  for (const KvState& state : states) bytes += head_bytes(type, state) * 2 * state.kv_heads * kPageTokens;
  return bytes;
}

std::byte* KvPages::locate(const KvAddress& address) const {
  const KvState& state = states_[address.state];
  const int row = (address.position % kPageTokens * state.kv_heads + address.head) * 2 + address.part;
  return page(address.pages[address.position / kPageTokens]) + state_offsets_[address.state] +
         row * head_bytes(type_, state);
}

void KvPages::store(const KvAddress& address, std::span<const float> values) {
  HeadBuffer padded{};
  std::ranges::copy(values, padded.begin());
  quantize_row(row_type(type_), std::span(padded).first(padded_size(type_, values.size())), locate(address));
}

void KvPages::load(const KvAddress& address, std::span<float> values) const {
  HeadBuffer padded;
  dequantize_row(row_type(type_), locate(address), std::span(padded).first(padded_size(type_, values.size())));
  std::copy_n(padded.begin(), values.size(), values.begin());
}

}  // namespace tickwise::reference
