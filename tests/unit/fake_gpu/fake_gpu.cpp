#include "fake_gpu/fake_gpu.h"

#include <algorithm>
#include <set>
#include <utility>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/error.h"

namespace tickwise {
namespace test {
namespace {

FakeGpus* current_gpus = nullptr;

bool runs_cpu_kernels(const FakeGpu& gpu) {
  return gpu.cpu_kernels && select_isa() != Isa::Scalar;
}

BackendFootprint footprint_on(const FakeGpu& gpu, const Program& program, const BackendOptions& options) {
  return runs_cpu_kernels(gpu) ? cpu_footprint(program, options, 1) : reference_footprint(program, options);
}

void require_alive(const FakeGpu& gpu) {
  if (gpu.lost) throw Error(Status::Unavailable, gpu.info.id + " is lost: it was unplugged", {}, kDeviceLost);
}

class FakePart final : public PartBackend {
 public:
  FakePart(FakeGpu& gpu, Part part, const BackendOptions& options, std::uint64_t bytes)
      : gpu_(gpu), bytes_(bytes), profile_() {
    // As an upload would, this makes the file's pages resident.
    for (const Matrix* matrix : distinct_matrices(part.program)) {
      std::vector<std::byte> rows(matrix->rows() * row_bytes(matrix->type, matrix->columns()));
      matrix->read_rows(0, matrix->rows(), rows.data());
    }
    real_ = runs_cpu_kernels(gpu) ? make_cpu_part(std::move(part), options, select_isa(), pool_)
                                  : make_reference_part(std::move(part), options);
    gpu_.allocated += bytes_;
  }
  ~FakePart() override { gpu_.allocated -= bytes_; }

  void begin(const Batch& batch) override {
    tokens_ = 0;
    for (const Segment& segment : batch) tokens_ += segment.tokens.size();
    real().begin(batch);
  }

  StretchResult run_stretch(int index, HostSlots slots) override {
    if (gpu_.fail_next_run.exchange(false)) {
      throw Error(Status::Unavailable, gpu_.info.id + " has no memory for a graph", {}, kDeviceOutOfMemory);
    }
    const Clock::time_point start = Clock::now();
    const std::span<float> output = real().run_stretch(index, slots).output;
    ++gpu_.stretches_run;
    return {output, FakeGpu::kSyncShare * seconds_since(start), !shapes_.emplace(index, tokens_).second};
  }

  void finish() override {
    real().finish();
    profile_ = real_->profile();
    for (OpWork& work : profile_) work.seconds = 0;
  }

  const Profile& profile() const override { return profile_; }
  Peaks measure_peaks() override { return FakeGpu::kPeaks; }

  std::size_t page_bytes() const override { return real_->page_bytes(); }
  void read_page(PageId page, std::span<std::byte> bytes) const override { real().read_page(page, bytes); }
  void write_page(PageId page, std::span<const std::byte> bytes) override { real().write_page(page, bytes); }
  void copy_page(PageId from, PageId to) override { real().copy_page(from, to); }

  std::size_t state_bytes(int position) const override { return real_->state_bytes(position); }
  void read_state(StateSlot slot, int position, std::span<std::byte> bytes) override {
    real().read_state(slot, position, bytes);
  }
  void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) override {
    real().write_state(slot, position, bytes);
  }
  void copy_state(StateSlot from, StateSlot to, int position) override { real().copy_state(from, to, position); }

 private:
  PartBackend& real() const {
    require_alive(gpu_);
    return *real_;
  }

  FakeGpu& gpu_;
  std::uint64_t bytes_;
  Profile profile_;
  ThreadPool pool_{1};
  std::unique_ptr<PartBackend> real_;
  std::size_t tokens_ = 0;
  std::set<std::pair<int, std::size_t>> shapes_;
};

class FakeDriver final : public GpuDriver {
 public:
  std::vector<std::string> kinds() const override {
    return current_gpus != nullptr ? current_gpus->kinds : std::vector<std::string>();
  }

  GpuSurvey survey() override {
    GpuSurvey survey{.why_none = "no fake GPU is plugged in"};
    if (current_gpus == nullptr) return survey;
    ++current_gpus->surveys;
    for (const FakeGpu& gpu : current_gpus->gpus) {
      GpuInfo& info = survey.gpus.emplace_back(gpu.info);
      if (gpu.reports_use) info.free_bytes -= std::min<std::uint64_t>(info.free_bytes, gpu.allocated);
    }
    return survey;
  }

  std::string version() const override { return current_gpus->version; }

  GpuFootprint footprint(const GpuInfo& info, const Part& part, const BackendOptions& options) override {
    const FakeGpu& gpu = find(info);
    if (gpu.unsupported) fail(Status::Unimplemented, "{} lacks an op", info.id);
    return {.device = footprint_on(gpu, part.program, options),
            .scratch_per_page = FakeGpu::kScratchPerPage,
            .host = {.scratch = FakeGpu::kStagingBytes},
            .most_pages = gpu.most_pages,
            .most_state_slots = gpu.most_state_slots};
  }

  std::unique_ptr<PartBackend> make_backend(const GpuInfo& info, Part part, const BackendOptions& options) override {
    FakeGpu& gpu = find(info);
    require_alive(gpu);
    const BackendFootprint held = footprint_on(gpu, part.program, options);
    const std::uint64_t bytes = held.weights + held.scratch + options.state_slots * held.per_state_slot +
                                options.pages * (held.per_page + FakeGpu::kScratchPerPage);
    if (gpu.fail_next_allocation.exchange(false) || gpu.allocated + bytes > gpu.info.free_bytes) {
      throw Error(Status::ResourceExhausted, fmt::format("{} could not allocate {} bytes", info.id, bytes), {},
                  kDeviceOutOfMemory);
    }
    return std::make_unique<FakePart>(gpu, std::move(part), options, bytes);
  }

 private:
  static FakeGpu& find(const GpuInfo& info) {
    return *std::ranges::find(current_gpus->gpus, info.id, [](const FakeGpu& gpu) { return gpu.info.id; });
  }
};

}  // namespace

FakeGpus::FakeGpus() {
  current_gpus = this;
}

FakeGpus::~FakeGpus() {
  current_gpus = nullptr;
}

FakeGpu& FakeGpus::add(std::uint64_t bytes, GpuType type, const std::string& kind) {
  const auto index = std::ranges::count(gpus, kind, [](const FakeGpu& gpu) { return gpu.info.kind(); });
  FakeGpu& gpu = gpus.emplace_back();
  gpu.info = {fmt::format("{}:{}", kind, index), fmt::format("Fake GPU {}", index), type, bytes, bytes, bytes};
  return gpu;
}

}  // namespace test

GpuDriver& linked_gpu_driver() {
  static test::FakeDriver driver;
  return driver;
}

}  // namespace tickwise
