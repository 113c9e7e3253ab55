#include "backends/ggml/graph.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/error.h"
#include "base/units.h"

namespace tickwise::ggml {
namespace {

// Of a map's node and two functions.
constexpr std::size_t kBytesPerInput = 256;

// fill(row, bytes) writes each row from `first` on.
template <class FillRow>
void upload_rows(ggml_tensor* tensor, int first, std::vector<std::byte>& staging, const FillRow& fill) {
  const std::size_t stride = tensor->nb[1];
  const int at_once = static_cast<int>(std::max<std::size_t>(1, kInputStagingBytes / stride));
  for (; first < tensor->ne[1]; first += at_once) {
    const int count = std::min(at_once, static_cast<int>(tensor->ne[1]) - first);
    if (staging.size() < count * stride) staging = std::vector<std::byte>(count * stride);
    for (int row = 0; row < count; ++row) fill(first + row, &staging[row * stride]);
    ggml_backend_tensor_set(tensor, staging.data(), first * stride, count * stride);
  }
}

}  // namespace

ggml_tensor* Graph::new_input(ggml_type type, int columns, int rows) {
  ggml_tensor* tensor = ggml_new_tensor_2d(context, type, columns, rows);
  ggml_set_input(tensor);
  return tensor;
}

ggml_tensor* Graph::import_slot(Slot slot, int width, int padded_rows, bool only_logit_rows) {
  return imports_.emplace_back(Crossing{slot, new_input(GGML_TYPE_F32, width, padded_rows), only_logit_rows}).tensor;
}

void Graph::keep(ggml_tensor* rows) {
  ggml_set_output(rows);
  if (rows->view_src != nullptr) ggml_set_output(rows->view_src);
  // An import that is only passed on would be no node, and get no memory.
  add_step(rows->op == GGML_OP_NONE ? ggml_reshape(context, rows, rows) : rows);
}

void Graph::export_slot(Slot slot, ggml_tensor* rows, bool only_logit_rows) {
  keep(rows);
  exports_.push_back({slot, rows, only_logit_rows});
}

void Graph::set_result(ggml_tensor* rows) {
  keep(rows);
  result_ = rows;
}

void Graph::finish(const Device& device) {
  static std::atomic<std::uint64_t> finished = 0;
  serial_ = ++finished;
  nodes_ = context.new_graph();
  for (ggml_tensor* step : steps_) ggml_build_forward_expand(nodes_, step);
  for (int index = 0; index < ggml_graph_n_nodes(nodes_); ++index) {
    const ggml_tensor* node = ggml_graph_node(nodes_, index);
    if (device.supports(node)) continue;
    const ggml_tensor* source = node->src[0];
    fail(Status::Unimplemented, "{} cannot run ggml's {} on {} [{}, {}, {}, {}] with a result of {}", device.label(),
         ggml_op_desc(node), ggml_type_name(source->type), source->ne[0], source->ne[1], source->ne[2], source->ne[3],
         format_size(ggml_nbytes(node)));
  }
}

std::size_t Graph::host_bytes() const {
  return context.bytes() + inputs_.size() * kBytesPerInput + steps_.capacity() * sizeof(void*);
}

StretchResult Graph::run(Stream& stream, const BatchLayout& batch, HostSlots slots, float* result,
                         std::vector<std::byte>& staging) const {
  // An input has no memory if it leads only to logit rows, and the batch has none.
  for (const auto& entry : inputs_) {
    const Input& input = entry.second;
    if (input.tensor->data == nullptr) continue;
    upload_rows(input.tensor, 0, staging, [&](int row, std::byte* bytes) { input.fill(batch, row, bytes); });
  }
  for (const Crossing& crossing : imports_) {
    if (crossing.tensor->data == nullptr) continue;
    const int rows = batch.rows(crossing.only_logit_rows).count;
    const std::size_t stride = crossing.tensor->nb[1];
    const float* values = slots[crossing.slot];
    ggml_backend_tensor_set(crossing.tensor, values, 0, rows * stride);
    // Padding repeats the first row, because a norm may turn zeros into NaN.
    upload_rows(crossing.tensor, rows, staging,
                [&](int /*row*/, std::byte* bytes) { std::memcpy(bytes, values, stride); });
  }

  StretchResult done{.sync_seconds = stream.compute(nodes_, serial_)};
  for (const auto& [slot, tensor, only_logit_rows] : exports_)
    ggml_backend_tensor_get(tensor, slots[slot], 0, batch.rows(only_logit_rows).count * tensor->nb[1]);
  if (result_ != nullptr) {
    done.output = {result, static_cast<std::size_t>(batch.logit_rows.count * result_->ne[0])};
    ggml_backend_tensor_get(result_, result, 0, done.output.size_bytes());
  }
  return done;
}

}  // namespace tickwise::ggml
