#pragma once

#include <string>
#include <vector>

#include "backends/random_program.h"
#include "tickwise/options.h"

// Programs whose sequences need state slots.
namespace tickwise::test {

struct StateCase {
  std::string name;
  GatedDelta delta;  // Its shape. Without heads, the program has no recurrent layer.
  int window = 0;    // Of the first of two attention layers.
  int second_window = 0;
  KvType kv_type = KvType::F16;
};

GatedDelta delta_shape(int key_heads, int value_heads, int key_size, int value_size, int taps,
                       GatedDelta::Sharing sharing = GatedDelta::Sharing::Grouped);

std::vector<StateCase> state_cases();

// Two recurrent layers, if the case has them, before the two layers of a random_program.
Program state_program(const StateCase& given, RandomWeights& random);

}  // namespace tickwise::test
