#include "backends/ggml/weight_types.h"

#include <gtest/gtest.h>

#include "backends/random_program.h"
#include "formats/int4_matrix.h"
#include "formats/quantize.h"
#include "support/errors.h"

namespace tickwise::ggml {
namespace {

std::vector<float> own_values(const Matrix& matrix, int row) {
  std::vector<std::byte> bytes(row_bytes(matrix.type, matrix.columns()));
  matrix.read_rows(row, 1, bytes.data());
  std::vector<float> values(matrix.columns());
  matrix.decode_row(bytes.data(), values);
  return values;
}

// As ggml itself reads them.
std::vector<float> device_values(const Matrix& matrix, int row, bool input_order) {
  const Matrix* only = &matrix;
  const TensorType type = device_type({&only, 1}, input_order);
  std::vector<float> values(matrix.columns());
  ggml_get_type_traits(ggml_type_of(type))
      ->to_float(read_rows_as(matrix, type, input_order, row, 1).data(), values.data(), matrix.columns());
  return values;
}

// Eight rows of 32 columns, with every code in each row. GPTQ's first version stores zero points less one.
class PackedMatrix {
 public:
  PackedMatrix(float scale, std::uint32_t zeros, ColumnOrder order = nullptr) : zeros_(zeros) {
    for (int word = 0; word < 32; ++word) codes_[word] = word / 8 % 2 == 0 ? 0x76543210 : 0xFEDCBA98;
    quantize_row(TensorType::BF16, std::vector<float>(8, scale), scales_);
    Int4Tensors tensors{{"packed", IntegerType::I32, {4, 8}, std::as_bytes(std::span(codes_))},
                        {"zeros", IntegerType::I32, {1, 1}, std::as_bytes(std::span(&zeros_, 1))},
                        {"scales", TensorType::BF16, {1, 8}, scales_}};
    matrix = Matrix(stored_as_int4(Int4Packing::Method::Gptq, std::move(tensors), 32, std::move(order)));
  }

  Matrix matrix;

 private:
  std::uint32_t codes_[32];
  std::uint32_t zeros_;
  std::byte scales_[16];
};

TEST(WeightTypes, GgmlReadsEveryTypeAsWeDo) {
  test::RandomWeights random(1);
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type == TensorType::F32) continue;
    const Matrix matrix = random.matrix(info.type, 8, 512);
    for (int row = 0; row < 8; ++row)
      ASSERT_EQ(device_values(matrix, row, false), own_values(matrix, row)) << info.name;
  }
}

TEST(WeightTypes, EveryCodeAndZeroPointOfGptqIsKeptExactly) {
  for (const std::uint32_t zeros : {0x76543210U, 0xFEDCBA98U}) {
    const PackedMatrix packed(0.0123F, zeros);
    for (int row = 0; row < 8; ++row)
      ASSERT_EQ(device_values(packed.matrix, row, false), own_values(packed.matrix, row));
  }
}

TEST(WeightTypes, AnExpertsColumnOrderIsUndone) {
  std::vector<int> order(32);
  for (int column = 0; column < 32; ++column) order[column] = (5 * column + 3) % 32;
  const PackedMatrix packed(0.25F, 0x76543210, std::make_shared<std::vector<int>>(order));
  EXPECT_EQ(device_values(packed.matrix, 3, true), own_values(packed.matrix, 3));
  EXPECT_NE(device_values(packed.matrix, 3, false), own_values(packed.matrix, 3));
}

TEST(WeightTypes, AScaleThatF16CannotHoldIsRefused) {
  EXPECT_REFUSED(device_values(PackedMatrix(1e6F, 0).matrix, 0, false), "too large for a GPU's F16");
}

}  // namespace
}  // namespace tickwise::ggml
