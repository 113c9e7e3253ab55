#pragma once

#include <ggml-backend.h>

#include <string>
#include <vector>

#include "program/gpu.h"

// Loads ggml's back-end modules, and finds their devices.
namespace tickwise::ggml {

struct Device {
  GpuInfo info;
  ggml_backend_dev_t handle = nullptr;

  bool is_cuda() const { return info.kind() == "cuda"; }
  ggml_backend_buffer_type_t buffer_type() const { return ggml_backend_dev_buffer_type(handle); }
  bool supports(const ggml_tensor* node) const { return ggml_backend_dev_supports_op(handle, node); }
  // For messages: "vulkan:0 (its name)".
  std::string label() const { return info.name.empty() ? info.id : info.id + " (" + info.name + ")"; }
};

// As GpuDriver's.
std::vector<std::string> device_kinds();
GpuSurvey survey_devices();

// The device with this id, and with the limits that `gpu` gives. Throws Status::Unavailable if there is none.
Device find_device(const GpuInfo& gpu);

}  // namespace tickwise::ggml
