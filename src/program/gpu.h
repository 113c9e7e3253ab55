#pragma once

#include <climits>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "program/part.h"

namespace tickwise {

// Error::code() when a GPU fails. The message names the device and the cause.
// Status::Unavailable, from any call of a PartBackend: the device's pages and states are gone, and later calls throw
// too.
inline constexpr const char* kDeviceLost = "device_lost";
// Status::ResourceExhausted while a back end is made. Status::Unavailable in a run, and then the next run may work.
inline constexpr const char* kDeviceOutOfMemory = "device_out_of_memory";

// From the most wanted to the least. The memory of the last two is the host's.
enum class GpuType { Discrete, Integrated, Software };

struct GpuInfo {
  std::string id;  // Its kind and its index among those: "vulkan:0".
  std::string name;
  GpuType type = GpuType::Discrete;
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t largest_buffer = 0;  // Bytes. A back end keeps to the figure that it is given, so a test may lower it.

  std::string_view kind() const { return std::string_view(id).substr(0, id.find(':')); }
};

// The id of ggml's own CPU device. No survey lists it, but tests may make back ends on it.
inline constexpr const char* kGgmlCpuId = "ggml-cpu";

struct GpuSurvey {
  std::vector<GpuInfo> gpus;  // Software ones too.
  std::string why_none;       // If there are none: a clause that names the cause, and the cure where one is known.
};

// The most that a back end allocates. It does not depend on BackendOptions::pages or ::state_slots.
struct GpuFootprint {
  BackendFootprint device;
  std::uint64_t scratch_per_page = 0;  // The device's scratch that grows with sequences, which the pool bounds.
  BackendFootprint host;               // Such as staging buffers, graphs and the logits.
  int most_pages = INT_MAX;            // Where the largest buffer sets a limit.
  int most_state_slots = INT_MAX;
};

// Any thread may call it, also while its back ends run. It outlives them.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  // Those of "cuda" and "vulkan" that this build can use. It starts no driver.
  virtual std::vector<std::string> kinds() const = 0;
  // The first call starts the drivers. Later ones read the free memory again, and never wait for a run. It does not
  // throw for a driver that is missing or a device that is lost.
  virtual GpuSurvey survey() = 0;
  // Differs whenever the layout of pages or states does, or the kernels. Snapshots on disk are kept apart by it.
  virtual std::string version() const = 0;

  // A GPU's part has no Embed. Placing a model asks for dozens of footprints, so this reads no weights and allocates
  // nothing on the device. Throws Status::Unimplemented, with the reason, for a part that the device cannot run.
  virtual GpuFootprint footprint(const GpuInfo& gpu, const Part& part, const BackendOptions& options) = 0;
  // Uploads the weights, and leaves none of them resident on the host.
  virtual std::unique_ptr<PartBackend> make_backend(const GpuInfo& gpu, Part part, const BackendOptions& options) = 0;
};

// Each program links one definition: that of backends/ggml or that of backends/no_gpu.
GpuDriver& linked_gpu_driver();

}  // namespace tickwise
