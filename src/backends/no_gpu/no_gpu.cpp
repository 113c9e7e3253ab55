#include "base/error.h"
#include "program/gpu.h"

namespace tickwise {
namespace {

constexpr const char* kNotBuilt = "this build has no GPU support; build with GPU=vulkan or GPU=cuda";

class NoGpuDriver final : public GpuDriver {
 public:
  std::vector<std::string> kinds() const override { return {}; }
  GpuSurvey survey() override { return {.why_none = kNotBuilt}; }
  std::string version() const override { return {}; }

  GpuFootprint footprint(const GpuInfo& gpu, const Part& /*part*/, const BackendOptions& /*options*/) override {
    fail(Status::Unimplemented, "{}: {}", gpu.id, kNotBuilt);
  }

  std::unique_ptr<PartBackend> make_backend(const GpuInfo& gpu, Part /*part*/,
                                            const BackendOptions& /*options*/) override {
    fail(Status::Unimplemented, "{}: {}", gpu.id, kNotBuilt);
  }
};

}  // namespace

GpuDriver& linked_gpu_driver() {
  static NoGpuDriver driver;
  return driver;
}

}  // namespace tickwise
