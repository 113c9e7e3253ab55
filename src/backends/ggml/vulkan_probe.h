#pragma once

#include <string>
#include <vector>

// What ggml does not tell: which Vulkan devices are software, and why there are none.
namespace tickwise::ggml {

struct VulkanDevice {
  std::string name;
  bool is_software = false;
};

struct VulkanProbe {
  std::vector<VulkanDevice> devices;  // In the loader's order, which GGML_VK_VISIBLE_DEVICES indexes.
  std::string why_none;
};

VulkanProbe probe_vulkan();

}  // namespace tickwise::ggml
