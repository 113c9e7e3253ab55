#include "backends/mixture_program.h"

namespace tickwise::test {

Program mixture_program(RandomWeights& random, const Mixture& shape) {
  const auto floats = [&](int rows) { return random.matrix(TensorType::F32, rows, shape.width); };
  Experts op = {
      .norm = {random.values(shape.width, 1, 0.2F)}, .router = {floats(shape.experts)}, .active = shape.active};
  std::size_t turn = 0;
  const auto linear = [&](int rows, int columns) {
    return Linear{random.matrix(shape.types[turn++ % shape.types.size()], rows, columns)};
  };
  for (int id = 0; id < shape.experts; ++id) {
    op.experts.push_back(
        {linear(shape.hidden, shape.width), linear(shape.hidden, shape.width), linear(shape.width, shape.hidden)});
  }
  const Matrix table = floats(kExpertsVocabulary);
  return {.slot_widths = {shape.width},
          .states = {{1, 16}},
          .ops = {Embed{table}, op, KeepLogitRows{{0}}, Logits{.linear = {table}}}};
}

}  // namespace tickwise::test
