#include "backends/cpu/products.h"

#include <gtest/gtest.h>

#include <cmath>
#include <string>

#include "backends/cpu/weights.h"
#include "backends/random_program.h"

namespace tickwise::cpu {
namespace {

constexpr int kRows = 77;    // The last strip is not full.
constexpr int kTokens = 87;  // Two rounds of unpacked tiles, and a rest.

struct NodeForEachThread : Placement {
  explicit NodeForEachThread(int threads) : threads(threads) {}
  int nodes() const override { return threads; }
  int threads;
};

struct ProductCase {
  TensorType type;
  int columns;
  int group_columns = 0;  // INT4 only, as is the next.
  TensorType scale_type = TensorType::F16;
  bool is_extreme = false;

  Matrix matrix(test::RandomWeights& random, int rows) const {
    if (is_extreme) return random.extreme_matrix(type, rows, columns);
    return type == TensorType::INT4 ? random.int4_matrix(rows, columns, group_columns, scale_type)
                                    : random.matrix(type, rows, columns);
  }
};

std::vector<ProductCase> all_cases() {
  using enum TensorType;
  // Odd and even numbers of groups, a short last group, and one group for a whole row.
  std::vector<ProductCase> cases{{MXFP4, 768},     {INT4, 768, 128},      {INT4, 736, 32},
                                 {INT4, 576, 128}, {INT4, 768, 64, BF16}, {INT4, 736, 736}};
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type == INT4) continue;
    const int columns = info.block_values == 256 ? 768 : info.block_values == 32 ? 736 : 203;
    cases.push_back({info.type, columns});
    if (is_quantized(info.type)) cases.push_back({.type = info.type, .columns = columns, .is_extreme = true});
  }
  return cases;
}

class ProductsTest : public ::testing::TestWithParam<ProductCase> {
 protected:
  ProductsTest() {
    program_.ops.emplace_back(Embed{matrix_});
    // Whole numbers with 127 in every block pass through each input form unchanged, so the test sees the kernel alone.
    for (float& value : input_) value = std::clamp(std::round(value), -127.0F, 127.0F);
    for (std::size_t at = 0; at < input_.size(); at += 32) input_[at] = at % 64 == 0 ? 127 : -127;
    // The largest sums that a kernel's narrow accumulators can meet.
    for (const int token : {0, kTokens - 2}) {
      std::fill_n(&input_[token * columns_], columns_, 127.0F);
      std::fill_n(&input_[(token + 1) * columns_], columns_, -127.0F);
    }
  }

  std::vector<float> dequantized(int row) const {
    std::vector<float> values(columns_);
    std::vector<std::byte> bytes(row_bytes(matrix_.type, columns_));
    matrix_.read_rows(row, 1, bytes.data());
    matrix_.decode_row(bytes.data(), values);
    return values;
  }

  std::vector<float> multiply(Isa isa, int threads, int first_token, int tokens) {
    const Kernels kernels = kernels_for(isa);
    ThreadPool pool(threads, std::make_unique<NodeForEachThread>(threads));
    const Weights weights(program_, pool);
    std::vector<float> output(tokens * kRows);
    const Product product = {.matrix = &weights[matrix_], .output = {output.data(), kRows}};
    Products(program_, tokens, kernels, pool)
        .run({&input_[first_token * columns_], static_cast<std::size_t>(columns_)}, tokens, nullptr, {&product, 1});
    return output;
  }

  const int columns_ = GetParam().columns;
  test::RandomWeights random_{1};
  const Matrix matrix_ = GetParam().matrix(random_, kRows);
  std::vector<float> input_ = random_.values(kTokens * columns_, 0, 60);
  Program program_;
};

TEST_P(ProductsTest, RepackingLosesNothing) {
  const Weights weights(program_, ThreadPool(4, std::make_unique<NodeForEachThread>(4)));
  std::vector<float> values(columns_);
  for (int row = 0; row < kRows; ++row) {
    weights[matrix_].read_row(row, values);
    ASSERT_EQ(values, dequantized(row)) << "row " << row;
  }
}

// Decode pays for every byte.
TEST_P(ProductsTest, RepackingGrowsAMatrixByLittle) {
  ProductCase wide = GetParam();
  wide.columns = type_info(wide.type).block_values == 256 ? 2816 : 2880;
  const Matrix matrix = wide.matrix(random_, kStripRows);
  const double limit = wide.type == TensorType::Q2_K || wide.type == TensorType::Q3_K ? 1.05 : 1.03;
  EXPECT_LE(PackedMatrix(matrix, 1).part_bytes(0), limit * matrix.bytes());
}

TEST_P(ProductsTest, MatchesDoublePrecision) {
  for (const Isa isa : test::tuned_isas()) {
    const std::vector<float> output = multiply(isa, 2, 0, kTokens);
    for (int row = 0; row < kRows; ++row) {
      const std::vector<float> weights = dequantized(row);
      for (int token = 0; token < kTokens; ++token) {
        double expected = 0;
        for (int i = 0; i < columns_; ++i) expected += static_cast<double>(weights[i]) * input_[token * columns_ + i];
        ASSERT_NEAR(output[token * kRows + row], expected, 1e-3)
            << isa_name(isa) << ", row " << row << ", token " << token;
      }
    }
  }
}

TEST_P(ProductsTest, EveryBatchSizeGivesTheSameBits) {
  input_ = random_.values(kTokens * columns_, 0, 1);
  for (const Isa isa : test::tuned_isas()) {
    const std::vector<float> whole = multiply(isa, 1, 0, kTokens);
    for (int tokens = 1; tokens < kTokens; tokens += tokens < 18 ? 1 : 23) {
      const int first = kTokens - tokens;
      ASSERT_EQ(multiply(isa, 1 + tokens % 3, first, tokens), std::vector(whole.begin() + first * kRows, whole.end()))
          << isa_name(isa) << ", " << tokens << " tokens";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Types, ProductsTest, ::testing::ValuesIn(all_cases()), [](const auto& info) {
  const ProductCase& tested = info.param;
  return std::string(type_info(tested.type).name) + "_" + std::to_string(tested.columns) +
         (tested.group_columns > 0 ? "_in_" + std::to_string(tested.group_columns) : "") +
         (tested.is_extreme ? "_extreme" : "");
});

}  // namespace
}  // namespace tickwise::cpu
