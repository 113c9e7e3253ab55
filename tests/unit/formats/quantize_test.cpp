#include "formats/quantize.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/model_files.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise {
namespace {

using enum TensorType;

const Tensor& recorded(std::string_view name, std::string_view suffix = "") {
  static const ModelFiles kFiles = open_model_files(test::fixture("tensor_types.gguf"));
  return kFiles.tensors.at(std::string(name).append(suffix));
}

std::vector<float> values_of(const Tensor& tensor) {
  std::vector<float> values(tensor.shape[0] * tensor.shape[1]);
  dequantize_row(tensor.type, tensor.bytes.data(), values);
  return values;
}

// Through bytes at an odd address.
std::vector<float> round_trip(TensorType type, std::vector<float> values) {
  std::vector<std::byte> bytes(1 + row_bytes(type, values.size()));
  quantize_row(type, values, &bytes[1]);
  dequantize_row(type, &bytes[1], values);
  return values;
}

double squared_error(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return sum;
}

TEST(Dequantize, EveryTypeEqualsTheGgufPackageOnRandomBlocks) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type == INT4) continue;  // In no GGUF file.
    ASSERT_EQ(recorded(info.name).type, info.type);
    EXPECT_TRUE(values_of(recorded(info.name)) == values_of(recorded(info.name, ".values"))) << info.name;
  }
}

TEST(Quantize, WritesTheBytesThatTheGgufPackageWrites) {
  const std::vector<float> source = values_of(recorded("source"));
  for (const TensorType type : {F32, F16, BF16, Q8_0, Q4_0, Q5_0}) {
    std::vector<std::byte> bytes(row_bytes(type, source.size()));
    quantize_row(type, source, bytes.data());
    EXPECT_TRUE(std::ranges::equal(bytes, recorded(type_info(type).name, ".of_source").bytes)) << type_info(type).name;
  }
}

TEST(Quantize, Q4_KLosesNoMoreThanGgml) {
  const std::vector<float> source = values_of(recorded("source"));
  EXPECT_LE(squared_error(round_trip(Q4_K, source), source),
            squared_error(values_of(recorded("Q4_K.of_source")), source));
}

TEST(Quantize, KeepsConstantOneSidedAndSparseRows) {
  std::vector<std::vector<float>> rows{std::vector(256, 0.0F), std::vector(256, 0.3F), std::vector(256, -0.3F)};
  for (const float sign : {1.0F, -1.0F}) {
    std::vector<float>& ramp = rows.emplace_back(256);
    for (int i = 0; i < 256; ++i) ramp[i] = sign * (1 + i % 32 / 32.0F);
    rows.emplace_back(256)[77] = sign * 500;
  }
  for (const TensorType type : {Q8_0, Q4_0, Q5_0, Q4_K}) {
    for (const std::vector<float>& row : rows) {
      EXPECT_LE(squared_error(round_trip(type, row), row), 0.004 * squared_error(std::vector(256, 0.0F), row))
          << type_info(type).name << ", row " << &row - rows.data();
    }
  }
}

TEST(Quantize, AValueOutOfRangeSpoilsOnlyItsOwnBlock) {
  using Limits = std::numeric_limits<float>;
  const std::vector<float> source = values_of(recorded("source"));
  for (const TensorType type : {Q8_0, Q4_0, Q5_0, Q4_K}) {
    const std::vector<float> clean = round_trip(type, source);
    for (const float odd : {Limits::quiet_NaN(), Limits::infinity(), Limits::lowest(), Limits::denorm_min()}) {
      for (const int count : {1, 256}) {
        std::vector<float> row = source;
        std::fill_n(row.begin(), count, odd);
        row = round_trip(type, row);
        EXPECT_TRUE(std::equal(row.begin() + 256, row.end(), clean.begin() + 256));
      }
    }
  }
}

TEST(Quantize, RefusesATypeThatItCannotWrite) {
  EXPECT_REFUSED(round_trip(Q6_K, std::vector(256, 0.0F)), "Q6_K can be read but not written");
}

}  // namespace
}  // namespace tickwise
