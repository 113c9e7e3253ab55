#include "backends/ggml/head_format.h"

#include <bit>

#include "backends/ggml/tensors.h"
#include "base/error.h"

namespace tickwise::ggml {
namespace {

constexpr int kLargestHead = 512;
constexpr int kHeadStep = 16;  // A padded size is a multiple of it.

bool has_kernel(const Device& device, const HeadUse& use, int size, bool by_rows) {
  Context context;
  const int span = shortest_span(device);
  ggml_tensor* queries = ggml_new_tensor_3d(context, GGML_TYPE_F32, size, 1, use.query_heads);
  ggml_tensor* keys = ggml_new_tensor_3d(context, use.type, size, span, use.kv_heads);
  ggml_tensor* mask = ggml_new_tensor_1d(context, GGML_TYPE_F16, span);
  if (!by_rows) return device.supports(ggml_flash_attn_ext(context, queries, keys, keys, mask, 1, 0, use.has_softcap));
  ggml_tensor* rows = ggml_new_tensor_1d(context, GGML_TYPE_I32, span);
  const ggml_tensor* node = ggml_flash_attn_ext_rows(context, queries, keys, keys, mask, rows, 1, 0, use.has_softcap);
  // CUDA asks for more room where it would first turn the whole pool into F16, in each layer of each step.
  return device.supports(node) && ggml_backend_buft_get_alloc_size(device.buffer_type(), node) == ggml_nbytes(node);
}

}  // namespace

HeadFormat choose_head_format(const Device& device, const HeadUse& use) {
  for (int size = use.size; size <= kLargestHead; size += kHeadStep - size % kHeadStep) {
    // Rows are gathered as 32-bit words.
    if (size % ggml_blck_size(use.type) != 0 || ggml_row_size(use.type, size * use.kv_heads) % 4 != 0) continue;
    // CUDA claims the other sizes too, but compiles no kernel with a soft cap for them.
    if (device.is_cuda() && use.has_softcap && (size < 128 || !std::has_single_bit<unsigned>(size))) continue;
    if (has_kernel(device, use, size, false)) return {size, has_kernel(device, use, size, true)};
  }
  fail(Status::Unimplemented, "{} has no attention kernel for {} query heads on {} {} heads of size {}", device.label(),
       use.query_heads, use.kv_heads, ggml_type_name(use.type), use.size);
}

int shortest_span(const Device& device) {
  // CUDA's fast kernels take multiples of 256, and skip a masked tail. Vulkan's take multiples of 64.
  return device.is_cuda() ? 512 : 128;
}

}  // namespace tickwise::ggml
