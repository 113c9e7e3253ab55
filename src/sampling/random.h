#pragma once

#include <cstdint>
#include <initializer_list>

namespace tickwise {

// Keeps apart the numbers that different decisions draw at one position.
enum class DrawPurpose : std::uint8_t { PickToken, ExcludeTopChoices };

// A number in [0, 1) that depends on its arguments alone, so no schedule, retry or rejected draft can change it.
constexpr double random_fraction(std::uint64_t seed, std::uint64_t choice, std::uint64_t position,
                                 DrawPurpose purpose) {
  std::uint64_t state = 0;
  for (const std::uint64_t word : {seed, choice, position, static_cast<std::uint64_t>(purpose)}) {
    // One round of SplitMix64 per word.
    state = (state ^ word) + 0x9E3779B97F4A7C15;
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
    state = (state ^ state >> 27) * 0x94D049BB133111EB;
    state ^= state >> 31;
  }
  return static_cast<double>(state >> 11) * 0x1p-53;
}

}  // namespace tickwise
