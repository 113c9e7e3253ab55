#pragma once

#include <ggml-alloc.h>

#include <cstdint>
#include <memory>
#include <set>
#include <tuple>

#include "backends/ggml/stream.h"

namespace tickwise::ggml {

// What Scratch::place would take for this graph. It allocates nothing on the device.
std::uint64_t scratch_bytes_of(const Device& device, ggml_cgraph* graph);

// The device memory in which all graphs of a back end take turns. It is used inside Stream::guard.
class Scratch {
 public:
  explicit Scratch(Stream& stream);

  void reserve(std::uint64_t bytes);
  // Gives the graph's tensors their addresses, and grows if it must.
  void place(ggml_cgraph* graph);
  // It changes when the memory has moved or is gone. Graphs that were placed before must then be dropped.
  std::uint64_t generation() const { return generation_; }

 private:
  using Chunk = std::tuple<ggml_backend_buffer_t, void*, std::size_t>;

  Stream& stream_;
  std::unique_ptr<ggml_gallocr, void (*)(ggml_gallocr_t)> allocator_;
  std::set<Chunk> chunks_;
  std::size_t bytes_ = 0;
  std::uint64_t generation_ = 0;
};

}  // namespace tickwise::ggml
