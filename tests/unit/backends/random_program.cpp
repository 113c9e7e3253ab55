#include "backends/random_program.h"

#include <cmath>
#include <cstring>
#include <stdexcept>

#include "base/float16.h"
#include "formats/blocks.h"
#include "formats/quantize.h"

namespace tickwise::test {
namespace {

// Sets a random block's F16 factors so that its values have about this deviation.
void set_factors(TensorType type, std::byte* block, float deviation) {
  const auto put = [block](std::size_t offset, float value) {
    const std::uint16_t half = to_f16(value);
    std::memcpy(block + offset, &half, sizeof half);
  };
  if (type == TensorType::Q6_K) return put(offsetof(BlockQ6_K, d), deviation / 1400);
  if (type == TensorType::Q4_K || type == TensorType::Q5_K) {
    const float middle_code = type == TensorType::Q4_K ? 7.5F : 15.5F;
    put(offsetof(BlockQ4_K, d), deviation / 35 / middle_code);
    return put(offsetof(BlockQ4_K, dmin), deviation / 35);
  }
  put(0, deviation / (type == TensorType::Q8_0 ? 74.0F : type == TensorType::Q5_0 ? 9.0F : 4.6F));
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

Matrix RandomWeights::matrix(TensorType type, int rows, int columns) {
  std::vector<std::byte>& bytes = bytes_.emplace_back(rows * row_bytes(type, columns));
  const float deviation = 1 / std::sqrt(static_cast<float>(columns));
  if (is_quantized(type)) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
    for (std::size_t at = 0; at < bytes.size(); at += type_info(type).block_bytes) {
      set_factors(type, &bytes[at], deviation * values(1, 1, 0.2F)[0]);
    }
  } else {
    quantize_row(type, values(rows * columns, 0, deviation), bytes.data());
  }
  return Matrix(Tensor{.name = "random", .type = type, .shape = {rows, columns}, .bytes = bytes});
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
