#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "backends/ggml/devices.h"

namespace tickwise::ggml {

using DeviceBuffer = std::unique_ptr<ggml_backend_buffer, void (*)(ggml_backend_buffer_t)>;

// One back end's queue of work on a device. It turns the device's failures into the errors of program/gpu.h.
class Stream {
 public:
  explicit Stream(Device device);

  const Device& device() const { return device_; }
  // From now on a lack of memory ends one run, and no longer the loading.
  void start_serving() { is_serving_ = true; }

  // Every call of ggml that reaches the device is made inside this.
  void guard(const std::function<void()>& work);

  // These are for use inside guard().
  DeviceBuffer allocate(std::size_t bytes, std::string_view purpose) const;
  // Returns once the device is done, with the seconds in which the host only waited for that.
  // No two graphs of a process have the same `serial`.
  double compute(ggml_cgraph* graph, std::uint64_t serial);
  [[noreturn]] void fail_for_memory(std::string_view cause) const;

 private:
  void open();
  [[noreturn]] void lose(std::string_view cause);

  Device device_;
  std::unique_ptr<ggml_backend, void (*)(ggml_backend_t)> backend_;
  bool is_serving_ = false;
  std::uint64_t last_serial_ = 0;
  std::string loss_;  // The message, once the device is lost.
};

}  // namespace tickwise::ggml
