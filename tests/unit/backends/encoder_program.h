#pragma once

#include "backends/random_program.h"

namespace tickwise::test {

inline constexpr int kEncoderWidth = 44;
inline constexpr int kEncoderHeads = 2;
inline constexpr int kEncoderVocabulary = 60;
inline constexpr int kEncoderPositions = 270;  // More queries than one task takes.

// Two layers in BERT's form.
Program encoder_program(RandomWeights& random, int head_size);

}  // namespace tickwise::test
