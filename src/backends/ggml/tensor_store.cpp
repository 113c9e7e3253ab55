#include "backends/ggml/tensor_store.h"

#include <ggml-alloc.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/units.h"

namespace tickwise::ggml {

ggml_tensor* TensorStore::add(ggml_type type, std::int64_t columns, std::int64_t rows, std::int64_t layers) {
  if (!buffers_.empty()) fail(Status::Unknown, "a graph needs a tensor that was not planned for");
  ggml_tensor* tensor = tensors_.emplace_back(ggml_new_tensor_3d(context_, type, columns, rows, layers));
  // ggml counts a tensor without an address as a graph's scratch. Nothing reads this one.
  tensor->data = tensor;
  return tensor;
}

std::size_t TensorStore::room_for(const ggml_tensor* tensor) const {
  ggml_backend_buffer_type_t type = device_.buffer_type();
  return round_up(ggml_backend_buft_get_alloc_size(type, tensor), ggml_backend_buft_get_alignment(type));
}

std::uint64_t TensorStore::bytes() const {
  std::uint64_t total = 0;
  for (const ggml_tensor* tensor : tensors_) total += room_for(tensor);
  return total;
}

void TensorStore::allocate(Stream& stream, ggml_backend_buffer_usage usage, std::string_view purpose) {
  const std::uint64_t largest = device_.info.largest_buffer;
  for (std::size_t next = 0; next < tensors_.size();) {
    std::size_t bytes = room_for(tensors_[next]);
    if (ggml_nbytes(tensors_[next]) > largest) {
      stream.fail_for_memory(fmt::format("a tensor of {} takes {}, and its largest buffer is {}", purpose,
                                         format_size(bytes), format_size(largest)));
    }
    std::size_t end = next + 1;
    while (end < tensors_.size() && bytes + room_for(tensors_[end]) <= largest) bytes += room_for(tensors_[end++]);
    ggml_backend_buffer_t buffer = buffers_.emplace_back(stream.allocate(bytes, purpose)).get();
    ggml_backend_buffer_set_usage(buffer, usage);
    ggml_tallocr places = ggml_tallocr_new(buffer);
    for (; next < end; ++next) {
      tensors_[next]->data = nullptr;
      if (ggml_tallocr_alloc(&places, tensors_[next]) != GGML_STATUS_SUCCESS) stream.fail_for_memory(purpose);
    }
  }
}

}  // namespace tickwise::ggml
