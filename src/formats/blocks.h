#pragma once

#include <concepts>
#include <cstdint>
#include <iterator>
#include <type_traits>

#include "formats/tensor_type.h"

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

// value = d * code + m. The codes lie as in Q4_0.
struct [[gnu::packed]] BlockQ4_1 {
  std::uint16_t d;
  std::uint16_t m;
  std::uint8_t low[16];
};

// value = d * code + m. The codes lie as in Q5_0.
struct [[gnu::packed]] BlockQ5_1 {
  std::uint16_t d;
  std::uint16_t m;
  std::uint8_t high[4];
  std::uint8_t low[16];
};

// value = d * scale * code - dmin * minimum. Each group of 16 has a byte: the scale low, the minimum high.
// Each 32 bytes of `low` hold four runs of 32 codes, the first in the lowest two bits.
struct [[gnu::packed]] BlockQ2_K {
  std::uint8_t scales[16];
  std::uint8_t low[64];
  std::uint16_t d;
  std::uint16_t dmin;
};

// value = d * (scale - 32) * (code - 4), with a 6-bit scale for each group of 16.
// `low` lies as in Q2_K and `high` as in Q5_K.
struct [[gnu::packed]] BlockQ3_K {
  std::uint8_t high[32];
  std::uint8_t low[64];
  std::uint8_t scales[12];
  std::uint16_t d;
};

inline constexpr std::int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};

// value = d * kIq4Levels[code]. The codes lie as in Q4_0.
struct [[gnu::packed]] BlockIQ4_NL {
  std::uint16_t d;
  std::uint8_t low[16];
};

// value = d * (scale - 32) * kIq4Levels[code], with a 6-bit scale for each group of 32, whose codes lie as in Q4_0.
struct [[gnu::packed]] BlockIQ4_XS {
  std::uint16_t d;
  std::uint16_t high_scales;
  std::uint8_t low_scales[4];
  std::uint8_t low[128];
};

// Twice the values of the 4-bit float E2M1, which makes them integers.
inline constexpr std::int8_t kFp4Levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// value = 2^(exponent - 128) * kFp4Levels[code]. The codes lie as in Q4_0.
struct [[gnu::packed]] BlockMXFP4 {
  std::uint8_t exponent;
  std::uint8_t low[16];
};

// value = scale * (code - zero). Byte j holds codes 2j and 2j + 1. The blocks of one group repeat its scale, which
// was an F16 or a BF16, and its zero point.
struct [[gnu::packed]] BlockINT4 {
  float scale;
  std::uint8_t zero;
  std::uint8_t low[16];
};

template <class Block, class... Blocks>
concept OneOf = (std::same_as<Block, Blocks> || ...);

struct ScaleAndMinimum {
  std::uint8_t scale;
  std::uint8_t minimum;
};

constexpr ScaleAndMinimum scale_and_minimum(const BlockQ2_K& block, int group) {
  return {static_cast<std::uint8_t>(block.scales[group] & 15), static_cast<std::uint8_t>(block.scales[group] >> 4)};
}

// Of Q4_K and Q5_K. Groups 4 to 7 keep their top two bits in the bytes of groups 0 to 3.
template <OneOf<BlockQ4_K, BlockQ5_K> Block>
constexpr ScaleAndMinimum scale_and_minimum(const Block& block, int group) {
  const std::uint8_t* scales = block.scales;
  if (group < 4)
    return {static_cast<std::uint8_t>(scales[group] & 63), static_cast<std::uint8_t>(scales[group + 4] & 63)};
  return {static_cast<std::uint8_t>((scales[group + 4] & 15) | (scales[group - 4] >> 6) << 4),
          static_cast<std::uint8_t>(scales[group + 4] >> 4 | (scales[group] >> 6) << 4)};
}

// The signed scale of a group, for the types that have no minimum.

constexpr int group_scale(const BlockQ3_K& block, int group) {
  const int low = block.scales[group % 8] >> group / 8 * 4 & 15;
  return (low | (block.scales[8 + group % 4] >> group / 4 * 2 & 3) << 4) - 32;
}

