#include "backends/encoder_program.h"

#include <cmath>

namespace tickwise::test {

Program encoder_program(RandomWeights& random, int head_size) {
  enum : Slot { kResidual, kQuery, kKey, kValue, kAttended };
  const int inner = kEncoderHeads * head_size;
  const auto linear = [&](int rows, int columns) {
    return Linear{random.matrix(TensorType::F16, rows, columns), random.values(rows, 0, 0.2F)};
  };
  const auto norm = [&] {
    return Normalize{
        kResidual,
        {random.values(kEncoderWidth, 1, 0.2F), 1e-12F, Norm::Kind::Layer, random.values(kEncoderWidth, 0, 0.2F)},
        kResidual};
  };
  Program program{.slot_widths = {kEncoderWidth, inner, inner, inner, inner}};
  program.ops = {Embed{random.matrix(TensorType::F32, kEncoderVocabulary, kEncoderWidth), kResidual, 1,
                       random.matrix(TensorType::F32, kEncoderPositions + 2, kEncoderWidth).slice(2, kEncoderPositions),
                       random.values(2 * kEncoderWidth, 0, 0.1F)},
                 norm()};
  for (int layer = 0; layer < 2; ++layer) {
    Project project{kResidual};
    for (const Slot slot : {kQuery, kKey, kValue}) project.targets.push_back({linear(inner, kEncoderWidth), slot});
    program.ops.emplace_back(project);
    program.ops.emplace_back(BidirectionalAttention{kQuery, kKey, kValue, kAttended, head_size,
                                                    3 / std::sqrt(static_cast<float>(head_size))});
    if (layer == 1) program.ops.emplace_back(KeepLogitRows{{kResidual, kAttended}});
    program.ops.emplace_back(Project{kAttended, std::nullopt, {{linear(kEncoderWidth, inner), kResidual, true}}});
    program.ops.emplace_back(norm());
    program.ops.emplace_back(Mlp{kResidual,
                                 std::nullopt,
                                 linear(50, kEncoderWidth),
                                 {},
                                 {Activation::Kind::Gelu},
                                 linear(kEncoderWidth, 50),
                                 kResidual,
                                 true});
    program.ops.emplace_back(norm());
  }
  program.ops.emplace_back(Output{kResidual});
  return program;
}

}  // namespace tickwise::test
