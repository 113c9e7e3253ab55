#include "backends/cpu/products.h"

#include <algorithm>

namespace tickwise::cpu {
namespace {

struct FormInfo {
  int columns;
  std::size_t bytes;
};

template <InputForm... Forms>
constexpr std::array<FormInfo, kInputFormCount> describe() {
  return {FormInfo{InputBlock<Forms>::kColumns, sizeof(InputBlock<Forms>)}...};
}

constexpr auto kForms = describe<InputForm::F32, InputForm::BF16, InputForm::Int8x32, InputForm::Int8x256>();

// A task's encoded input stays in the second-level cache while the weights stream past it.
constexpr std::size_t kInputBytesPerTask = 384 << 10;
// Small enough that no thread waits long for another's last task, large enough to stream.
constexpr int kTasksPerThread = 32;
constexpr std::size_t kLeastTaskBytes = 32 << 10;

std::size_t token_bytes(InputForm form, int columns) {
  const FormInfo& info = kForms[static_cast<int>(form)];
  return divide_up(columns, info.columns) * info.bytes;
}

// Where a token's first block lies.
std::size_t token_offset(InputForm form, int columns, int token) {
  return token / kTileTokens * kTileTokens * token_bytes(form, columns) +
         token % kTileTokens * kForms[static_cast<int>(form)].bytes;
}

std::array<std::size_t, kInputFormCount> encoded_bytes(const Program& program, int max_tokens, bool has_bf16_dot) {
  std::array<std::size_t, kInputFormCount> bytes{};
  for (const Matrix* matrix : distinct_matrices(program)) {
    const InputForm form = input_form(matrix->type, has_bf16_dot);
    std::size_t& most = bytes[static_cast<int>(form)];
    most = std::max(most, round_up(max_tokens, kTileTokens) * token_bytes(form, matrix->columns()));
  }
  return bytes;
}

std::size_t widest_row(const Program& program) {
  int columns = 0;
  for (const Matrix* matrix : distinct_matrices(program)) columns = std::max(columns, matrix->columns());
  return round_up(columns, InputBlock<InputForm::F32>::kColumns);
}

}  // namespace

std::size_t Products::scratch_bytes(const Program& program, int max_tokens, int threads) {
  std::size_t most = 0;
  for (const bool has_bf16_dot : {false, true}) {
    std::size_t sum = 0;
    for (const std::size_t bytes : encoded_bytes(program, max_tokens, has_bf16_dot)) sum += bytes;
    most = std::max(most, sum);
  }
  return most + threads * widest_row(program) * sizeof(float);
}

Products::Products(const Program& program, int max_tokens, const Kernels& kernels, ThreadPool& pool)
    : kernels_(kernels),
      pool_(pool),
      row_floats_(widest_row(program)),
      staged_rows_(pool.size() * row_floats_ * sizeof(float)) {
  const auto bytes = encoded_bytes(program, max_tokens, kernels.has_bf16_dot);
  for (int form = 0; form < kInputFormCount; ++form) encoded_[form] = Buffer(bytes[form]);
}

void Products::run(Rows input, int tokens, const RmsNorm* norm, std::span<const Product> products) {
  encode(input, tokens, norm, products);
  plan(tokens, products);
  pool_.parallel_for(static_cast<int>(tasks_.size()), [&](int index, int /*thread*/) {
    const Task& task = tasks_[index];
    const Product& product = *task.product;
    if (product.gate != nullptr) multiply(task, *product.gate, Combine::Replace);
    multiply(task, *product.matrix, product.gate != nullptr ? Combine::Gate : product.combine);
  });
}

void Products::encode(Rows input, int tokens, const RmsNorm* norm, std::span<const Product> products) {
  std::array<bool, kInputFormCount> needed{};
  for (const Product& product : products) {
    needed[static_cast<int>(form_of(*product.matrix))] = true;
    if (product.gate != nullptr) needed[static_cast<int>(form_of(*product.gate))] = true;
  }
  const int columns = products.front().matrix->columns();
  const std::size_t padded = round_up(columns, InputBlock<InputForm::F32>::kColumns);
  pool_.parallel_for(tokens, [&](int token, int thread) {
    const float* values = input[token];
    if (norm != nullptr || padded != static_cast<std::size_t>(columns)) {
      float* staged = staged_rows_.as<float>() + thread * row_floats_;
      if (norm != nullptr) {
        kernels_.rms_norm(values, norm->weight.data(), columns, norm->epsilon, staged);
      } else {
        std::copy_n(values, columns, staged);
      }
      std::fill(staged + columns, staged + padded, 0.0F);
      values = staged;
    }
    for (int form = 0; form < kInputFormCount; ++form) {
      if (!needed[form]) continue;
      kernels_.encode[form](values, divide_up(columns, kForms[form].columns),
                            encoded_[form].data() + token_offset(static_cast<InputForm>(form), columns, token));
    }
  });
}

// Threads split outputs, never a sum.
void Products::plan(int tokens, std::span<const Product> products) {
  const PackedMatrix& first = *products.front().matrix;
  const std::size_t tile_bytes = kTileTokens * token_bytes(form_of(first), first.columns());
  const int tiles = divide_up(tokens, kTileTokens);
  // At least four tiles share each pass over the weights, or fetching those would take longer than using them.
  const int chunks = divide_up(tiles, std::max(4, static_cast<int>(kInputBytesPerTask / tile_bytes)));
  int all_strips = 0;
  for (const Product& product : products) all_strips += product.matrix->strips();
  const int per_task = std::max(all_strips * chunks / (kTasksPerThread * pool_.size()),
                                static_cast<int>(divide_up(kLeastTaskBytes, first.strip_bytes() * tiles)));
  tasks_.clear();
  // A thread's share of the list is contiguous, so this order gives it the strips that lie on its own NUMA node.
  for (int part = 0; part < pool_.placement().nodes(); ++part) {
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const int begin = tiles * chunk / chunks * kTileTokens;
      const int end = std::min(tokens, tiles * (chunk + 1) / chunks * kTileTokens);
      for (const Product& product : products) {
        const int end_strip = product.matrix->first_strip(part + 1);
        for (int strip = product.matrix->first_strip(part); strip < end_strip; strip += per_task) {
          tasks_.push_back({&product, strip, std::min(per_task, end_strip - strip), begin, end - begin});
        }
      }
    }
  }
}

void Products::multiply(const Task& task, const PackedMatrix& matrix, Combine combine) const {
  const Product& product = *task.product;
  const InputForm form = form_of(matrix);
  const int first_row = task.first_strip * kStripRows;
  kernels_.multiply[static_cast<int>(matrix.type())]({
      .weights = matrix.strip(task.first_strip),
      .rows = std::min(task.strips * kStripRows, matrix.rows() - first_row),
      .blocks = matrix.blocks(),
      .input = encoded_[static_cast<int>(form)].data() + token_offset(form, matrix.columns(), task.first_token),
      .tokens = task.tokens,
      .bias = product.bias != nullptr ? product.bias + first_row : nullptr,
      .combine = combine,
      .output = product.output[task.first_token] + first_row,
      .output_stride = product.output.stride,
  });
}

}  // namespace tickwise::cpu
