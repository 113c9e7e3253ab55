#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "formats/blocks.h"
#include "formats/tensor_type.h"

// How weights and activations lie in memory for the matrix kernels. One layout serves every instruction set and
// every batch size.
//
// A matrix is cut into strips of 32 rows, and a strip into tiles of one block of columns. Within a tile the rows are
// interleaved so that a vector's lane is an output: a kernel needs no horizontal sum, and reads memory in order.
namespace tickwise::cpu {

inline constexpr int kStripRows = 32;

// Activations lie as [tokens / 8][blocks][8], so a kernel reaches all of its tokens by constant offsets.
inline constexpr int kTileTokens = 8;

// Four columns of each row of a strip: what one integer dot product instruction consumes.
using CodeStep = std::uint8_t[kStripRows * 4];

// An array that may have no elements, and then takes no room.
template <class T, int Count>
struct Array {
  T at[Count];
};
template <class T>
struct Array<T, 0> {};

// What a 4-bit code stands for: levels[code], an unsigned number of `Bits` bits whose middle is the zero point.
template <int Bits, const std::int8_t (&Levels)[16]>
struct Lookup {
  static constexpr int kBits = Bits;
  static constexpr auto kLevels = [] {
    Array<std::uint8_t, 16> levels{};
    for (int code = 0; code < 16; ++code) levels.at[code] = static_cast<std::uint8_t>(Levels[code] + (1 << (Bits - 1)));
    return levels;
  }();
};

struct NoLookup {
  static constexpr int kBits = 0;
};

// How d and dmin are kept. As F16s, they are part of the tile.
struct F16Factors {};

// The other encodings would not fill a cache line. Each serves two stretches of tiles, and lies before the first.
// MXFP4's stretch is one tile: d = 2^(exponent - 128).
struct ExponentFactors {
  std::uint8_t exponents[kStripRows][2];
};

// INT4's stretch is a group of the file. An F32's top 19 bits hold any F16 or BF16. dmin = d * zero point.
struct ZeroPointFactors {
  static constexpr int kScaleMask = 0xE0;
  static constexpr int kZeroMask = 0x0F;
  std::uint16_t top[kStripRows][2];  // Of d.
  std::uint8_t rest[kStripRows][2];  // d's next three bits, and the zero point.
};

// value = d * scale * (level - zero point) - dmin * minimum. The level is the code, or is looked up by it.
// Each group of columns has a scale and a minimum, which are 1 where the tile is one group.
template <int Bits, int Columns, int GroupColumns, bool HasMinimum, class Table = NoLookup, class Encoding = F16Factors>
struct QuantizedTile {
  using Levels = Table;
  using Factors = Encoding;
  static constexpr int kBits = Bits;
  static constexpr int kColumns = Columns;
  static constexpr int kGroups = Columns / GroupColumns;
  static constexpr int kGroupSteps = GroupColumns / 4;
  static constexpr bool kHasMinimum = HasMinimum;
  static constexpr bool kHasLookup = Table::kBits > 0;
  static constexpr bool kHasFactors = std::is_same_v<Encoding, F16Factors>;
  static constexpr int kLevelBits = kHasLookup ? Table::kBits : Bits;
  static constexpr int kZeroPoint = HasMinimum ? 0 : 1 << (kLevelBits - 1);
  static constexpr int kLowBits = Bits == 8 ? 8 : Bits >= 4 ? 4 : 2;
  static constexpr int kHighBits = Bits - kLowBits;
  static constexpr int kStepsInByte = 8 / kLowBits;
  // With 2-bit codes, a byte for each scale would be too many: it takes its minimum's low half.
  static constexpr bool kScalesInMinimums = Bits == 2;
  // A run is the groups whose codes share bytes.
  static constexpr int kRunGroups = Bits < 4 ? 2 : 1;
  static constexpr int kRunSteps = kRunGroups * kGroupSteps;
  static constexpr int kRuns = kGroups / kRunGroups;
  static_assert(kHighBits == 0 || kHighBits * kRunSteps == 8, "a run's high bits fill one CodeStep");

  // In each byte, the first step has the lowest bits.
  struct Run {
    CodeStep low[kRunSteps / kStepsInByte];
    [[no_unique_address]] Array<CodeStep, (kHighBits > 0)> high;
  };

