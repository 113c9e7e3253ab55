#include "backends/cpu/products.h"

#include <algorithm>

#include "backends/cpu/norm_task.h"

namespace tickwise::cpu {
namespace {

// A task's encoded input stays in the second-level cache while the weights stream past it.
constexpr std::size_t kInputBytesPerTask = 384 << 10;
// Small enough that no thread waits long for another's last task, large enough to stream.
constexpr int kTasksPerThread = 32;
constexpr std::size_t kLeastTaskBytes = 32 << 10;
// Fetching a strip from memory takes about as long as multiplying it by this many tokens.
constexpr int kTokensPerFetch = 4;

// Of one strip and one chunk of a group's tokens.
std::int64_t strip_cost(const ProductGroup& group, int chunks) {
  return kTokensPerFetch + group.tokens / chunks;
}

// Whether one encoding of the input serves them all. It does unless GPTQ gave their columns different orders.
bool share_column_order(std::span<const Product> products) {
  const std::vector<int>* order = products.front().matrix->column_order();
  return std::ranges::all_of(products, [order](const Product& product) {
    return product.matrix->column_order() == order && (product.up == nullptr || product.up->column_order() == order);
  });
}

}  // namespace

Product product_of(const Weights& weights, const Linear& linear, Rows output, Combine combine) {
  return {.matrix = &weights[linear.weight], .output = output, .combine = combine, .bias = data_or_null(linear.bias)};
}

void gate_with(Product& gate, const Weights& weights, const Linear& up) {
  gate.combine = Combine::Gate;
  gate.up = &weights[up.weight];
  gate.up_bias = data_or_null(up.bias);
}

std::vector<Product> one_by_one(const Product& product) {
  if (product.up == nullptr) return {product};
  Product gate = product;
  gate.up = nullptr;
  return {{.matrix = product.up, .output = product.output, .bias = product.up_bias}, gate};
}

Products::Products(const Program& program, int max_tokens, const Kernels& kernels, ThreadPool& pool)
    : kernels_(kernels), pool_(pool), encoded_(program, max_tokens, kernels, pool.size()) {}

void Products::run(Rows input, int tokens, const Norm* norm, std::span<const Product> products) {
  if (!share_column_order(products)) {
    for (const Product& product : products) {
      for (const Product& single : one_by_one(product)) run(input, tokens, norm, {&single, 1});
    }
    return;
  }
  const EncodedRows::Shape shape = input_shape(products);
  pool_.parallel_for(tokens, [&](int token, int thread) { encoded_.encode(shape, input[token], norm, token, thread); });
  const ProductGroup all = {.tokens = tokens, .products = products};
  multiply({&all, 1});
}

EncodedRows::Shape Products::input_shape(std::span<const Product> products) const {
  const PackedMatrix& first = *products.front().matrix;
  EncodedRows::Shape shape = {.columns = first.columns(), .column_order = first.column_order()};
  for (const Product& product : products) {
    shape.forms.set(static_cast<int>(form_of(*product.matrix)));
    if (product.up != nullptr) shape.forms.set(static_cast<int>(form_of(*product.up)));
  }
  return shape;
}

// Threads split outputs, never a sum.
void Products::multiply(std::span<const ProductGroup> groups) {
  split(groups);
  tasks_.clear();
  // A thread's share of the list is contiguous, so this order gives it the strips that lie on its own NUMA node.
  for (int part = 0; part < pool_.placement().nodes(); ++part) {
    for (std::size_t group = 0; group < groups.size(); ++group) add_tasks(groups[group], splits_[group], part);
  }
  pool_.parallel_for(static_cast<int>(tasks_.size()), [&](int index, int /*thread*/) {
    const Task& task = tasks_[index];
    const Product& product = *task.product;
    if (product.up != nullptr) multiply(task, *product.up, product.up_bias, Combine::Replace);
    multiply(task, *product.matrix, product.bias, product.combine);
  });
}

// Tasks cost about the same, so a group with many tokens gets more of them.
void Products::split(std::span<const ProductGroup> groups) {
  splits_.clear();
  std::int64_t all_cost = 0;
  for (const ProductGroup& group : groups) {
    const PackedMatrix& first = *group.products.front().matrix;
    const std::size_t tile_bytes = kTileTokens * EncodedRows::row_bytes(form_of(first), first.columns());
    const int tiles = divide_up(group.tokens, kTileTokens);
    // At least four tiles share each pass over the weights, or fetching those would take longer than using them.
    const int chunks = divide_up(tiles, std::max(4, static_cast<int>(kInputBytesPerTask / tile_bytes)));
    splits_.push_back({chunks, static_cast<int>(divide_up(kLeastTaskBytes, first.strip_bytes() * tiles))});
    for (const Product& product : group.products)
      all_cost += strip_cost(group, chunks) * chunks * product.matrix->strips();
  }
  const std::int64_t task_cost = all_cost / (kTasksPerThread * pool_.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    auto& [chunks, strips] = splits_[group];
    strips = std::max(strips, static_cast<int>(task_cost / strip_cost(groups[group], chunks)));
  }
}

void Products::add_tasks(const ProductGroup& group, Split split, int part) {
  const int tiles = divide_up(group.tokens, kTileTokens);
  for (int chunk = 0; chunk < split.chunks; ++chunk) {
    const int begin = tiles * chunk / split.chunks * kTileTokens;
    const int end = std::min(group.tokens, tiles * (chunk + 1) / split.chunks * kTileTokens);
    for (const Product& product : group.products) {
      const int end_strip = product.matrix->first_strip(part + 1);
      for (int strip = product.matrix->first_strip(part); strip < end_strip; strip += split.strips_per_task) {
        const int strips = std::min(split.strips_per_task, end_strip - strip);
        tasks_.push_back({&product, strip, strips, group.first_row + begin, begin, end - begin});
      }
    }
  }
}

void Products::multiply(const Task& task, const PackedMatrix& matrix, const float* bias, Combine combine) const {
  const Product& product = *task.product;
  const int first_output = task.first_strip * kStripRows;
  kernels_.multiply[static_cast<int>(matrix.type())]({
      .weights = matrix.strip(task.first_strip),
      .rows = std::min(task.strips * kStripRows, matrix.rows() - first_output),
      .blocks = matrix.blocks(),
      .group_blocks = matrix.group_blocks(),
      .input = encoded_.at(form_of(matrix), matrix.columns(), task.first_row),
      .tokens = task.tokens,
      .bias = bias != nullptr ? bias + first_output : nullptr,
      .combine = combine,
      .activation = product.activation,
      .softcap = product.softcap,
      .output = product.output[task.first_token] + first_output,
      .output_stride = product.output.stride,
  });
}

}  // namespace tickwise::cpu
