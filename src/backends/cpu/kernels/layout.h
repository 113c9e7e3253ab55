#pragma once

#include <cstddef>
#include <cstdint>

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

// value = d * scale * (code - zero point) - dmin * minimum, with a scale and a minimum for each group of columns.
template <int Bits, int Columns, int GroupColumns, bool HasMinimum>
struct QuantizedTile {
  static constexpr int kBits = Bits;
  static constexpr int kColumns = Columns;
  static constexpr int kGroups = Columns / GroupColumns;
  static constexpr int kGroupSteps = GroupColumns / 4;
  static constexpr bool kHasMinimum = HasMinimum;
  static constexpr int kZeroPoint = HasMinimum ? 0 : 1 << (Bits - 1);
  static constexpr int kHighBits = Bits == 8 ? 0 : Bits - 4;
  static_assert(kHighBits == 0 || kHighBits * kGroupSteps == 8, "a group's high bits fill one CodeStep");

  struct Group {
    // Whole codes, or the low four bits of an even step in a byte's low half and of the next step in its high half.
    CodeStep low[Bits == 8 ? kGroupSteps : kGroupSteps / 2];
    // The bits above those, the first step's lowest.
    [[no_unique_address]] Array<CodeStep, (kHighBits > 0)> high;
  };

  Group groups[kGroups];
  [[no_unique_address]] Array<std::int8_t[kStripRows], (kGroups > 1 ? kGroups : 0)> scales;
  [[no_unique_address]] Array<std::uint8_t[kStripRows][2], (HasMinimum ? kGroups / 2 : 0)> minimums;  // Of two groups.
  std::uint16_t d[kStripRows];
  [[no_unique_address]] Array<std::uint16_t, (HasMinimum ? kStripRows : 0)> dmin;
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
// clang-format on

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
  std::int16_t sums[8];      // Of each 32 codes, for the minimums.
  std::int32_t offsets[16];  // -(sum of each 16 codes) times the zero point 32.
};

constexpr InputForm input_form(TensorType type, bool has_bf16_dot) {
  if (is_quantized(type)) return type_info(type).block_values == 32 ? InputForm::Int8x32 : InputForm::Int8x256;
  return type == TensorType::BF16 && has_bf16_dot ? InputForm::BF16 : InputForm::F32;
}

}  // namespace tickwise::cpu
