#include "backends/ggml/pools.h"

#include <algorithm>
#include <bit>
#include <climits>

#include "base/error.h"

namespace tickwise::ggml {
namespace {

// Kernels exist for the powers of two from one to the other. CUDA claims any size, and aborts on the rest.
constexpr int kSmallestRecurrentHead = 16;
constexpr int kLargestRecurrentHead = 128;
constexpr int kMostExtraRows = 2;
// For a tensor's alignment, and for what CUDA adds to a quantised one.
constexpr std::size_t kMostPaddingBytes = 1024;

// Positions `first` to `end` of a ring of `size` rows.
void add_ring_runs(std::vector<RowRun>& runs, ggml_tensor* tensor, StateSlot slot, int size, int first, int end) {
  for (first = std::max(first, 0); first < end; first += runs.back().count)
    runs.push_back({tensor, slot * size + first % size, std::min(end - first, size - first % size)});
}

// As ggml takes many transfers in one call.
struct RunList {
  explicit RunList(std::span<const RowRun> runs) {
    std::size_t at = 0;
    for (const RowRun& run : runs) {
      tensors.push_back(run.tensor);
      offsets.push_back(run.first * run.tensor->nb[1]);
      sizes.push_back(run.bytes());
      host_offsets.push_back(at);
      at += run.bytes();
    }
  }

