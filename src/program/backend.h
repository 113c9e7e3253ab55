#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "program/backend_options.h"
#include "program/batch.h"
#include "program/profile.h"

namespace tickwise {

// The most that a back end keeps resident, in bytes.
struct BackendFootprint {
  std::uint64_t weights = 0;
  std::uint64_t per_page = 0;  // 0 for an encoder, and where no layer lives in the shared pages.
  std::uint64_t scratch = 0;
  std::uint64_t per_state_slot = 0;
};

// What the device can do at best, on all of the back end's threads.
struct Peaks {
  double bytes_per_second = 0;       // Reading the model's weights, from a cache if they fit one.
  double operations_per_second = 0;  // With the arithmetic that most of its products use.
};

// What a program asks of its batches.
struct BatchRules {
  explicit BatchRules(const Program& program);

  int vocabulary;
  std::optional<int> positions;
  bool is_encoder;
};

// Throws Status::Unknown for a batch that would take a back end outside its memory.
void check_batch(const Batch& batch, const BackendOptions& options, const BatchRules& rules);

enum class DeviceKind { Cpu, Gpu };

// One stretch of a run's ops on one device, until its results are on the host. Embedding alone is none.
struct Dispatch {
  DeviceKind device = DeviceKind::Cpu;
  double seconds = 0;
};

// What there is to add about a run of a program that is wholly or partly on GPUs.
struct GpuReport {
  Profile profile{};                 // Of all GPUs. Its seconds are 0: only a whole dispatch can be timed.
  std::vector<Dispatch> dispatches;  // The host's too, in order.
  double sync_seconds = 0;           // The part of their time in which the host only waited for a GPU.
  bool replayed = false;             // Each GPU dispatch ran graphs that had been built before.
};

// The KV pages and state slots of a back end, or of a part of one.
class SequenceMemory {
 public:
  virtual ~SequenceMemory() = default;

  // Pages as opaque bytes, for snapshots. They suit a back end of the same model, KV type, instruction set and
  // placement. A page's unused positions may hold anything.
  virtual std::size_t page_bytes() const = 0;
  virtual void read_page(PageId page, std::span<std::byte> bytes) const = 0;
  virtual void write_page(PageId page, std::span<const std::byte> bytes) = 0;
  virtual void copy_page(PageId from, PageId to) = 0;

  // A sequence's state after its first `position` tokens, as opaque bytes that suit the same back ends as pages do, if
  // the same layers have rings. The size stops growing once `position` is past the windows.
  // The slot that is read must be able to resume at `position`. Afterwards both slots resume there and nowhere else.
  virtual std::size_t state_bytes(int position) const = 0;
  virtual void read_state(StateSlot slot, int position, std::span<std::byte> bytes) = 0;
  virtual void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) = 0;
  virtual void copy_state(StateSlot from, StateSlot to, int position) = 0;
};

// Runs one Program, and owns its weights, KV pages and state slots. One thread at a time calls it.
// On the CPU, a row's logits depend only on its sequence's tokens: not on the batch, the chunking, the page ids or the
// threads.
class Backend : public virtual SequenceMemory {
 public:
  // Returns [logit rows in batch order, output_width()], which the caller may change, valid until the next run.
  virtual std::span<float> run(const Batch& batch) = 0;

  // Of the ops that the last run did on the host.
  virtual const Profile& profile() const = 0;
  // Of the last run. Null where the whole program is on the host, so that a run is one dispatch.
  virtual const GpuReport* gpu_report() const { return nullptr; }

  // Each takes tens of milliseconds. Zeros where a back end does not aim at the device's limits, or does not use one.
  virtual Peaks measure_peaks() { return {}; }
  virtual Peaks measure_gpu_peaks() { return {}; }
};

}  // namespace tickwise
