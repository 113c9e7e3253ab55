#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "base/memory.h"
#include "program/backend_options.h"
#include "program/batch.h"
#include "program/slot_ranges.h"

namespace tickwise {

// The memory of a back end's state slots, and the positions at which each can resume.
//
// A recurrent layer's matrices stand at the slot's settled position: before its tentative tokens. Beside them it keeps
// the inputs of those tokens and of the few before, which the convolution needs. So a draft costs no second copy of the
// matrices, and the next segment starts by replaying the tokens that were accepted.
class StateSlots {
 public:
  // Where a window layer's pages lie in a slot. Position p is in page p / kPageTokens % pages.
  struct Ring {
    int pages = 0;  // 0 where the layer lives in the shared pages.
    int window = 0;
    std::size_t offset = 0;
    std::size_t page_stride = 0;
    std::size_t page_bytes = 0;
  };

  // Runs one layer on a segment without tokens, which brings its matrices to the segment's position.
  using Replay = std::function<void(const GatedDelta&, const Segment&)>;

  // `page_bytes` has one page's size for each of the program's states. `program` outlives this.
  StateSlots(const Program& program, const BackendOptions& options, std::span<const std::size_t> page_bytes,
             Replay replay);

  // Without slots or memory, for sizes.
  static StateSlots layout_only(const Program& program, BackendOptions options,
                                std::span<const std::size_t> page_bytes);

  std::size_t slot_bytes() const { return slot_bytes_; }

  // Before a run: throws Status::Unknown unless each segment has a slot of its own that can resume where it starts.
  void check(std::span<const Segment> segments) const;
  // After it.
  void advance(std::span<const Segment> segments);

  const Ring& ring(int state) const { return rings_[state]; }
  std::byte* ring_page(StateSlot slot, int state, int page) const;

  // The position that the matrices stand at. At 0 they are to be taken as zeros, whatever they hold.
  int settled(const Segment& segment) const { return ranges_.settled(segment); }
  // state_values() of them, in the back end's own order.
  float* matrices(StateSlot slot, const GatedDelta& op) const;
  // One token's inputs: the channels, then the strengths, then the decays.
  float* kept_inputs(StateSlot slot, const GatedDelta& op, int position) const;
  // The first of the segment's positions whose inputs must be kept, once all of the layer's work has read the old ones.
  static int first_kept(const GatedDelta& op, const Segment& segment);

  // As in Backend.
  std::size_t state_bytes(int position) const;
  void read(StateSlot slot, int position, std::span<std::byte> bytes);
  void write(StateSlot slot, int position, std::span<const std::byte> bytes);
  void copy(StateSlot from, StateSlot to, int position);

 private:
  struct Layer {
    const GatedDelta* op;
    std::size_t offset;
  };

  std::byte* base(StateSlot slot) const { return memory_.data() + slot * slot_bytes_; }
  const Layer& layer_of(const GatedDelta& op) const;
  std::size_t kept_offset(const Layer& layer, int position) const;
  void check_size(int position, std::size_t bytes) const;
  void settle(StateSlot slot, int position);
  // Calls visit(offset in a slot, bytes) for each part of the state at `position`, in an order that no option changes.
  void for_each_piece(int position, const std::function<void(std::size_t, std::size_t)>& visit) const;

  int max_tentative_;
  Replay replay_;
  std::vector<Layer> layers_;
  std::vector<Ring> rings_;  // For each of the program's states.
  SlotRanges ranges_;
  std::size_t slot_bytes_ = 0;
  Buffer memory_;
};

}  // namespace tickwise
