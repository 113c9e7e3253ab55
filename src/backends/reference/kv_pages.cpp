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

// Where each state starts in a shared page, and last the page's size.
std::vector<std::size_t> state_offsets(const Program& program, const BackendOptions& options) {
  const std::vector<std::size_t> bytes = KvPages::state_page_bytes(program, options.kv_type);
  std::vector<std::size_t> offsets = {0};
  for (std::size_t state = 0; state < bytes.size(); ++state)
    offsets.push_back(offsets.back() + (ring_pages(program.states[state], options) == 0 ? bytes[state] : 0));
  return offsets;
}

}  // namespace

KvPages::KvPages(const Program& program, const BackendOptions& options, const StateSlots& slots)
    : states_(program.states),
      type_(options.kv_type),
      slots_(slots),
      state_offsets_(state_offsets(program, options)),
      page_bytes_(state_offsets_.back()),
      memory_(options.pages * page_bytes_) {}

std::vector<std::size_t> KvPages::state_page_bytes(const Program& program, KvType type) {
  std::vector<std::size_t> bytes;
  bytes.reserve(program.states.size());
  for (const KvState& state : program.states)
    bytes.push_back(head_bytes(type, state) * 2 * state.kv_heads * kPageTokens);
  return bytes;
}

std::size_t KvPages::page_bytes(const Program& program, const BackendOptions& options) {
  return state_offsets(program, options).back();
}

std::byte* KvPages::locate(const KvAddress& address) const {
  const KvState& state = states_[address.state];
  const int index = address.position / kPageTokens;
  const int ring = slots_.ring(address.state).pages;
  std::byte* start = ring > 0 ? slots_.ring_page(address.segment->state_slot, address.state, index % ring)
                              : page(address.segment->pages[index]) + state_offsets_[address.state];
  const int row = (address.position % kPageTokens * state.kv_heads + address.head) * 2 + address.part;
  return start + row * head_bytes(type_, state);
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
