#include "backends/split/split_backend.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/memory.h"

namespace tickwise {
namespace {

// For each slot, the floats that the host keeps of it: none unless it passes between stretches.
std::vector<std::size_t> passed_floats(const Program& program, std::span<const int> op_devices, int max_tokens) {
  std::vector<std::size_t> floats(program.slot_widths.size());
  for (const Stretch& stretch : stretches_of(program, op_devices)) {
    for (const Slot slot : stretch.imports) floats[slot] = std::size_t{1} * max_tokens * program.slot_widths[slot];
  }
  return floats;
}

std::int64_t matrix_bytes_of(const Program& program) {
  std::int64_t bytes = 0;
  for (const Matrix* matrix : distinct_matrices(program)) bytes += matrix->bytes();
  return bytes;
}

class SplitBackend final : public Backend {
 public:
  SplitBackend(const Program& program, std::span<const int> op_devices, const BackendOptions& options,
               const MakePart& make_part)
      : rules_(program), options_(options) {
    std::map<int, PartBackend*> by_device;
    std::int64_t most_bytes = -1;
    for (const int device : std::set(op_devices.begin(), op_devices.end())) {
      Part part = part_of(program, op_devices, device);
      const bool keeps_state = needs_state_slots(part.program, options);
      const std::int64_t bytes = matrix_bytes_of(part.program);
      PartBackend* made = by_device[device] = parts_.emplace_back(make_part(device, std::move(part))).get();
      if (made->page_bytes() > 0) with_pages_.push_back(made);
      if (keeps_state) with_states_.push_back(made);
      if (device != kHost && bytes > most_bytes) {
        most_bytes = bytes;
        main_gpu_ = made;
      }
    }

    std::map<int, int> counts;
    for (const Stretch& stretch : stretches_of(program, op_devices)) {
      const int device = op_devices[stretch.first_op];
      const bool only_embeds = std::all_of(program.ops.begin() + stretch.first_op, program.ops.begin() + stretch.end_op,
                                           [](const Op& op) { return std::holds_alternative<Embed>(op); });
      turns_.push_back({by_device[device], counts[device]++, device == kHost ? DeviceKind::Cpu : DeviceKind::Gpu,
                        stretch.only_logit_rows, !only_embeds});
    }
    report_.dispatches.reserve(turns_.size());

    for (const std::size_t floats : passed_floats(program, op_devices, options.max_tokens)) {
      slots_.push_back(slot_memory_.emplace_back(floats * sizeof(float)).as<float>());
    }
  }

  std::span<float> run(const Batch& batch) override {
    check_batch(batch, options_, rules_);
    host_profile_ = {};
    report_.profile = {};
    report_.dispatches.clear();
    report_.sync_seconds = 0;
    report_.replayed = false;
    if (batch.empty()) return {};
    for (const auto& part : parts_) part->begin(batch);
    const std::span<float> output = take_turns(std::ranges::any_of(batch, &Segment::logit_rows));
    for (const auto& part : parts_) {
      part->finish();
      add_profile(part == parts_.front() ? host_profile_ : report_.profile, part->profile());
    }
    return output;
  }

  const Profile& profile() const override { return host_profile_; }
  const GpuReport* gpu_report() const override { return &report_; }
  Peaks measure_peaks() override { return parts_.front()->measure_peaks(); }
  Peaks measure_gpu_peaks() override { return main_gpu_ != nullptr ? main_gpu_->measure_peaks() : Peaks{}; }

  std::size_t page_bytes() const override {
    std::size_t bytes = 0;
    for (const PartBackend* part : with_pages_) bytes += part->page_bytes();
    return bytes;
  }
  void read_page(PageId page, std::span<std::byte> bytes) const override {
    for (const PartBackend* part : with_pages_) part->read_page(page, take(bytes, part->page_bytes()));
  }
  void write_page(PageId page, std::span<const std::byte> bytes) override {
    for (PartBackend* part : with_pages_) part->write_page(page, take(bytes, part->page_bytes()));
  }
  void copy_page(PageId from, PageId to) override {
    for (PartBackend* part : with_pages_) part->copy_page(from, to);
  }

  std::size_t state_bytes(int position) const override {
    std::size_t bytes = 0;
    for (const PartBackend* part : with_states_) bytes += part->state_bytes(position);
    return bytes;
  }
  void read_state(StateSlot slot, int position, std::span<std::byte> bytes) override {
    check_state_size(position, bytes.size());
    for (PartBackend* part : with_states_) part->read_state(slot, position, take(bytes, part->state_bytes(position)));
  }
  void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) override {
    check_state_size(position, bytes.size());
    for (PartBackend* part : with_states_) part->write_state(slot, position, take(bytes, part->state_bytes(position)));
  }
  void copy_state(StateSlot from, StateSlot to, int position) override {
    for (PartBackend* part : with_states_) part->copy_state(from, to, position);
  }

 private:
  struct Turn {
    PartBackend* part;
    int stretch;
    DeviceKind device;
    bool only_logit_rows;
    bool is_dispatch;
  };

  template <class Byte>
  static std::span<Byte> take(std::span<Byte>& bytes, std::size_t count) {
    return std::exchange(bytes, bytes.subspan(count)).first(count);
  }

  static void add_profile(Profile& sum, const Profile& term) {
    for (std::size_t kind = 0; kind < sum.size(); ++kind) {
      sum[kind].seconds += term[kind].seconds;
      sum[kind].operations += term[kind].operations;
      sum[kind].bytes += term[kind].bytes;
    }
  }

  void check_state_size(int position, std::size_t bytes) const {
    if (position < 0 || bytes != state_bytes(position))
      fail(Status::Unknown, "{} bytes are not a state at position {}", bytes, position);
  }

  std::span<float> take_turns(bool has_logit_rows) {
    std::span<float> output;
    int on_gpus = 0;
    int replayed = 0;
    for (const Turn& turn : turns_) {
      if (turn.only_logit_rows && !has_logit_rows) break;
      const Clock::time_point start = Clock::now();
      const StretchResult result = turn.part->run_stretch(turn.stretch, slots_);
      if (turn.is_dispatch) report_.dispatches.push_back({turn.device, seconds_since(start)});
      report_.sync_seconds += result.sync_seconds;
      on_gpus += turn.device == DeviceKind::Gpu;
      replayed += result.replayed;
      output = result.output;
    }
    report_.replayed = on_gpus > 0 && replayed == on_gpus;
    return output;
  }

  const BatchRules rules_;
  const BackendOptions options_;
  std::vector<std::unique_ptr<PartBackend>> parts_;  // The host's comes first.
  std::vector<PartBackend*> with_pages_;
  std::vector<PartBackend*> with_states_;
  PartBackend* main_gpu_ = nullptr;  // The one with the most weights.
  std::vector<Turn> turns_;
  std::vector<Buffer> slot_memory_;
  std::vector<float*> slots_;
  Profile host_profile_{};
  GpuReport report_;
};

}  // namespace

std::unique_ptr<Backend> make_split_backend(const Program& program, std::span<const int> op_devices,
                                            const BackendOptions& options, const MakePart& make_part) {
  return std::make_unique<SplitBackend>(program, op_devices, options, make_part);
}

std::uint64_t split_scratch_bytes(const Program& program, std::span<const int> op_devices,
                                  const BackendOptions& options) {
  const std::vector<std::size_t> floats = passed_floats(program, op_devices, options.max_tokens);
  return sizeof(float) * std::reduce(floats.begin(), floats.end());
}

}  // namespace tickwise
