#include "backends/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/float16.h"
#include "base/memory.h"
#include "compute/vector/math.h"
#include "formats/blocks.h"

namespace tickwise::cpu {
namespace {

template <class Action>
void with_tile(TensorType type, const Action& action) {
  with_type(type, [&](auto constant) {
    if constexpr (decltype(constant)::value <= TensorType::Q6_K) action(constant);
  });
}

// `steps` holds four codes in each word.
template <class T>
void pack_group(const std::uint32_t* steps, int row, typename T::Group& group) {
  const auto put = [row](CodeStep& to, std::uint32_t word) { std::memcpy(to + 4 * row, &word, sizeof word); };
  if constexpr (T::kBits == 8) {
    TICKWISE_EACH(step, T::kGroupSteps) put(group.low[step], steps[step] ^ 0x80808080);
  } else {
    constexpr std::uint32_t kLow = 0x0F0F0F0F;
    TICKWISE_EACH(pair, T::kGroupSteps / 2)
      put(group.low[pair], (steps[2 * pair] & kLow) | (steps[2 * pair + 1] & kLow) << 4);
    if constexpr (T::kHighBits > 0) {
      std::uint32_t high = 0;
      TICKWISE_EACH(step, T::kGroupSteps) high |= (steps[step] >> 4 & kLow) << step * T::kHighBits;
      put(group.high.at[0], high);
    }
  }
}

template <class T, class Block>
void pack_block(const Block& block, int row, T& tile) {
  static_assert(sizeof(T) % 64 == 0 && sizeof(T) <= 1.03 * kStripRows * sizeof(Block), "decode pays for every byte");
  std::uint32_t steps[T::kColumns / 4];
  if constexpr (T::kBits == 8) {
    std::memcpy(steps, block.codes, sizeof steps);
  } else {
    unpack_codes(block, reinterpret_cast<std::uint8_t*>(steps));
  }
  TICKWISE_EACH(group, T::kGroups) {
    pack_group<T>(steps + group * T::kGroupSteps, row, tile.groups[group]);
    if constexpr (T::kHasMinimum) {
      const ScaleAndMinimum pair = scale_and_minimum(block, group);
      tile.scales.at[group][row] = static_cast<std::int8_t>(pair.scale);
      tile.minimums.at[group / 2][row][group % 2] = pair.minimum;
    } else if constexpr (T::kGroups > 1) {
      tile.scales.at[group][row] = block.scales[group];
    }
  }
  tile.d[row] = block.d;
  if constexpr (T::kHasMinimum) tile.dmin.at[row] = block.dmin;
}

// One tile's columns of one row, from the row's bytes in the file's layout.
template <TensorType Type>
void pack_row(const std::byte* stored, int columns, int block, int row, Tile<Type>& tile) {
  using T = Tile<Type>;
  if constexpr (is_quantized(Type)) {
    pack_block(reinterpret_cast<const typename Stored<Type>::Block*>(stored)[block], row, tile);
  } else {
    constexpr std::size_t kSize = sizeof tile.values[0][0][0];
    constexpr std::size_t kLaneBytes = kSize * T::kTogether;
    const int count = std::min(T::kColumns, columns - block * T::kColumns);
    const std::byte* from = stored + block * T::kColumns * kSize;
    const int lanes = count / T::kTogether;
    for (int lane = 0; lane < lanes; ++lane) std::memcpy(tile.values[lane][row], from + lane * kLaneBytes, kLaneBytes);
    if (count % T::kTogether != 0) std::memcpy(tile.values[lanes][row], from + lanes * kLaneBytes, kSize);
  }
}

template <class T>
float quantized_value(const T& tile, int row, int column) {
  const int group = column / 4 / T::kGroupSteps;
  const int step = column / 4 % T::kGroupSteps;
  const int byte = 4 * row + column % 4;
  const typename T::Group& codes = tile.groups[group];
  int code = T::kBits == 8 ? codes.low[step][byte] : codes.low[step / 2][byte] >> step % 2 * 4 & 15;
  if constexpr (T::kHighBits > 0)
    code |= (codes.high.at[0][byte] >> step * T::kHighBits & ((1 << T::kHighBits) - 1)) << 4;
  float scale = from_f16(tile.d[row]);
  if constexpr (T::kGroups > 1) scale *= tile.scales.at[group][row];
  float value = scale * static_cast<float>(code - T::kZeroPoint);
  if constexpr (T::kHasMinimum) {
    const int minimum = tile.minimums.at[group / 2][row][group % 2];
    value -= from_f16(tile.dmin.at[row]) * static_cast<float>(minimum);
  }
  return value;
}

template <TensorType Type>
float value_at(const Tile<Type>& tile, int row, int column) {
  if constexpr (is_quantized(Type)) {
    return quantized_value(tile, row, column);
  } else if constexpr (Type == TensorType::BF16) {
    return from_bf16(tile.values[column / 2][row][column % 2]);
  } else if constexpr (Type == TensorType::F16) {
    return from_f16(tile.values[column][row][0]);
  } else {
    return tile.values[column][row][0];
  }
}

}  // namespace

PackedMatrix::PackedMatrix(const Matrix& matrix, int parts)
    : type_(matrix.type),
      rows_(matrix.rows()),
      columns_(matrix.columns()),
      group_blocks_(matrix.group_columns() / 32),
      column_order_(matrix.column_order()),
      parts_(parts) {
  with_tile(type_, [&](auto type) {
    using T = Tile<decltype(type)::value>;
    blocks_ = divide_up(columns_, T::kColumns);
    strip_bytes_ = blocks_ * sizeof(T);
  });
}

std::byte* PackedMatrix::strip(int index) const {
  int part = 0;
  while (index >= first_strip(part + 1)) ++part;
  return parts_[part] + (index - first_strip(part)) * strip_bytes_;
}

void PackedMatrix::pack_strip(const Matrix& matrix, int index) const {
  const int first = index * kStripRows;
  const int rows = std::min(kStripRows, rows_ - first);
  const std::size_t stride = row_bytes(type_, columns_);
  std::vector<std::byte> buffer(rows * stride);
  const std::byte* stored = buffer.data();
  matrix.read_rows(first, rows, buffer.data());
  with_tile(type_, [&](auto type) {
    auto* tiles = reinterpret_cast<Tile<decltype(type)::value>*>(strip(index));
    for (int block = 0; block < blocks_; ++block) {
      for (int row = 0; row < rows; ++row) pack_row(stored + row * stride, columns_, block, row, tiles[block]);
    }
  });
}

void PackedMatrix::read_row(int row, std::span<float> values) const {
  with_tile(type_, [&](auto type) {
    using T = Tile<decltype(type)::value>;
    const auto* tiles = reinterpret_cast<const T*>(strip(row / kStripRows));
    for (int column = 0; column < columns_; ++column) {
      values[column] = value_at(tiles[column / T::kColumns], row % kStripRows, column % T::kColumns);
    }
  });
}

}  // namespace tickwise::cpu
