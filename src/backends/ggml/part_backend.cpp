#include "backends/ggml/part_backend.h"

#include <optional>
#include <utility>

#include "backends/ggml/graph_cache.h"
#include "backends/ggml/lowering.h"
#include "backends/ggml/memory_plan.h"
#include "backends/ggml/peaks.h"
#include "base/error.h"
#include "base/memory.h"

namespace tickwise::ggml {
namespace {

// In place of a stretch's index.
constexpr int kReplayGraph = -1;

class GgmlBackend final : public PartBackend {
 public:
  GgmlBackend(const Device& device, Part part, const BackendOptions& options)
      : part_(std::move(part)),
        stream_(device),
        owner_(stream_.device(), part_, options),
        plan_(plan_memory(owner_)),
        scratch_(stream_),
        graphs_(scratch_, plan_.graph_bytes),
        has_slots_(needs_state_slots(part_.program, options)),
        ranges_(options),
        profiler_(part_.program, options, owner_.pools.state_page_bytes()),
        result_(sizeof(float) * options.max_logit_rows * part_.program.output_width()) {
    const auto require_at_most = [this](int most, int wanted, std::string_view what) {
      if (wanted > most)
        stream_.fail_for_memory(fmt::format("its largest buffer allows {} {}, not {}", most, what, wanted));
    };
    require_at_most(plan_.footprint.most_pages, options.pages, "pages");
    require_at_most(plan_.footprint.most_state_slots, options.state_slots, "state slots");
    // The weights come last, so that a lack of memory shows before the slow part.
    stream_.guard([this] {
      owner_.pools.allocate(stream_);
      scratch_.reserve(plan_.scratch);
      owner_.weights.upload(stream_);
    });
    stream_.start_serving();
  }

  void begin(const Batch& batch) override {
    stream_.guard([] {});
    if (has_slots_) ranges_.check(batch);
    batch_ = &batch;
    layout_.emplace(owner_.rules, batch, ranges_);
    profiler_.start(batch);
  }

  StretchResult run_stretch(int index, HostSlots slots) override {
    const Stretch& stretch = part_.stretches[index];
    StretchResult result;
    stream_.guard([&] {
      const GraphCache::Found found =
          graphs_.find(index, layout_->shape, [&] { return lower_stretch(owner_, stretch, *layout_); });
      result = found.graph.run(stream_, *layout_, slots, result_.as<float>(), staging_);
      result.replayed = found.was_kept;
    });
    profiler_.resume(stretch.only_logit_rows);
    profiler_.finished_together(part_.ops_of(stretch));
    return result;
  }

  void finish() override {
    if (has_slots_) ranges_.advance(*batch_);
  }

  const Profile& profile() const override { return profiler_.profile(); }

  Peaks measure_peaks() override {
    Peaks peaks;
    stream_.guard([&] { peaks = time_products(owner_, stream_, scratch_); });
    return peaks;
  }

  std::size_t page_bytes() const override { return plan_.footprint.device.per_page; }

  void read_page(PageId page, std::span<std::byte> bytes) const override {
    stream_.guard([&] { read_runs(sized(page_runs(page), bytes.size(), "page"), bytes); });
  }

  void write_page(PageId page, std::span<const std::byte> bytes) override {
    stream_.guard([&] { write_runs(sized(page_runs(page), bytes.size(), "page"), bytes); });
  }

  void copy_page(PageId from, PageId to) override {
    if (from != to) stream_.guard([&] { copy_runs(page_runs(from), page_runs(to)); });
  }

  std::size_t state_bytes(int position) const override { return bytes_of(owner_.pools.state_runs(0, position)); }

  void read_state(StateSlot slot, int position, std::span<std::byte> bytes) override {
    const std::vector<RowRun> runs = sized(state_runs(slot, position), bytes.size(), "state");
    settle(slot, position);
    stream_.guard([&] { read_runs(runs, bytes); });
  }

  void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) override {
    stream_.guard([&] { write_runs(sized(state_runs(slot, position), bytes.size(), "state"), bytes); });
    ranges_.reset(slot, position);
  }

  void copy_state(StateSlot from, StateSlot to, int position) override {
    const std::vector<RowRun> source = state_runs(from, position);
    const std::vector<RowRun> target = state_runs(to, position);
    settle(from, position);
    if (from != to) stream_.guard([&] { copy_runs(source, target); });
    ranges_.reset(to, position);
  }

 private:
  // ggml aborts on a transfer outside its tensor, so these three refuse one first.
  std::vector<RowRun> page_runs(PageId page) const {
    if (page < 0 || page >= owner_.options.pages) {
      fail(Status::Unknown, "the back end was given page {}, and has {}", page, owner_.options.pages);
    }
    return owner_.pools.page_runs(page);
  }

  std::vector<RowRun> state_runs(StateSlot slot, int position) const {
    ranges_.check_slot(slot);
    return owner_.pools.state_runs(slot, position);
  }

  static std::vector<RowRun> sized(std::vector<RowRun> runs, std::size_t bytes, std::string_view what) {
    if (bytes != bytes_of(runs)) fail(Status::Unknown, "{} bytes are not a {} of {}", bytes, what, bytes_of(runs));
    return runs;
  }

  // Brings the recurrent matrices to the position, after which the slot resumes only there.
  void settle(StateSlot slot, int position) {
    const Segment nothing{.first_position = position, .state_slot = slot};
    ranges_.check({&nothing, 1});
    if (owner_.rules.recurrent_sequences > 0 && position > ranges_.settled(nothing)) {
      const BatchLayout layout(owner_.rules, {&nothing, 1}, ranges_);
      stream_.guard([&] {
        graphs_.find(kReplayGraph, layout.shape, [&] { return lower_replay(owner_, layout); })
            .graph.run(stream_, layout, {}, nullptr, staging_);
      });
    }
    ranges_.reset(slot, position);
  }

  const Part part_;
  mutable Stream stream_;
  DevicePart owner_;
  const MemoryPlan plan_;
  Scratch scratch_;
  GraphCache graphs_;
  const bool has_slots_;
  SlotRanges ranges_;
  Profiler profiler_;
  Buffer result_;
  std::vector<std::byte> staging_;
  const Batch* batch_ = nullptr;
  std::optional<BatchLayout> layout_;
};

}  // namespace

std::unique_ptr<PartBackend> make_part_backend(const Device& device, Part part, const BackendOptions& options) {
  return std::make_unique<GgmlBackend>(device, std::move(part), options);
}

}  // namespace tickwise::ggml
