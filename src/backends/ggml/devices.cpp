#include "backends/ggml/devices.h"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <filesystem>

#include "backends/ggml/log.h"
#include "backends/ggml/tensors.h"
#include "backends/ggml/vulkan_probe.h"
#include "base/error.h"

namespace tickwise::ggml {
namespace {

constexpr const char* kVisibleDevices = "GGML_VK_VISIBLE_DEVICES";

// Modules lie beside ggml's libraries, both in the cache folder and once installed. Empty if this one does not.
std::filesystem::path module_path(std::string_view kind) {
  Dl_info library{};
  if (dladdr(ggml_version(), &library) == 0) return {};
  auto path = std::filesystem::path(library.dli_fname).replace_filename(fmt::format("libggml-{}.so", kind));
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? path : std::filesystem::path();
}

ggml_backend_reg_t load_module(const std::string& kind) {
  if (ggml_backend_reg_t linked = ggml_backend_reg_by_name(kind.c_str())) return linked;
  if (const std::filesystem::path path = module_path(kind); !path.empty()) return ggml_backend_load(path.c_str());
  // A system's ggml knows where its own are.
  ggml_backend_load_all();
  return ggml_backend_reg_by_name(kind.c_str());
}

// ggml passes over software devices unless the environment names them. Beside hardware they stay hidden.
ggml_backend_reg_t load_vulkan(const VulkanProbe& probe) {
  const bool reveal = std::getenv(kVisibleDevices) == nullptr &&
                      std::ranges::all_of(probe.devices, [](const VulkanDevice& device) { return device.is_software; });
  if (reveal) setenv(kVisibleDevices, "0", 0);
  ggml_backend_reg_t registry = load_module("vulkan");
  if (reveal) unsetenv(kVisibleDevices);
  return registry;
}

// A Vulkan shader may reach less of a buffer than can be allocated, and only a question about an op shows that.
std::uint64_t largest_tensor(const Device& device) {
  Context context;
  std::uint64_t bytes =
      std::min<std::uint64_t>(ggml_backend_buft_get_max_size(device.buffer_type()), device.info.total_bytes);
  const auto fits = [&] {
    return device.supports(ggml_scale(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, bytes / sizeof(float)), 2));
  };
  while (bytes > sizeof(float) && !fits()) bytes = std::bit_floor(bytes - 1);
  return bytes;
}

void read_memory(ggml_backend_dev_t handle, GpuInfo& info) {
  std::size_t free = 0;
  std::size_t total = 0;
  ggml_backend_dev_memory(handle, &free, &total);
  info.free_bytes = free;
  info.total_bytes = std::max<std::uint64_t>(info.total_bytes, total);
}

struct Found {
  std::vector<Device> devices;
  std::string why_none;
};

// Returns why there are none, if so.
std::string add_devices(const std::string& kind, std::vector<Device>& devices) {
  const bool is_vulkan = kind == "vulkan";
  const VulkanProbe probe = is_vulkan ? probe_vulkan() : VulkanProbe();
  if (!probe.why_none.empty()) return probe.why_none;
  const LogCapture log;
  ggml_backend_reg_t registry = is_vulkan ? load_vulkan(probe) : load_module(kind);
  const std::size_t count = registry == nullptr ? 0 : ggml_backend_reg_dev_count(registry);
  for (std::size_t index = 0; index < count; ++index) {
    Device device{.handle = ggml_backend_reg_dev_get(registry, index)};
    GpuInfo& info = device.info;
    info.id = fmt::format("{}:{}", kind, index);
    info.name = ggml_backend_dev_description(device.handle);
    if (ggml_backend_dev_type(device.handle) == GGML_BACKEND_DEVICE_TYPE_IGPU) info.type = GpuType::Integrated;
    for (const VulkanDevice& seen : probe.devices) {
      if (seen.is_software && seen.name == info.name) info.type = GpuType::Software;
    }
    read_memory(device.handle, info);
    info.largest_buffer = largest_tensor(device);
    devices.push_back(std::move(device));
  }
  if (count > 0) return {};
  const std::string cause = log.text().empty() ? "" : " (" + log.text() + ")";
  if (!is_vulkan) return fmt::format("CUDA finds no device{}; it needs an NVIDIA card and its driver", cause);
  const char* visible = std::getenv(kVisibleDevices);
  return fmt::format("ggml can use no Vulkan device{}; {}", cause,
                     visible != nullptr ? fmt::format("{} is {}", kVisibleDevices, quote(visible))
                                        : "it needs Vulkan 1.2 and 16-bit storage");
}

const Found& found_devices() {
  static const Found kFound = [] {
    route_log();
    Found found;
    for (const std::string& kind : device_kinds()) {
      std::string why;
      try {
        why = add_devices(kind, found.devices);
      } catch (const std::exception& error) {
        why = fmt::format("the {} driver failed to start: {}", kind, error.what());
      }
      found.why_none += found.why_none.empty() ? why : ", and " + why;
    }
    if (!found.devices.empty()) found.why_none.clear();
    return found;
  }();
  return kFound;
}

ggml_backend_dev_t cpu_handle() {
  static ggml_backend_dev_t handle = [] {
    found_devices();  // ggml's registry has no lock.
    ggml_backend_reg_t registry = load_module("cpu");
    return registry == nullptr ? nullptr : ggml_backend_reg_dev_get(registry, 0);
  }();
  return handle;
}

}  // namespace

std::vector<std::string> device_kinds() {
  std::vector<std::string> kinds;
  for (const char* kind : {"cuda", "vulkan"}) {
    if (!module_path(kind).empty()) kinds.emplace_back(kind);
  }
  if (kinds.empty()) kinds.emplace_back(TICKWISE_GGML_KIND);
  return kinds;
}

GpuSurvey survey_devices() {
  GpuSurvey survey{.why_none = found_devices().why_none};
  for (const Device& device : found_devices().devices) {
    GpuInfo& info = survey.gpus.emplace_back(device.info);
    try {
      // Telemetry asks often, and a lost device would fill the log.
      const LogCapture quiet;
      read_memory(device.handle, info);
    } catch (const std::exception&) {
      info.free_bytes = 0;
    }
  }
  return survey;
}

Device find_device(const GpuInfo& gpu) {
  Device found{gpu, gpu.id == kGgmlCpuId ? cpu_handle() : nullptr};
  for (const Device& device : found_devices().devices) {
    if (device.info.id == gpu.id) found.handle = device.handle;
  }
  if (found.handle == nullptr) fail(Status::Unavailable, "there is no device {}", quote(gpu.id));
  if (gpu.largest_buffer == 0) found.info.largest_buffer = ggml_backend_buft_get_max_size(found.buffer_type());
  return found;
}

}  // namespace tickwise::ggml
