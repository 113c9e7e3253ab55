#include "backends/ggml/scratch.h"

#include <algorithm>

#include "backends/ggml/tensors.h"
#include "base/log.h"
#include "base/units.h"

namespace tickwise::ggml {

std::uint64_t scratch_bytes_of(const Device& device, ggml_cgraph* graph) {
  if (ggml_graph_n_nodes(graph) == 0) return 0;
  const std::unique_ptr<ggml_gallocr, void (*)(ggml_gallocr_t)> allocator(ggml_gallocr_new(device.buffer_type()),
                                                                          ggml_gallocr_free);
  std::size_t bytes = 0;
  ggml_gallocr_reserve_n_size(allocator.get(), graph, nullptr, nullptr, &bytes);
  return bytes;
}

Scratch::Scratch(Stream& stream)
    : stream_(stream), allocator_(ggml_gallocr_new(stream.device().buffer_type()), ggml_gallocr_free) {}

void Scratch::reserve(std::uint64_t bytes) {
  // ggml reserves only for a graph, so this one has a tensor for each buffer.
  const std::uint64_t most = ggml_backend_buft_get_max_size(stream_.device().buffer_type());
  Context context;
  std::vector<ggml_tensor*> views;
  for (std::uint64_t left = bytes; left > 0; left -= std::min(left, most)) {
    ggml_tensor* filler = ggml_new_tensor_1d(context, GGML_TYPE_I8, static_cast<std::int64_t>(std::min(left, most)));
    ggml_set_output(filler);
    views.push_back(ggml_view_1d(context, filler, 1, 0));
  }
  ggml_cgraph* graph = context.new_graph();
  for (ggml_tensor* view : views) ggml_build_forward_expand(graph, view);
  place(graph);
}

void Scratch::place(ggml_cgraph* graph) {
  if (ggml_graph_n_nodes(graph) == 0) return;
  // Without the first call, ggml would take any graph with as many nodes as the last for the same one.
  if (!ggml_gallocr_reserve(allocator_.get(), graph) || !ggml_gallocr_alloc_graph(allocator_.get(), graph)) {
    ++generation_;
    chunks_.clear();
    stream_.fail_for_memory(
        fmt::format("it refused {} for a step's scratch", format_size(scratch_bytes_of(stream_.device(), graph))));
  }

  // ggml does not say whether it has replaced its buffers. If so, this graph lies in all of the new ones.
  std::set<Chunk> used;
  const auto note = [&](const ggml_tensor* tensor) {
    ggml_backend_buffer_t buffer = tensor == nullptr ? nullptr : tensor->buffer;
    if (buffer == nullptr || ggml_backend_buffer_get_usage(buffer) != GGML_BACKEND_BUFFER_USAGE_COMPUTE) return;
    used.emplace(buffer, ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
  };
  for (int index = 0; index < ggml_graph_n_nodes(graph); ++index) {
    const ggml_tensor* node = ggml_graph_node(graph, index);
    note(node);
    for (const ggml_tensor* source : node->src) note(source);
  }
  const std::size_t bytes = ggml_gallocr_get_buffer_size(allocator_.get(), 0);
  if (bytes == bytes_ && std::ranges::includes(chunks_, used)) return;
  if (bytes > bytes_ && !chunks_.empty()) {
    write_log(LogLevel::Warning, "a step on {} took {} of scratch, more than the {} that it had",
              stream_.device().label(), format_size(bytes), format_size(bytes_));
  }
  ++generation_;
  chunks_ = std::move(used);
  bytes_ = bytes;
}

}  // namespace tickwise::ggml
