#include "backends/random_program.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

#include "base/float16.h"
#include "base/memory.h"
#include "formats/blocks.h"
#include "formats/int4_matrix.h"
#include "formats/quantize.h"

namespace tickwise::test {
namespace {

// Sets a random block's factors so that its values have about this deviation, and no great mean.
void set_factors(TensorType type, std::byte* block, float deviation) {
  const auto put = [block, deviation](std::size_t offset, float divisor) {
    const std::uint16_t half = to_f16(deviation / divisor);
    std::memcpy(block + offset, &half, sizeof half);
  };
  // `second` is dmin or m, which follows d.
  const auto put_both = [&](std::size_t offset, float second, float middle_code) {
    put(offset, std::abs(second) * middle_code);
    put(offset + 2, second);
  };
  using enum TensorType;
  // clang-format off
  switch (type) {
    case Q8_0: return put(0, 74);
    case Q4_0: return put(0, 4.6F);
    case Q5_0: return put(0, 9);
    case IQ4_NL: return put(0, 68);
    case IQ4_XS: return put(0, 1250);
    case Q3_K: return put(offsetof(BlockQ3_K, d), 43);
    case Q6_K: return put(offsetof(BlockQ6_K, d), 1400);
    case Q2_K: return put_both(offsetof(BlockQ2_K, d), 9, 1.5F);
    case Q4_K: return put_both(0, 35, 7.5F);
    case Q5_K: return put_both(0, 35, 15.5F);
    case Q4_1: return put_both(0, -0.6F, 7.5F);
    case Q5_1: return put_both(0, -0.6F, 15.5F);
    case MXFP4: *block = static_cast<std::byte>(128 + std::lround(std::log2(std::abs(deviation) / 6))); return;
    default: throw std::logic_error("this type has no blocks of its own");
  }
  // clang-format on
}

}  // namespace

std::vector<Isa> tuned_isas() {
  std::vector<Isa> isas = available_isas();
  std::erase(isas, Isa::Scalar);
  if (isas.empty()) throw std::runtime_error("this processor runs none of the tuned kernels");
  return isas;
}

std::vector<float> RandomWeights::values(int count, float mean, float deviation) {
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<float> drawn(count);
  for (float& value : drawn) value = normal(random_);
  return drawn;
}

std::vector<Token> RandomWeights::tokens(int count, int vocabulary) {
  std::vector<Token> drawn(count);
  for (Token& token : drawn) token = static_cast<Token>(random_() % vocabulary);
  return drawn;
}

std::span<std::byte> RandomWeights::bytes(std::size_t count) {
  std::vector<std::byte>& drawn = bytes_.emplace_back(count);
  for (std::byte& byte : drawn) byte = static_cast<std::byte>(random_());
  return drawn;
}

Matrix RandomWeights::int4_matrix(int rows, int columns, int group_columns, TensorType scale_type) {
  const int stored_rows = round_up(rows, 8);
  const int groups = divide_up(columns, group_columns);
  const float scale = 1 / std::sqrt(static_cast<float>(columns)) / 6.5F;
  const std::span<std::byte> scales = bytes_.emplace_back(groups * row_bytes(scale_type, stored_rows));
  quantize_row(scale_type, values(groups * stored_rows, scale, scale / 5), scales.data());
  Int4Tensors tensors{{"random", IntegerType::I32, {columns / 8, stored_rows}, bytes(columns * stored_rows / 2)},
                      {"zeros", IntegerType::I32, {groups, stored_rows / 8}, bytes(groups * stored_rows / 2)},
                      {"scales", scale_type, {groups, stored_rows}, scales}};
  return Matrix(stored_as_int4(Int4Packing::Method::GptqV2, std::move(tensors), group_columns, nullptr)).slice(0, rows);
}

Matrix RandomWeights::of_blocks(TensorType type, int rows, int columns, std::span<std::byte> blocks) {
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  for (std::size_t at = 0; at < blocks.size(); at += type_info(type).block_bytes) {
    set_factors(type, &blocks[at], deviation * values(1, 1, 0.2F)[0]);
  }
  return Matrix(Tensor{.name = "random", .type = type, .shape = {rows, columns}, .bytes = blocks});
}

Matrix RandomWeights::matrix(TensorType type, int rows, int columns) {
  if (type == TensorType::INT4) return int4_matrix(rows, columns, 128, TensorType::F16);
  const std::size_t size = rows * row_bytes(type, columns);
  if (is_quantized(type)) return of_blocks(type, rows, columns, bytes(size));
  const std::span<std::byte> stored = bytes_.emplace_back(size);
  quantize_row(type, values(rows * columns, 0, 1 / std::sqrt(static_cast<float>(columns))), stored.data());
  return Matrix(Tensor{.name = "random", .type = type, .shape = {rows, columns}, .bytes = stored});
}

Matrix RandomWeights::extreme_matrix(TensorType type, int rows, int columns) {
  const std::span<std::byte> blocks = bytes_.emplace_back(rows * row_bytes(type, columns));
  std::byte run{};
  for (std::size_t at = 0; at < blocks.size(); ++at) {
    if (at % type_info(type).block_bytes % 16 == 0) run = random_() % 2 == 0 ? std::byte{0} : std::byte{0xFF};
    blocks[at] = run;
  }
  return of_blocks(type, rows, columns, blocks);
}

Program random_program(RandomWeights& weights, const Shape& shape) {
  enum : Slot { kResidual, kQuery, kKey, kValue, kAttended };
  const int query_width = shape.heads * shape.head_size;
  const int kv_width = shape.kv_heads * shape.head_size;
  const auto matrix = [&](int rows, int columns) { return weights.matrix(shape.type, rows, columns); };
  const auto norm = [&](int width) { return Norm{weights.values(width, 1, 0.2F), 1e-5F}; };
  const auto biased = [&](int rows, Slot slot) {
    return Project::Target{{matrix(rows, shape.width), weights.values(rows, 0, 0.2F)}, slot};
  };

  Program program;
  program.slot_widths = {shape.width, query_width, kv_width, kv_width, query_width};
  const Matrix table = matrix(shape.vocabulary, shape.width);
  program.ops.emplace_back(Embed{table, kResidual});
  for (int layer = 0; layer < 2; ++layer) {
    Rope rope{.pairing = layer == 0 ? Rope::Pairing::Halves : Rope::Pairing::Adjacent, .scale = 1.1F};
    for (int pair = 0; pair < shape.head_size / 2; ++pair)
      rope.frequencies.push_back(std::pow(1000.0F, -2.0F * pair / shape.head_size));
    program.ropes.push_back(rope);
    program.states.push_back({shape.kv_heads, shape.head_size, layer == 0 ? shape.window : 0});
    program.ops.emplace_back(Project{
        kResidual, norm(shape.width), {biased(query_width, kQuery), biased(kv_width, kKey), biased(kv_width, kValue)}});
    program.ops.emplace_back(RopeAndCache{kQuery, norm(shape.head_size), layer, layer,
                                          RopeAndCache::Write{kKey, kValue, norm(shape.head_size)}});
    if (layer == 1) program.ops.emplace_back(KeepLogitRows{{kResidual, kQuery}});
    program.ops.emplace_back(
        Attention{kQuery, kAttended, layer, 0.8F / std::sqrt(static_cast<float>(shape.head_size))});
    program.ops.emplace_back(Project{kAttended, std::nullopt, {{{matrix(shape.width, query_width)}, kResidual, true}}});
    program.ops.emplace_back(Mlp{.input = kResidual,
                                 .norm = norm(shape.width),
                                 .gate = {matrix(shape.hidden, shape.width)},
                                 .up = Linear{matrix(shape.hidden, shape.width)},
                                 .down = {matrix(shape.width, shape.hidden)},
                                 .output = kResidual,
                                 .accumulate = true});
  }
  program.ops.emplace_back(Logits{kResidual, norm(shape.width), {table}});
  return program;
}

}  // namespace tickwise::test
