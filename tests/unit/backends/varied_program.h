#pragma once

#include "backends/random_program.h"

namespace tickwise::test {

inline constexpr int kVariedVocabulary = 75;
inline constexpr int kVariedPositions = 160;

// A float program of three layers that has every op of a decoder without state slots, with each option drawn from the
// seed. No width fills its vectors.
Program varied_program(RandomWeights& weights, unsigned seed);

}  // namespace tickwise::test
