#include "backends/cpu/packed_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/float16.h"
#include "base/memory.h"
#include "compute/vector/math.h"
#include "formats/blocks.h"

namespace tickwise::cpu {
namespace {

// A tile in a strip, and its factors where it shares them.
template <class T>
struct Place {
  T* tile;
  void* factors = nullptr;
  int half = 0;

  auto& shared() const { return *static_cast<typename T::Factors*>(factors); }
};

template <class T>
Place<T> place_of(std::byte* strip, int block, int stretch) {
  auto* tile = reinterpret_cast<T*>(strip + strip_bytes_of<T>(block + 1, stretch)) - 1;
  if constexpr (SharesFactors<T>) {
    return {tile, reinterpret_cast<typename T::Factors*>(tile - block % (2 * stretch)) - 1, block / stretch % 2};
  } else {
    return {tile};
  }
}

// `steps` holds four codes in each word.
template <class T>
void pack_run(const std::uint32_t* steps, int row, typename T::Run& run) {
  const auto put = [row](CodeStep& to, std::uint32_t word) { std::memcpy(to + 4 * row, &word, sizeof word); };
  constexpr std::uint32_t kLow = 0x01010101U * ((1U << T::kLowBits) - 1);
  TICKWISE_EACH(index, T::kRunSteps / T::kStepsInByte) {
    std::uint32_t low = 0;
    TICKWISE_EACH(i, T::kStepsInByte) low |= (steps[index * T::kStepsInByte + i] & kLow) << i * T::kLowBits;
    // The file's 8-bit codes are signed.
    put(run.low[index], T::kBits == 8 ? low ^ 0x80808080 : low);
  }
  if constexpr (T::kHighBits > 0) {
    std::uint32_t high = 0;
    TICKWISE_EACH(step, T::kRunSteps) high |= (steps[step] >> T::kLowBits & kLow) << step * T::kHighBits;
    put(run.high.at[0], high);
  }
}

template <class T, class Block>
void pack_group_scales(const Block& block, int row, T& tile) {
  TICKWISE_EACH(group, T::kGroups) {
    if constexpr (T::kHasMinimum) {
      const auto [scale, minimum] = scale_and_minimum(block, group);
      tile.minimums.at[group / 2][row][group % 2] = T::kScalesInMinimums ? minimum << 4 | scale : minimum;
      if constexpr (!T::kScalesInMinimums) tile.scales.at[group][row] = static_cast<std::int8_t>(scale);
    } else {
      tile.scales.at[group][row] = static_cast<std::int8_t>(group_scale(block, group));
    }
  }
}

template <class T, class Block>
void pack_factors(const Block& block, int row, const Place<T>& place) {
  if constexpr (std::is_same_v<Block, BlockMXFP4>) {
    place.shared().exponents[row][place.half] = block.exponent;
  } else if constexpr (std::is_same_v<Block, BlockINT4>) {
    const auto bits = std::bit_cast<std::uint32_t>(float{block.scale});
    place.shared().top[row][place.half] = bits >> 16;
    place.shared().rest[row][place.half] = (bits >> 8 & ZeroPointFactors::kScaleMask) | block.zero;
  } else {
    place.tile->factors.at[0][row] = block.d;
    if constexpr (T::kHasMinimum && T::kGroups > 1) place.tile->factors.at[1][row] = block.dmin;
    if constexpr (T::kHasMinimum && T::kGroups == 1) place.tile->factors.at[1][row] = block.m ^ 0x8000;  // -m
  }
}

template <class T, class Block>
void pack_block(const Block& block, int row, const Place<T>& place) {
  static_assert(sizeof(T) % 64 == 0, "tiles start on cache lines");
  std::uint32_t steps[T::kColumns / 4];
  if constexpr (T::kBits == 8) {
    std::memcpy(steps, block.codes, sizeof steps);
  } else {
    unpack_codes(block, reinterpret_cast<std::uint8_t*>(steps));
  }
  TICKWISE_EACH(run, T::kRuns) pack_run<T>(steps + run * T::kRunSteps, row, place.tile->runs[run]);
  if constexpr (T::kGroups > 1) pack_group_scales(block, row, *place.tile);
  pack_factors(block, row, place);
}

// One tile's columns of one row, from the row's bytes in the file's layout.
template <TensorType Type>
void pack_row(const std::byte* stored, int columns, int block, int row, const Place<Tile<Type>>& place) {
  using T = Tile<Type>;
  if constexpr (is_quantized(Type)) {
    pack_block(reinterpret_cast<const typename Stored<Type>::Block*>(stored)[block], row, place);
  } else {
    T& tile = *place.tile;
    constexpr std::size_t kSize = sizeof tile.values[0][0][0];
    constexpr std::size_t kLaneBytes = kSize * T::kTogether;
    const int count = std::min(T::kColumns, columns - block * T::kColumns);
    const std::byte* from = stored + block * T::kColumns * kSize;
    const int lanes = count / T::kTogether;
    for (int lane = 0; lane < lanes; ++lane) std::memcpy(tile.values[lane][row], from + lane * kLaneBytes, kLaneBytes);
    if (count % T::kTogether != 0) std::memcpy(tile.values[lanes][row], from + lanes * kLaneBytes, kSize);
  }
}

// d and dmin
template <class T>
std::pair<float, float> factors_at(const Place<T>& place, int row) {
  if constexpr (std::is_same_v<typename T::Factors, ExponentFactors>) {
    return {std::ldexp(1.0F, place.shared().exponents[row][place.half] - 128), 0};
  } else if constexpr (std::is_same_v<typename T::Factors, ZeroPointFactors>) {
    const std::uint32_t top = place.shared().top[row][place.half];
    const std::uint32_t rest = place.shared().rest[row][place.half];
    const auto d = std::bit_cast<float>(top << 16 | (rest & ZeroPointFactors::kScaleMask) << 8);
    return {d, d * static_cast<float>(rest & ZeroPointFactors::kZeroMask)};
  } else {
    return {from_f16(place.tile->factors.at[0][row]), from_f16(place.tile->factors.at[T::kHasMinimum][row])};
  }
}

template <class T>
int level_at(const T& tile, int row, int column) {
  const typename T::Run& run = tile.runs[column / 4 / T::kRunSteps];
  const int step = column / 4 % T::kRunSteps;
  const int byte = 4 * row + column % 4;
  int code = run.low[step / T::kStepsInByte][byte] >> step % T::kStepsInByte * T::kLowBits & ((1 << T::kLowBits) - 1);
  if constexpr (T::kHighBits > 0) {
    code |= (run.high.at[0][byte] >> step * T::kHighBits & ((1 << T::kHighBits) - 1)) << T::kLowBits;
  }
  if constexpr (T::kHasLookup) code = T::Levels::kLevels.at[code];
  return code;
}

template <class T>
void read_quantized(const Place<T>& place, int row, float* values) {
  const T& tile = *place.tile;
  const auto [d, dmin] = factors_at(place, row);
  for (int group = 0; group < T::kGroups; ++group) {
    int scale = 1;
    int minimum = 1;
    if constexpr (T::kHasMinimum && T::kGroups > 1) minimum = tile.minimums.at[group / 2][row][group % 2];
    if constexpr (T::kScalesInMinimums) {
      scale = minimum & 15;
      minimum >>= 4;
    } else if constexpr (T::kGroups > 1) {
      scale = int{tile.scales.at[group][row]};
    }
    for (int column = 4 * T::kGroupSteps * group; column < 4 * T::kGroupSteps * (group + 1); ++column) {
      values[column] = d * scale * (level_at(tile, row, column) - T::kZeroPoint);
      if constexpr (T::kHasMinimum) values[column] -= dmin * minimum;
    }
  }
}

template <TensorType Type>
float value_at(const Tile<Type>& tile, int row, int column) {
  if constexpr (Type == TensorType::BF16) {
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
      group_blocks_(std::max(1, matrix.group_columns() / 32)),
      column_order_(matrix.column_order()),
      parts_(parts) {
  with_type(type_, [&](auto type) {
    using T = Tile<decltype(type)::value>;
    blocks_ = divide_up(columns_, T::kColumns);
    strip_bytes_ = strip_bytes_of<T>(blocks_, group_blocks_);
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
  with_type(type_, [&](auto type) {
    std::byte* tiles = strip(index);
    for (int block = 0; block < blocks_; ++block) {
      const auto place = place_of<Tile<decltype(type)::value>>(tiles, block, group_blocks_);
      for (int row = 0; row < rows; ++row) pack_row(stored + row * stride, columns_, block, row, place);
    }
  });
}

void PackedMatrix::read_row(int row, std::span<float> values) const {
  with_type(type_, [&](auto type) {
    using T = Tile<decltype(type)::value>;
    std::byte* tiles = strip(row / kStripRows);
    for (int block = 0, first = 0; block < blocks_; ++block, first += T::kColumns) {
      const Place<T> place = place_of<T>(tiles, block, group_blocks_);
      if constexpr (is_quantized(decltype(type)::value)) {
        read_quantized(place, row % kStripRows, &values[first]);
      } else {
        for (int column = 0; column < std::min(T::kColumns, columns_ - first); ++column) {
          values[first + column] = value_at(*place.tile, row % kStripRows, column);
        }
      }
    }
  });
  if (column_order_) restore_order(*column_order_, values.first(columns_));
}

}  // namespace tickwise::cpu
