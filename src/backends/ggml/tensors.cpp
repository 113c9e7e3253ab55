#include "backends/ggml/tensors.h"

namespace tickwise::ggml {
namespace {

constexpr std::size_t kBlockTensors = 128;
// An expression may take its context first, and then make the tensors of its arguments.
constexpr std::size_t kSpareTensors = 16;

}  // namespace

ggml_context* Context::open(std::size_t bytes) {
  return blocks_.emplace_back(ggml_init({.mem_size = bytes, .mem_buffer = nullptr, .no_alloc = true}), ggml_free).get();
}

Context::operator ggml_context*() {
  ggml_context* last = blocks_.empty() ? nullptr : blocks_.back().get();
  if (last != nullptr && ggml_used_mem(last) + kSpareTensors * ggml_tensor_overhead() <= ggml_get_mem_size(last)) {
    return last;
  }
  return open(kBlockTensors * ggml_tensor_overhead());
}

ggml_cgraph* Context::new_graph() {
  const std::size_t size = 2 * kBlockTensors * (blocks_.size() + 1);
  return ggml_new_graph_custom(open(ggml_graph_overhead_custom(size, false)), size, false);
}

std::size_t Context::bytes() const {
  std::size_t total = 0;
  for (const auto& block : blocks_) total += ggml_get_mem_size(block.get());
  return total;
}

ggml_tensor* reinterpreted(Context& context, ggml_tensor* rows, ggml_type type) {
  ggml_tensor* view = ggml_reshape_2d(context, rows, rows->ne[0], ggml_nrows(rows));
  view->type = type;
  view->nb[0] = ggml_type_size(type);
  view->ne[0] = view->nb[1] / view->nb[0] * ggml_blck_size(type);
  return view;
}

ggml_tensor* joined(Context& context, std::span<ggml_tensor* const> parts, int dimension) {
  if (parts.size() == 1) return parts.front();
  // By halves, so that no part is copied once for each of the others.
  ggml_tensor* first = joined(context, parts.first(parts.size() / 2), dimension);
  ggml_tensor* second = joined(context, parts.subspan(parts.size() / 2), dimension);
  return ggml_concat(context, first, second, dimension);
}

ggml_tensor* with_row_length(Context& context, ggml_tensor* rows, int length) {
  if (length == rows->ne[0]) return rows;
  if (length > rows->ne[0]) return ggml_pad(context, rows, length - rows->ne[0], 0, 0, 0);
  return ggml_cont(context, ggml_view_4d(context, rows, length, rows->ne[1], rows->ne[2], rows->ne[3], rows->nb[1],
                                         rows->nb[2], rows->nb[3], 0));
}

}  // namespace tickwise::ggml
