#include "backends/state_program.h"

#include <cmath>

namespace tickwise::test {
namespace {

// The residual is slot 0. Heads forget at very different rates, from at once to hardly at all.
void add_recurrent_layer(Program& program, RandomWeights& random, GatedDelta delta) {
  const int width = program.slot_widths[0];
  const int values = delta.value_heads * delta.value_size;
  Project project{0, Norm{{}, 1e-5F}};
  const auto slot = [&](int size) {
    program.slot_widths.push_back(size);
    return static_cast<Slot>(program.slot_widths.size()) - 1;
  };
  const auto projected = [&](int rows) {
    return project.targets.emplace_back(Project::Target{{random.matrix(TensorType::F32, rows, width)}, slot(rows)})
        .output;
  };
  delta.input = projected(delta.channels());
  delta.gate = projected(values);
  delta.strength = projected(delta.value_heads);
  delta.decay = projected(delta.value_heads);
  delta.output = slot(values);
  delta.convolution = random.values(delta.channels() * delta.taps, 0, 0.6F);
  for (int head = 0; head < delta.value_heads; ++head) delta.decay_rate.push_back(-0.01F * std::pow(9.0F, head));
  delta.decay_bias = random.values(delta.value_heads, 0, 1);
  delta.norm = {random.values(delta.value_size, 1, 0.2F), 1e-6F};
  const Project back{delta.output, std::nullopt, {{{random.matrix(TensorType::F32, width, values)}, 0, true}}};
  program.ops.insert(program.ops.begin() + 1, {project, delta, back});
}

}  // namespace

GatedDelta delta_shape(int key_heads, int value_heads, int key_size, int value_size, int taps,
                       GatedDelta::Sharing sharing) {
  return {.key_heads = key_heads,
          .value_heads = value_heads,
          .key_size = key_size,
          .value_size = value_size,
          .sharing = sharing,
          .taps = taps};
}

std::vector<StateCase> state_cases() {
  return {
      {"Grouped", delta_shape(2, 4, 16, 32, 4)},
      {"Tiled", delta_shape(2, 6, 32, 16, 2, GatedDelta::Sharing::Tiled)},
      {"OneWideHead", delta_shape(1, 1, 48, 112, 8)},
      {"OneTap", delta_shape(5, 5, 16, 16, 1)},
      {"Ring", {}, 21},
      {"RingsOfTwoLengths", {}, 64, 150, KvType::Q8_0},
      {"RingsOfOneLength", {}, 33, 40},
      {"RecurrentWithRing", delta_shape(1, 2, 16, 48, 4), 70},
  };
}

Program state_program(const StateCase& given, RandomWeights& random) {
  Program program = random_program(random, {.width = 40, .hidden = 32, .heads = 4, .window = given.window});
  program.states[1].window = given.second_window;
  for (int layer = 0; layer < 2 && given.delta.value_heads > 0; ++layer)
    add_recurrent_layer(program, random, given.delta);
  return program;
}

}  // namespace tickwise::test
