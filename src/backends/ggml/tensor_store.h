#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/ggml/stream.h"
#include "backends/ggml/tensors.h"

namespace tickwise::ggml {

// Tensors that stay on the device. Before they have memory, graphs over them can be measured but not run.
class TensorStore {
 public:
  explicit TensorStore(const Device& device) : device_(device) {}

  ggml_tensor* add(ggml_type type, std::int64_t columns, std::int64_t rows = 1, std::int64_t layers = 1);
  std::uint64_t bytes() const;
  // Once, after the last add(). No buffer is above the device's largest.
  void allocate(Stream& stream, ggml_backend_buffer_usage usage, std::string_view purpose);

 private:
  std::size_t room_for(const ggml_tensor* tensor) const;

  const Device& device_;
  Context context_;
  std::vector<ggml_tensor*> tensors_;
  std::vector<DeviceBuffer> buffers_;
};

}  // namespace tickwise::ggml
