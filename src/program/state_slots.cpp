#include "program/state_slots.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "base/error.h"

namespace tickwise {
namespace {

constexpr std::size_t kLineBytes = 64;

std::size_t matrix_bytes(const GatedDelta& op) {
  return sizeof(float) * op.state_values();
}

std::size_t kept_row_bytes(const GatedDelta& op) {
  return round_up(sizeof(float) * (op.channels() + 2 * op.value_heads), kLineBytes);
}

}  // namespace

StateSlots::StateSlots(const Program& program, const BackendOptions& options, std::span<const std::size_t> page_bytes,
                       Replay replay)
    : max_tentative_(options.max_tentative), replay_(std::move(replay)), ranges_(options) {
  for (const Op& op : program.ops) {
    const auto* delta = std::get_if<GatedDelta>(&op);
    if (delta == nullptr) continue;
    layers_.push_back({delta, slot_bytes_});
    slot_bytes_ += matrix_bytes(*delta) + (delta->taps - 1 + max_tentative_) * kept_row_bytes(*delta);
  }
  // Rings of one length are interleaved page by page, so that a short sequence touches one short run of memory.
  std::map<int, std::size_t> strides;
  for (std::size_t state = 0; state < program.states.size(); ++state) {
    Ring& ring = rings_.emplace_back(Ring{.pages = ring_pages(program.states[state], options)});
    if (ring.pages == 0) continue;
    ring.window = program.states[state].window;
    ring.page_bytes = page_bytes[state];
    ring.offset = strides[ring.pages];
    strides[ring.pages] += round_up(ring.page_bytes, kLineBytes);
  }
  for (const auto& [pages, stride] : strides) {
    for (Ring& ring : rings_) {
      if (ring.pages != pages) continue;
      ring.offset += slot_bytes_;
      ring.page_stride = stride;
    }
    slot_bytes_ += pages * stride;
  }
  memory_ = Buffer(options.state_slots * slot_bytes_);
}

StateSlots StateSlots::layout_only(const Program& program, BackendOptions options,
                                   std::span<const std::size_t> page_bytes) {
  options.state_slots = 0;
  return {program, options, page_bytes, nullptr};
}

void StateSlots::check(std::span<const Segment> segments) const {
  if (slot_bytes_ > 0) ranges_.check(segments);
}

void StateSlots::advance(std::span<const Segment> segments) {
  if (slot_bytes_ > 0) ranges_.advance(segments);
}

std::byte* StateSlots::ring_page(StateSlot slot, int state, int page) const {
  return base(slot) + rings_[state].offset + page * rings_[state].page_stride;
}

const StateSlots::Layer& StateSlots::layer_of(const GatedDelta& op) const {
  return *std::ranges::lower_bound(layers_, &op, {}, &Layer::op);
}

float* StateSlots::matrices(StateSlot slot, const GatedDelta& op) const {
  return reinterpret_cast<float*>(base(slot) + layer_of(op).offset);
}

std::size_t StateSlots::kept_offset(const Layer& layer, int position) const {
  const GatedDelta& op = *layer.op;
  return layer.offset + matrix_bytes(op) + position % (op.taps - 1 + max_tentative_) * kept_row_bytes(op);
}

float* StateSlots::kept_inputs(StateSlot slot, const GatedDelta& op, int position) const {
  return reinterpret_cast<float*>(base(slot) + kept_offset(layer_of(op), position));
}

int StateSlots::first_kept(const GatedDelta& op, const Segment& segment) {
  return std::max(segment.first_position, segment.end_position() - segment.tentative - (op.taps - 1));
}

void StateSlots::for_each_piece(int position, const std::function<void(std::size_t, std::size_t)>& visit) const {
  for (const Layer& layer : layers_) {
    visit(layer.offset, matrix_bytes(*layer.op));
    for (int kept = std::max(0, position - (layer.op->taps - 1)); kept < position; ++kept)
      visit(kept_offset(layer, kept), kept_row_bytes(*layer.op));
  }
  const int end = divide_up(position, kPageTokens);
  for (const Ring& ring : rings_) {
    if (ring.pages == 0) continue;
    for (int page = std::max(0, end - divide_up(ring.window, kPageTokens) - 1); page < end; ++page)
      visit(ring.offset + page % ring.pages * ring.page_stride, ring.page_bytes);
  }
}

std::size_t StateSlots::state_bytes(int position) const {
  std::size_t total = 0;
  for_each_piece(position, [&](std::size_t /*offset*/, std::size_t bytes) { total += bytes; });
  return total;
}

void StateSlots::check_size(int position, std::size_t bytes) const {
  if (position < 0 || bytes != state_bytes(position))
    fail(Status::Unknown, "{} bytes are not a state at position {}", bytes, position);
}

void StateSlots::settle(StateSlot slot, int position) {
  ranges_.check_slot(slot);
  const Segment nothing = {.first_position = position, .state_slot = slot};
  check({&nothing, 1});
  if (position > settled(nothing)) {
    for (const Layer& layer : layers_) replay_(*layer.op, nothing);
  }
  advance({&nothing, 1});
}

void StateSlots::read(StateSlot slot, int position, std::span<std::byte> bytes) {
  check_size(position, bytes.size());
  settle(slot, position);
  std::byte* next = bytes.data();
  for_each_piece(position,
                 [&](std::size_t offset, std::size_t count) { next = std::copy_n(base(slot) + offset, count, next); });
}

void StateSlots::write(StateSlot slot, int position, std::span<const std::byte> bytes) {
  check_size(position, bytes.size());
  ranges_.check_slot(slot);
  for_each_piece(position, [&](std::size_t offset, std::size_t count) {
    std::memcpy(base(slot) + offset, bytes.data(), count);
    bytes = bytes.subspan(count);
  });
  ranges_.reset(slot, position);
}

void StateSlots::copy(StateSlot from, StateSlot to, int position) {
  ranges_.check_slot(to);
  settle(from, position);
  for_each_piece(position, [&](std::size_t offset, std::size_t count) {
    std::memmove(base(to) + offset, base(from) + offset, count);
  });
  ranges_.reset(to, position);
}

}  // namespace tickwise