  Run runs[kRuns];
  [[no_unique_address]] Array<std::int8_t[kStripRows], (kGroups > 1 && !kScalesInMinimums ? kGroups : 0)> scales;
  [[no_unique_address]] Array<std::uint8_t[kStripRows][2], (HasMinimum ? kGroups / 2 : 0)> minimums;   // Of two groups.
  [[no_unique_address]] Array<std::uint16_t[kStripRows], (kHasFactors ? 1 + HasMinimum : 0)> factors;  // d, dmin
};

// `Together` neighbouring columns of a row share a lane. BF16 dot products take two.
template <class Value, int Together>
struct FloatTile {
  static constexpr int kColumns = 32;
  static constexpr int kTogether = Together;
  Value values[kColumns / Together][kStripRows][Together];
};

template <TensorType Type>
struct Tile;
// clang-format off
template <> struct Tile<TensorType::F32> : FloatTile<float, 1> {};
template <> struct Tile<TensorType::F16> : FloatTile<std::uint16_t, 1> {};
template <> struct Tile<TensorType::BF16> : FloatTile<std::uint16_t, 2> {};
template <> struct Tile<TensorType::Q8_0> : QuantizedTile<8, 32, 32, false> {};
template <> struct Tile<TensorType::Q4_0> : QuantizedTile<4, 32, 32, false> {};
template <> struct Tile<TensorType::Q5_0> : QuantizedTile<5, 32, 32, false> {};
template <> struct Tile<TensorType::Q4_K> : QuantizedTile<4, 256, 32, true> {};
template <> struct Tile<TensorType::Q5_K> : QuantizedTile<5, 256, 32, true> {};
template <> struct Tile<TensorType::Q6_K> : QuantizedTile<6, 256, 16, false> {};
template <> struct Tile<TensorType::Q4_1> : QuantizedTile<4, 32, 32, true> {};
template <> struct Tile<TensorType::Q5_1> : QuantizedTile<5, 32, 32, true> {};
template <> struct Tile<TensorType::Q2_K> : QuantizedTile<2, 256, 16, true> {};
template <> struct Tile<TensorType::Q3_K> : QuantizedTile<3, 256, 16, false> {};
template <> struct Tile<TensorType::IQ4_NL> : QuantizedTile<4, 32, 32, false, Lookup<8, kIq4Levels>> {};
template <> struct Tile<TensorType::IQ4_XS> : QuantizedTile<4, 256, 32, false, Lookup<8, kIq4Levels>> {};
template <> struct Tile<TensorType::MXFP4> : QuantizedTile<4, 32, 32, false, Lookup<5, kFp4Levels>, ExponentFactors> {};
template <> struct Tile<TensorType::INT4> : QuantizedTile<4, 32, 32, true, NoLookup, ZeroPointFactors> {};
// clang-format on

template <class T>
concept SharesFactors = !T::kHasFactors;

// `stretch` is the number of tiles that share their factors, where they do.
template <class T>
[[gnu::always_inline]] constexpr std::size_t strip_bytes_of(int blocks, int stretch) {
  std::size_t bytes = blocks * sizeof(T);
  if constexpr (SharesFactors<T>) bytes += ((blocks - 1) / stretch / 2 + 1) * sizeof(typename T::Factors);
  return bytes;
}

inline constexpr int kTensorTypeCount = sizeof(kTensorTypes) / sizeof(kTensorTypes[0]);

// The forms that one block of one token's activations takes. Scales never span tokens.
enum class InputForm { F32, BF16, Int8x32, Int8x256 };
inline constexpr int kInputFormCount = 4;

template <InputForm Form>
struct InputBlock;

template <>
struct InputBlock<InputForm::F32> {
  static constexpr int kColumns = 32;
  float values[kColumns];
};

template <>
struct InputBlock<InputForm::BF16> {
  static constexpr int kColumns = 32;
  std::uint16_t values[kColumns];
};

template <>
struct InputBlock<InputForm::Int8x32> {
  static constexpr int kColumns = 32;
  std::int8_t codes[kColumns];
  float scale;
  std::int32_t offsets[3];  // -(sum of codes) times the zero points 8, 16 and 128.
};

template <>
struct InputBlock<InputForm::Int8x256> {
  static constexpr int kColumns = 256;
  std::int8_t codes[kColumns];
  float scale;
  std::int16_t sums[8];  // Of each 32 codes, for the minimums.
  // -(sum of each 16 codes) times the zero point 32. With kSumsInHalves, each 16-bit half has that of its own 8 codes.
  std::int32_t offsets[16];
};

constexpr InputForm input_form(TensorType type, bool has_bf16_dot) {
  if (is_quantized(type)) return type_info(type).block_values == 32 ? InputForm::Int8x32 : InputForm::Int8x256;
  return type == TensorType::BF16 && has_bf16_dot ? InputForm::BF16 : InputForm::F32;
}

}  // namespace tickwise::cpu
