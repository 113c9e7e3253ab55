#include <gtest/gtest.h>

#include <cmath>

#include "backends/cpu/products.h"
#include "backends/random_program.h"
#include "backends/reference/arithmetic.h"

namespace tickwise::cpu {
namespace {

// The vector functions, reached through a product whose input is zero and whose bias holds the arguments.
class ActivationsTest : public ::testing::Test {
 protected:
  ActivationsTest() {
    for (int step = -3000; step <= 3000; ++step) arguments_.push_back(static_cast<float>(step) / 200);
    for (const float far : {40.0F, 100.0F, 1e4F, 1e15F}) arguments_.insert(arguments_.end(), {far, -far});
    arguments_.push_back(NAN);
    matrix_ = random_.matrix(TensorType::F32, static_cast<int>(arguments_.size()), 32);
    program_.ops.emplace_back(Embed{matrix_});
  }

  // `old` is what the output holds before. `bound` is of the error, relative to the result where that is above 1.
  template <class Function>
  void expect_close(Product product, float old, const Function& function, double bound) {
    ThreadPool pool(1);
    const Weights weights(program_, pool);
    std::vector<float> zeros(32);
    for (const Isa isa : test::tuned_isas()) {
      const Kernels kernels = kernels_for(isa);
      std::vector<float> output(arguments_.size(), old);
      product.matrix = &weights[matrix_];
      product.output = {output.data(), output.size()};
      product.bias = arguments_.data();
      Products(program_, 1, kernels, pool).run({zeros.data(), zeros.size()}, 1, nullptr, {&product, 1});
      EXPECT_TRUE(std::isnan(output.back())) << isa_name(isa);
      for (std::size_t i = 0; i + 1 < output.size(); ++i) {
        const float expected = function(arguments_[i]);
        ASSERT_NEAR(output[i], expected, bound * std::max(1.0F, std::abs(expected)))
            << isa_name(isa) << " at " << arguments_[i];
      }
    }
  }

  test::RandomWeights random_{8};
  std::vector<float> arguments_;
  Matrix matrix_;
  Program program_;
};

TEST_F(ActivationsTest, MatchTheCLibrary) {
  using enum Activation::Kind;
  for (const Activation::Kind kind : {Silu, Gelu, GeluTanh, ClampedSwiglu}) {
    const Activation activation = {kind, 1.702F, 2};
    for (const float up : {-2.5F, 0.5F, 2.5F}) {
      const auto function = [&](float gate) { return reference::activate(activation, gate, up); };
      expect_close({.combine = Combine::Gate, .activation = activation}, up, function, 2e-6);
    }
  }
}

TEST_F(ActivationsTest, SoftcapMatchesTheCLibrary) {
  for (const float cap : {1.0F, 30.0F}) {
    const auto function = [&](float value) { return reference::softcap(value, cap); };
    expect_close({.combine = Combine::Softcap, .softcap = cap}, 0, function, 3e-7 * cap);
  }
}

}  // namespace
}  // namespace tickwise::cpu
