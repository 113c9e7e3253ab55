#pragma once

#include <vector>

#include "backends/random_program.h"

namespace tickwise::test {

inline constexpr int kExpertsVocabulary = 300;

struct Mixture {
  int experts = 6;
  int active = 2;
  int width = 40;
  int hidden = 24;
  std::vector<TensorType> types = {TensorType::F32};  // The matrices take them in turn.
};

// Its logits come from one Experts op, the second, with no residual to hide behind.
Program mixture_program(RandomWeights& random, const Mixture& shape);

}  // namespace tickwise::test
