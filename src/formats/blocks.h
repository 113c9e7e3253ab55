#pragma once

#include <cstdint>

// The quantised blocks as GGUF stores them. `d` and `dmin` are F16. Packed, because a file may put them anywhere.
namespace tickwise {

// value = d * code
struct [[gnu::packed]] BlockQ8_0 {
  std::uint16_t d;
  std::int8_t codes[32];
};

// value = d * (code - 8). Byte j holds code j in its low half and code j + 16 in its high half.
struct [[gnu::packed]] BlockQ4_0 {
  std::uint16_t d;
  std::uint8_t low[16];
};

// value = d * (code - 16). As Q4_0, and bit j of `high` is the fifth bit of code j.
struct [[gnu::packed]] BlockQ5_0 {
  std::uint16_t d;
  std::uint8_t high[4];
  std::uint8_t low[16];
};

// value = d * scale * code - dmin * minimum, with a 6-bit scale and minimum for each group of 32.
// Each 32 bytes of `low` hold one group in their low halves and the next in their high halves.
struct [[gnu::packed]] BlockQ4_K {
  std::uint16_t d;
  std::uint16_t dmin;
  std::uint8_t scales[12];
  std::uint8_t low[128];
};

// As Q4_K, and bit g of high[j] is the fifth bit of code j of group g.
struct [[gnu::packed]] BlockQ5_K {
  std::uint16_t d;
  std::uint16_t dmin;
  std::uint8_t scales[12];
  std::uint8_t high[32];
  std::uint8_t low[128];
};

// value = d * scale * (code - 32), with a scale for each group of 16.
struct [[gnu::packed]] BlockQ6_K {
  std::uint8_t low[128];
  std::uint8_t high[64];
  std::int8_t scales[16];
  std::uint16_t d;
};

struct ScaleAndMinimum {
  std::uint8_t scale;
  std::uint8_t minimum;
};

// Of Q4_K and Q5_K. Groups 4 to 7 keep their top two bits in the bytes of groups 0 to 3.
constexpr ScaleAndMinimum group_scale(const std::uint8_t* scales, int group) {
  if (group < 4)
    return {static_cast<std::uint8_t>(scales[group] & 63), static_cast<std::uint8_t>(scales[group + 4] & 63)};
  return {static_cast<std::uint8_t>((scales[group + 4] & 15) | (scales[group - 4] >> 6) << 4),
          static_cast<std::uint8_t>(scales[group + 4] >> 4 | (scales[group] >> 6) << 4)};
}

// Each of these writes a block's codes in column order, one to a byte.

inline void unpack_nibbles(const std::uint8_t* bytes, int count, std::uint8_t* __restrict codes) {
  for (int j = 0; j < count; ++j) codes[j] = bytes[j] & 15;
  for (int j = 0; j < count; ++j) codes[count + j] = bytes[j] >> 4;
}

inline void unpack_codes(const BlockQ4_0& block, std::uint8_t* __restrict codes) {
  unpack_nibbles(block.low, 16, codes);
}

inline void unpack_codes(const BlockQ5_0& block, std::uint8_t* __restrict codes) {
  unpack_nibbles(block.low, 16, codes);
  for (int j = 0; j < 32; ++j) codes[j] |= (block.high[j / 8] >> j % 8 & 1) << 4;
}

inline void unpack_codes(const BlockQ4_K& block, std::uint8_t* __restrict codes) {
  for (int pair = 0; pair < 4; ++pair) unpack_nibbles(block.low + 32 * pair, 32, codes + 64 * pair);
}

inline void unpack_codes(const BlockQ5_K& block, std::uint8_t* __restrict codes) {
  for (int pair = 0; pair < 4; ++pair) unpack_nibbles(block.low + 32 * pair, 32, codes + 64 * pair);
  for (int group = 0; group < 8; ++group) {
    for (int j = 0; j < 32; ++j) codes[32 * group + j] |= (block.high[j] >> group & 1) << 4;
  }
}

inline void unpack_codes(const BlockQ6_K& block, std::uint8_t* __restrict codes) {
  for (int half = 0; half < 2; ++half) {
    unpack_nibbles(block.low + 64 * half, 64, codes + 128 * half);
    for (int quarter = 0; quarter < 4; ++quarter) {
      for (int j = 0; j < 32; ++j)
        codes[128 * half + 32 * quarter + j] |= (block.high[32 * half + j] >> 2 * quarter & 3) << 4;
    }
  }
}

}  // namespace tickwise