constexpr int group_scale(const BlockQ6_K& block, int group) {
  return block.scales[group];
}

constexpr int group_scale(const BlockIQ4_XS& block, int group) {
  return ((block.low_scales[group / 2] >> group % 2 * 4 & 15) | (block.high_scales >> 2 * group & 3) << 4) - 32;
}

// Each of these writes a block's codes in column order, one to a byte.

inline void unpack_nibbles(const std::uint8_t* bytes, int count, std::uint8_t* __restrict codes) {
  for (int j = 0; j < count; ++j) codes[j] = bytes[j] & 15;
  for (int j = 0; j < count; ++j) codes[count + j] = bytes[j] >> 4;
}

template <OneOf<BlockQ4_0, BlockQ4_1, BlockIQ4_NL, BlockMXFP4> Block>
void unpack_codes(const Block& block, std::uint8_t* __restrict codes) {
  unpack_nibbles(block.low, 16, codes);
}

template <OneOf<BlockQ5_0, BlockQ5_1> Block>
void unpack_codes(const Block& block, std::uint8_t* __restrict codes) {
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

template <OneOf<BlockQ2_K, BlockQ3_K> Block>
void unpack_codes(const Block& block, std::uint8_t* __restrict codes) {
  for (int run = 0; run < 8; ++run) {
    for (int j = 0; j < 32; ++j) {
      codes[32 * run + j] = block.low[run / 4 * 32 + j] >> run % 4 * 2 & 3;
      if constexpr (std::same_as<Block, BlockQ3_K>) codes[32 * run + j] |= (block.high[j] >> run & 1) << 2;
    }
  }
}

inline void unpack_codes(const BlockIQ4_XS& block, std::uint8_t* __restrict codes) {
  for (int group = 0; group < 8; ++group) unpack_nibbles(block.low + 16 * group, 16, codes + 32 * group);
}

inline void unpack_codes(const BlockINT4& block, std::uint8_t* __restrict codes) {
  for (int j = 0; j < 16; ++j) {
    codes[2 * j] = block.low[j] & 15;
    codes[2 * j + 1] = block.low[j] >> 4;
  }
}

// The block of each quantised type.
// clang-format off
template <TensorType Type> struct Stored;
template <> struct Stored<TensorType::Q8_0> { using Block = BlockQ8_0; };
template <> struct Stored<TensorType::Q4_0> { using Block = BlockQ4_0; };
template <> struct Stored<TensorType::Q5_0> { using Block = BlockQ5_0; };
template <> struct Stored<TensorType::Q4_K> { using Block = BlockQ4_K; };
template <> struct Stored<TensorType::Q5_K> { using Block = BlockQ5_K; };
template <> struct Stored<TensorType::Q6_K> { using Block = BlockQ6_K; };
template <> struct Stored<TensorType::Q4_1> { using Block = BlockQ4_1; };
template <> struct Stored<TensorType::Q5_1> { using Block = BlockQ5_1; };
template <> struct Stored<TensorType::Q2_K> { using Block = BlockQ2_K; };
template <> struct Stored<TensorType::Q3_K> { using Block = BlockQ3_K; };
template <> struct Stored<TensorType::IQ4_NL> { using Block = BlockIQ4_NL; };
template <> struct Stored<TensorType::IQ4_XS> { using Block = BlockIQ4_XS; };
template <> struct Stored<TensorType::MXFP4> { using Block = BlockMXFP4; };
template <> struct Stored<TensorType::INT4> { using Block = BlockINT4; };
// clang-format on

// Calls action(std::integral_constant of the type).
template <std::size_t Index = 0, class Action>
void with_type(TensorType type, const Action& action) {
  if constexpr (Index < std::size(kTensorTypes)) {
    constexpr auto kType = static_cast<TensorType>(Index);
    type == kType ? action(std::integral_constant<TensorType, kType>{}) : with_type<Index + 1>(type, action);
  }
}

}  // namespace tickwise
