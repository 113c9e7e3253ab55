#pragma once

#include <optional>
#include <span>
#include <vector>

#include "program/backend.h"
#include "program/program.h"

// A Program cut up among devices.
namespace tickwise {

// Consecutive ops that one device runs in one go. No slot keeps its rows on a device from one stretch to the next.
struct Stretch {
  int first_op = 0;  // Into its Part's ops. It has at least one.
  int end_op = 0;
  bool only_logit_rows = false;  // It comes after KeepLogitRows, which may be on another device.
  std::vector<Slot> imports;     // Those that it reads before it has written them.
  std::vector<Slot> exports;     // Those that it writes and a later stretch reads.
};

// One device's share of a Program.
struct Part {
  // Only its own ops, and the states that they use, numbered afresh. Slots keep their numbers, and those that it does
  // not use have width 0. KeepLogitRows names only slots that are read later, and counts as reading and writing them.
  Program program;
  std::vector<Stretch> stretches;

  std::span<const Op> ops_of(const Stretch& stretch) const {
    return std::span(program.ops).subspan(stretch.first_op, stretch.end_op - stretch.first_op);
  }
};

// The host's copy of the slots that pass between stretches, by Slot: F32 [rows, width] without gaps, and with room for
// BackendOptions::max_tokens rows. The rows are the batch's tokens in order, or after KeepLogitRows its logit rows.
using HostSlots = std::span<float* const>;

struct StretchResult {
  std::span<float> output;  // As Backend::run's, from the stretch that ends with Logits or Output.
  double sync_seconds = 0;  // In which the host only waited for the device.
  bool replayed = false;    // It built no graph.
};

// Runs one Part, and owns its weights and its states' share of each page and state slot. One thread at a time calls it.
// A run is begin(), its stretches in order, and finish(). One that throws is not finished, and its sequences are lost.
// Pages are used only if page_bytes() is above 0, and states only if needs_state_slots() holds for the part.
class PartBackend : public virtual SequenceMemory {
 public:
  // The batch has passed check_batch, is not empty, and stays valid through the run. It checks the state slots.
  virtual void begin(const Batch& batch) = 0;
  // Reads the imports before it writes the exports, and returns once the device is done. In a batch without logit rows,
  // stretches with `only_logit_rows` are left out, and the one with KeepLogitRows exports and returns no rows.
  virtual StretchResult run_stretch(int index, HostSlots slots) = 0;
  virtual void finish() = 0;

  // Of the stretches of the last run.
  virtual const Profile& profile() const = 0;
  // As Backend's.
  virtual Peaks measure_peaks() { return {}; }
};

// Device 0 is the host.
inline constexpr int kHost = 0;

// The stretches of all devices in order, with the op indices of the whole program.
std::vector<Stretch> stretches_of(const Program& program, std::span<const int> op_devices);

// The part of the device for which `op_devices` names it. It has no ops if there are none.
// Embed must be on the host, and all ops that use one KvState on one device.
Part part_of(const Program& program, std::span<const int> op_devices, int device);

// The KvState that an op reads or writes.
std::optional<int> state_of(const Op& op);

}  // namespace tickwise