  std::vector<ggml_tensor*> tensors;
  std::vector<std::size_t> offsets;
  std::vector<std::size_t> sizes;
  std::vector<std::size_t> host_offsets;
};

std::vector<ggml_tensor*> views_of(Context& context, std::span<const RowRun> runs) {
  std::vector<ggml_tensor*> views;
  for (const auto& [tensor, first, count] : runs) {
    views.push_back(ggml_view_2d(context, tensor, tensor->ne[0], count, tensor->nb[1], first * tensor->nb[1]));
    ggml_backend_view_init(views.back());
  }
  return views;
}

}  // namespace

Pools::Pools(const Device& device, const Program& program, const BackendOptions& options)
    : device_(device), program_(program), store_(device), slots_(options.state_slots) {
  for (int state = 0; state < std::ssize(program.states); ++state) add_kv(state, options);
  for (const Op& op : program.ops) {
    if (const auto* delta = std::get_if<GatedDelta>(&op)) history_ = std::max(history_, delta->taps - 1);
  }
  kept_inputs_ = std::max(1, history_ + options.max_tentative);
  for (const Op& op : program.ops) {
    if (const auto* delta = std::get_if<GatedDelta>(&op)) add_recurrent(*delta);
  }
}

void Pools::add_kv(int state, const BackendOptions& options) {
  const KvState& shape = program_.states[state];
  HeadUse use{options.kv_type == KvType::F16 ? GGML_TYPE_F16 : GGML_TYPE_Q8_0, shape.head_size, shape.kv_heads,
              shape.kv_heads};
  for (const Op& op : program_.ops) {
    const auto* attention = std::get_if<Attention>(&op);
    if (attention == nullptr || attention->state != state) continue;
    use.query_heads = program_.slot_widths[attention->query] / shape.head_size;
    use.has_softcap |= attention->softcap != 0;
  }
  KvPool pool{.format = choose_head_format(device_, use), .ring_positions = ring_pages(shape, options) * kPageTokens};
  const std::int64_t rows =
      pool.ring_positions > 0 ? std::int64_t{slots_} * pool.ring_positions : std::int64_t{options.pages} * kPageTokens;
  pool.keys = store_.add(use.type, shape.kv_heads * pool.format.size, rows + 1);
  pool.values = store_.add(use.type, shape.kv_heads * pool.format.size, rows + 1);
  kv_.push_back(pool);
}

void Pools::add_recurrent(const GatedDelta& op) {
  const int size =
      static_cast<int>(std::bit_ceil<unsigned>(std::max({op.key_size, op.value_size, kSmallestRecurrentHead})));
  if (size > kLargestRecurrentHead) {
    fail(Status::Unimplemented, "{} runs recurrent heads of at most {} values, not {}", device_.label(),
         kLargestRecurrentHead, std::max(op.key_size, op.value_size));
  }
  recurrent_[&op] = {size, store_.add(GGML_TYPE_F32, op.value_heads * size * size, zero_matrices_row() + 1),
                     store_.add(GGML_TYPE_F32, op.channels() + 2 * op.value_heads, spare_input_row() + 1)};
}

void Pools::allocate(Stream& stream) {
  store_.allocate(stream, GGML_BACKEND_BUFFER_USAGE_ANY, "the cache");
  const auto clear = [](ggml_tensor* tensor, int row) {
    ggml_backend_tensor_memset(tensor, 0, row * tensor->nb[1], tensor->nb[1]);
  };
  for (const auto& [op, pool] : recurrent_) {
    clear(pool.matrices, zero_matrices_row());
    clear(pool.inputs, zero_input_row());
  }
}

std::vector<RowRun> Pools::page_runs(PageId page) const {
  std::vector<RowRun> runs;
  for (const KvPool& pool : kv_) {
    if (pool.ring_positions > 0) continue;
    for (ggml_tensor* tensor : {pool.keys, pool.values}) runs.push_back({tensor, page * kPageTokens, kPageTokens});
  }
  return runs;
}

std::vector<RowRun> Pools::state_runs(StateSlot slot, int position) const {
  std::vector<RowRun> runs;
  for (const auto& [op, pool] : recurrent_) {
    runs.push_back({pool.matrices, slot, 1});
    add_ring_runs(runs, pool.inputs, slot, kept_inputs_, position - history_, position);
  }
  for (std::size_t state = 0; state < kv_.size(); ++state) {
    const KvPool& pool = kv_[state];
    if (pool.ring_positions == 0) continue;
    for (ggml_tensor* tensor : {pool.keys, pool.values})
      add_ring_runs(runs, tensor, slot, pool.ring_positions, position - program_.states[state].window, position);
  }
  return runs;
}

std::vector<RowRun> Pools::slot_runs() const {
  std::vector<RowRun> runs;
  for (const auto& [op, pool] : recurrent_)
    runs.insert(runs.end(), {{pool.matrices, 0, 1}, {pool.inputs, 0, kept_inputs_}});
  for (const KvPool& pool : kv_) {
    if (pool.ring_positions == 0) continue;
    runs.insert(runs.end(), {{pool.keys, 0, pool.ring_positions}, {pool.values, 0, pool.ring_positions}});
  }
  return runs;
}

std::size_t Pools::page_bytes() const {
  return bytes_of(page_runs(0));
}

std::size_t Pools::slot_bytes() const {
  return bytes_of(slot_runs());
}

std::size_t Pools::extra_bytes() const {
  std::size_t total = 0;
  for (const std::vector<RowRun>& shares : {page_runs(0), slot_runs()}) {
    for (const RowRun& share : shares) total += kMostExtraRows * share.tensor->nb[1] + kMostPaddingBytes;
  }
  return total;
}

std::vector<std::size_t> Pools::state_page_bytes() const {
  std::vector<std::size_t> bytes;
  bytes.reserve(kv_.size());
  for (const KvPool& pool : kv_) bytes.push_back(2 * kPageTokens * pool.keys->nb[1]);
  return bytes;
}

int Pools::most_that_fit(std::span<const RowRun> shares) const {
  int most = INT_MAX;
  for (const RowRun& share : shares) {
    // Rows are named by 32-bit indices.
    const auto rows =
        static_cast<int>(std::min<std::uint64_t>(device_.info.largest_buffer / share.tensor->nb[1], INT_MAX));
    most = std::min(most, std::max(0, rows - kMostExtraRows) / share.count);
  }
  return most;
}

int Pools::most_pages() const {
  return most_that_fit(page_runs(0));
}

int Pools::most_slots() const {
  return most_that_fit(slot_runs());
}

std::size_t bytes_of(std::span<const RowRun> runs) {
  std::size_t total = 0;
  for (const RowRun& run : runs) total += run.bytes();
  return total;
}

void read_runs(std::span<const RowRun> runs, std::span<std::byte> bytes) {
  if (runs.empty()) return;
  const RunList list(runs);
  ggml_backend_tensor_get_n(list.tensors.data(), bytes.data(), list.offsets.data(), list.sizes.data(),
                            list.host_offsets.data(), runs.size());
}

void write_runs(std::span<const RowRun> runs, std::span<const std::byte> bytes) {
  if (runs.empty()) return;
  const RunList list(runs);
  ggml_backend_tensor_set_n(list.tensors.data(), bytes.data(), list.offsets.data(), list.sizes.data(),
                            list.host_offsets.data(), runs.size());
}

void copy_runs(std::span<const RowRun> from, std::span<const RowRun> to) {
  if (from.empty()) return;
  Context context;
  ggml_backend_tensor_copy_n(views_of(context, from).data(), views_of(context, to).data(), from.size());
}

}  // namespace tickwise::ggml
