#include "formats/stored_matrix.h"

#include <cstdint>
#include <cstring>

#include "formats/blocks.h"

namespace tickwise {
namespace {

template <class AnyTensor>
void release_rows(const AnyTensor& tensor, RowRange rows) {
  if (!tensor.file || rows.count == 0) return;
  const std::size_t stride = tensor.bytes.size() / tensor.shape[0];
  tensor.file->release(tensor.bytes.subspan(rows.first * stride, ((rows.count - 1) * rows.step + 1) * stride));
}

template <class AnyTensor>
StoredMatrix::Description describe(const AnyTensor& tensor, TensorType type, std::int64_t rows, std::int64_t columns) {
  return {tensor.name, type, static_cast<int>(rows), static_cast<int>(columns), tensor.bytes.data()};
}

class ByRows : public StoredMatrix {
 public:
  explicit ByRows(Tensor tensor)
      : StoredMatrix(describe(tensor, tensor.type, tensor.shape[0], tensor.shape[1])), tensor_(std::move(tensor)) {}

  void read(RowRange rows, std::byte* out) const override {
    const std::size_t stride = row_bytes(tensor_.type, description().columns);
    for (int i = 0; i < rows.count; ++i) {
      std::memcpy(out + i * stride, &tensor_.bytes[(rows.first + i * rows.step) * stride], stride);
    }
  }

  void release(RowRange rows) const override { release_rows(tensor_, rows); }

 private:
  Tensor tensor_;
};

class ByColumns : public StoredMatrix {
 public:
  explicit ByColumns(Tensor tensor)
      : StoredMatrix(describe(tensor, tensor.type, tensor.shape[1], tensor.shape[0])), tensor_(std::move(tensor)) {}

  void read(RowRange rows, std::byte* out) const override {
    tensor_.type == TensorType::F32 ? transpose<4>(rows, out) : transpose<2>(rows, out);
  }

  // Any row has values on every page.
  void release(RowRange /*rows*/) const override { release_pages(tensor_); }

 private:
  template <std::size_t Size>
  void transpose(RowRange rows, std::byte* out) const {
    const std::size_t columns = description().columns;
    for (std::size_t column = 0; column < columns; ++column) {
      const std::byte* from = &tensor_.bytes[(column * description().rows + rows.first) * Size];
      for (int i = 0; i < rows.count; ++i) {
        std::memcpy(out + (i * columns + column) * Size, from + i * Size * rows.step, Size);
      }
    }
  }

  Tensor tensor_;
};

class SplitMxfp4 : public StoredMatrix {
 public:
  SplitMxfp4(IntegerTensor blocks, IntegerTensor scales)
      : StoredMatrix(describe(blocks, TensorType::MXFP4, blocks.shape[0], 32 * blocks.shape[1])),
        blocks_(std::move(blocks)),
        scales_(std::move(scales)) {}

  void read(RowRange rows, std::byte* out) const override {
    const std::size_t per_row = blocks_.shape[1];
    auto* block = reinterpret_cast<BlockMXFP4*>(out);
    for (int i = 0; i < rows.count; ++i) {
      const std::size_t first = (rows.first + i * rows.step) * per_row;
      for (std::size_t at = first; at < first + per_row; ++at, ++block) {
        block->exponent = static_cast<std::uint8_t>(scales_.bytes[at]);
        pack_neighbouring_nibbles(reinterpret_cast<const std::uint8_t*>(&blocks_.bytes[16 * at]), block->low);
      }
    }
  }

  void release(RowRange rows) const override {
    release_rows(blocks_, rows);
    release_rows(scales_, rows);
  }

 private:
  // From codes 2j and 2j + 1 in byte j, to codes j and j + 16.
  static void pack_neighbouring_nibbles(const std::uint8_t* from, std::uint8_t* __restrict to) {
    for (int j = 0; j < 8; ++j) {
      to[2 * j] = (from[j] & 15) | from[8 + j] << 4;
      to[2 * j + 1] = from[j] >> 4 | (from[8 + j] & 0xF0);
    }
  }

  IntegerTensor blocks_;
  IntegerTensor scales_;
};

}  // namespace

void restore_order(const std::vector<int>& order, std::span<float> values) {
  const std::vector<float> stored(values.begin(), values.end());
  for (std::size_t column = 0; column < stored.size(); ++column) values[order[column]] = stored[column];
}

StoredMatrixPtr stored_by_rows(Tensor tensor) {
  return std::make_shared<ByRows>(std::move(tensor));
}

StoredMatrixPtr stored_by_columns(Tensor tensor) {
  return std::make_shared<ByColumns>(std::move(tensor));
}

StoredMatrixPtr stored_as_split_mxfp4(IntegerTensor blocks, IntegerTensor scales) {
  return std::make_shared<SplitMxfp4>(std::move(blocks), std::move(scales));
}

}  // namespace tickwise
