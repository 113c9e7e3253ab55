#include <fmt/core.h>

#include <utility>

#include "backends/ggml/memory_plan.h"
#include "backends/ggml/part_backend.h"

namespace tickwise {
namespace {

// Raise it with any change to the bytes of a page or a state (pools.h), or to the nodes that compute them.
constexpr int kLoweringVersion = 1;

class GgmlDriver final : public GpuDriver {
 public:
  std::vector<std::string> kinds() const override { return ggml::device_kinds(); }
  GpuSurvey survey() override { return ggml::survey_devices(); }
  std::string version() const override { return fmt::format("ggml {}, lowering {}", ggml_version(), kLoweringVersion); }

  GpuFootprint footprint(const GpuInfo& gpu, const Part& part, const BackendOptions& options) override {
    const ggml::Device device = ggml::find_device(gpu);
    BackendOptions least = options;
    least.pages = 1;
    least.state_slots = 1;
    ggml::DevicePart owner(device, part, least);
    return ggml::plan_memory(owner).footprint;
  }

  std::unique_ptr<PartBackend> make_backend(const GpuInfo& gpu, Part part, const BackendOptions& options) override {
    return ggml::make_part_backend(ggml::find_device(gpu), std::move(part), options);
  }
};

}  // namespace

GpuDriver& linked_gpu_driver() {
  static GgmlDriver driver;
  return driver;
}

}  // namespace tickwise
