#include "backends/ggml/stream.h"

#include <system_error>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace tickwise::ggml {
namespace {

// Values of VkResult, which ggml lets through as std::system_error.
constexpr int kOutOfHostMemory = -1;
constexpr int kOutOfDeviceMemory = -2;

// Freeing waits for the device, which throws if that is lost.
void close_backend(ggml_backend_t backend) {
  try {
    ggml_backend_free(backend);
  } catch (const std::exception& error) {
    write_log(LogLevel::Warning, "ggml could not release a device: {}", error.what());
  }
}

}  // namespace

Stream::Stream(Device device) : device_(std::move(device)), backend_(nullptr, close_backend) {
  guard([this] { open(); });
}

void Stream::open() {
  backend_.reset(ggml_backend_dev_init(device_.handle, nullptr));
  if (!backend_) lose("ggml cannot open it");
  // Only ggml's CPU device has threads. They spin, which on a busy machine costs the tests more than it gains.
  void* set_threads =
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device_.handle), "ggml_backend_set_n_threads");
  if (set_threads != nullptr) reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(backend_.get(), 1);
}

void Stream::guard(const std::function<void()>& work) {
  if (!loss_.empty()) throw Error(Status::Unavailable, loss_, {}, kDeviceLost);
  try {
    work();
  } catch (const std::system_error& error) {
    if (error.code().value() != kOutOfDeviceMemory && error.code().value() != kOutOfHostMemory) lose(error.what());
    // It may hold half of a graph's commands. The next run opens another.
    backend_.reset();
    fail_for_memory(error.what());
  }
}

void Stream::lose(std::string_view cause) {
  loss_ = fmt::format("the device {} is lost: {}", device_.label(), cause);
  throw Error(Status::Unavailable, loss_, {}, kDeviceLost);
}

void Stream::fail_for_memory(std::string_view cause) const {
  throw Error(is_serving_ ? Status::Unavailable : Status::ResourceExhausted,
              fmt::format("the device {} is out of memory: {}", device_.label(), cause), {}, kDeviceOutOfMemory);
}

DeviceBuffer Stream::allocate(std::size_t bytes, std::string_view purpose) const {
  DeviceBuffer buffer(ggml_backend_buft_alloc_buffer(device_.buffer_type(), bytes), ggml_backend_buffer_free);
  if (!buffer) fail_for_memory(fmt::format("it refused {} for {}", format_size(bytes), purpose));
  return buffer;
}

double Stream::compute(ggml_cgraph* graph, std::uint64_t serial) {
  if (ggml_graph_n_nodes(graph) == 0) return 0;
  // ggml leaves an earlier graph's buffers in the bindings that a shader does not use. Mesa 22's software device reads
  // those too, and crashes once ggml has freed one. A fresh back end has none.
  const bool is_software_vulkan = device_.info.type == GpuType::Software && device_.info.kind() == "vulkan";
  if (std::exchange(last_serial_, serial) != serial && is_software_vulkan) backend_.reset();
  if (!backend_) open();
  const ggml_status status = ggml_backend_graph_compute_async(backend_.get(), graph);
  const Clock::time_point submitted = Clock::now();
  ggml_backend_synchronize(backend_.get());
  if (status == GGML_STATUS_ALLOC_FAILED) fail_for_memory("a kernel got no room to work in");
  if (status != GGML_STATUS_SUCCESS) lose(ggml_status_to_string(status));
  return seconds_since(submitted);
}

}  // namespace tickwise::ggml
