#include "backends/ggml/vulkan_probe.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdint>

namespace tickwise::ggml {
namespace {

// The little of Vulkan 1.0's fixed ABI that is needed, so that a CUDA build does without its headers.
struct InstanceCreateInfo {
  std::int32_t structure_type = 1;
  const void* next = nullptr;
  std::uint32_t flags = 0;
  const void* application = nullptr;
  std::uint32_t layer_count = 0;
  const char* const* layers = nullptr;
  std::uint32_t extension_count = 0;
  const char* const* extensions = nullptr;
};

struct PhysicalDeviceProperties {
  std::uint32_t versions_and_ids[4];
  std::int32_t type;
  char name[256];
  std::uint64_t limits_and_more[128];  // More than they take.
};

constexpr std::int32_t kCpuDeviceType = 4;
constexpr std::uint32_t kMostDevices = 64;
constexpr const char* kInstallDriver =
    "install the card's Vulkan driver, such as mesa-vulkan-drivers for AMD and Intel";

template <class Function>
Function* symbol(void* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(library, name));
}

}  // namespace

VulkanProbe probe_vulkan() {
  // It stays open, because ggml's module needs it next.
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (loader == nullptr) return {.why_none = fmt::format("no Vulkan loader ({}); install libvulkan1", dlerror())};
  auto* create = symbol<std::int32_t(const InstanceCreateInfo*, const void*, void**)>(loader, "vkCreateInstance");
  auto* enumerate = symbol<std::int32_t(void*, std::uint32_t*, void**)>(loader, "vkEnumeratePhysicalDevices");
  auto* describe = symbol<void(void*, PhysicalDeviceProperties*)>(loader, "vkGetPhysicalDeviceProperties");
  auto* destroy = symbol<void(void*, const void*)>(loader, "vkDestroyInstance");
  if (create == nullptr || enumerate == nullptr || describe == nullptr || destroy == nullptr) {
    return {.why_none = "libvulkan.so.1 is not a Vulkan loader; reinstall libvulkan1"};
  }

  const InstanceCreateInfo request;
  void* instance = nullptr;
  if (const std::int32_t result = create(&request, nullptr, &instance); result != 0) {
    return {.why_none = fmt::format("no Vulkan driver works (vkCreateInstance gave {}); {}", result, kInstallDriver)};
  }
  void* handles[kMostDevices];
  std::uint32_t count = kMostDevices;
  if (enumerate(instance, &count, handles) < 0) count = 0;
  VulkanProbe probe;
  for (std::uint32_t index = 0; index < count; ++index) {
    PhysicalDeviceProperties properties{};
    describe(handles[index], &properties);
    probe.devices.push_back({properties.name, properties.type == kCpuDeviceType});
  }
  destroy(instance, nullptr);
  if (count == 0) probe.why_none = fmt::format("no Vulkan driver finds a device; {}", kInstallDriver);
  return probe;
}

}  // namespace tickwise::ggml
