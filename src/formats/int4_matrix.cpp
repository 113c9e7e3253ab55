#include "formats/int4_matrix.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "base/memory.h"
#include "formats/blocks.h"
#include "formats/quantize.h"

namespace tickwise {
namespace {

using Method = Int4Packing::Method;

std::uint32_t word_at(const IntegerTensor& tensor, std::size_t index) {
  std::uint32_t word = 0;
  std::memcpy(&word, &tensor.bytes[index * sizeof word], sizeof word);
  return word;
}

// Where a word of eight rows keeps one. AWQ puts the even rows first.
int row_shift(Method method, int row) {
  return 4 * (method == Method::Awq ? row % 8 / 2 + row % 2 * 4 : row % 8);
}

class Int4Matrix : public StoredMatrix {
 public:
  Int4Matrix(Description description, Method method, Int4Tensors tensors)
      : StoredMatrix(std::move(description)), method_(method), tensors_(std::move(tensors)) {}

  // The files keep a column's rows together, so the rows are the inner loop.
  void read(RowRange rows, std::byte* out) const override {
    const int blocks = description().columns / 32;
    for (int block = 0; block < blocks; ++block) {
      const int group = block * 32 / description().group_columns;
      for (int i = 0; i < rows.count; ++i) {
        const int row = rows.first + i * rows.step;
        BlockINT4& to = reinterpret_cast<BlockINT4*>(out)[std::ptrdiff_t{i} * blocks + block];
        to.scale = scale(group, row);
        to.zero = zero(group, row);
        for (int word = 0; word < 4; ++word) {
          const std::uint32_t codes = eight_codes(32 * block + 8 * word, row);
          std::memcpy(to.low + 4 * word, &codes, sizeof codes);
        }
      }
    }
  }

  // Any row has values on every page.
  void release(RowRange /*rows*/) const override {
    release_pages(tensors_.codes);
    release_pages(tensors_.zeros);
    release_pages(tensors_.scales);
  }

 private:
  std::size_t rows() const { return description().rows; }

  float scale(int group, int row) const {
    float value = 0;
    dequantize_row(tensors_.scales.type, &tensors_.scales.bytes[2 * (group * rows() + row)], {&value, 1});
    return value;
  }

  std::uint8_t zero(int group, int row) const {
    // GPTQModel subtracts the ones from the whole word, so a zero point of 0 has borrowed from its neighbour.
    const std::uint32_t ones = method_ == Method::Gptq ? 0x11111111 : 0;
    return (word_at(tensors_.zeros, (group * rows() + row) / 8) + ones) >> row_shift(method_, row) & 15;
  }

  // From stored column `first` on, the first in the lowest bits.
  std::uint32_t eight_codes(int first, int row) const {
    const std::vector<int>* order = description().column_order.get();
    std::uint32_t codes = 0;
    if (method_ == Method::Awq) {
      const int shift = row_shift(method_, row);
      for (int i = 0; i < 8; ++i) {
        codes |= (word_at(tensors_.codes, (first + i) * (rows() / 8) + row / 8) >> shift & 15) << 4 * i;
      }
    } else if (order != nullptr) {
      for (int i = 0; i < 8; ++i) {
        const std::size_t column = (*order)[first + i];
        codes |= (word_at(tensors_.codes, column / 8 * rows() + row) >> column % 8 * 4 & 15) << 4 * i;
      }
    } else {
      codes = word_at(tensors_.codes, first / 8 * rows() + row);
    }
    return codes;
  }

  Method method_;
  Int4Tensors tensors_;
};

}  // namespace

std::vector<int> order_by_group(const IntegerTensor& groups, int group_columns) {
  const int columns = static_cast<int>(groups.shape[0]);
  std::vector<int> filled(divide_up(columns, group_columns));
  std::vector<int> order(columns);
  for (int column = 0; column < columns; ++column) {
    const std::uint32_t group = word_at(groups, column);
    if (group >= filled.size()) {
      refuse("tensor {} names group {}, but there are {}", quote(groups.name), static_cast<int>(group), filled.size());
    }
    const int first = static_cast<int>(group) * group_columns;
    const int size = std::min(group_columns, columns - first);
    if (filled[group] == size)
      refuse("tensor {} puts more than {} columns in group {}", quote(groups.name), size, group);
    order[first + filled[group]++] = column;
  }
  release_pages(groups);
  return std::ranges::is_sorted(order) ? std::vector<int>() : order;
}

StoredMatrixPtr stored_as_int4(Method method, Int4Tensors tensors, int group_columns, ColumnOrder order) {
  const IntegerTensor& codes = tensors.codes;
  StoredMatrix::Description description{.name = codes.name,
                                        .type = TensorType::INT4,
                                        .rows = static_cast<int>(tensors.scales.shape[1]),
                                        .columns = static_cast<int>(codes.shape[0] * (method == Method::Awq ? 1 : 8)),
                                        .address = codes.bytes.data(),
                                        .group_columns = group_columns,
                                        .column_order = std::move(order)};
  return std::make_shared<Int4Matrix>(std::move(description), method, std::move(tensors));
}

}  // namespace tickwise
