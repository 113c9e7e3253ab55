#include <gtest/gtest.h>

#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "backends/logit_checks.h"
#include "backends/mixture_program.h"
#include "backends/reference/reference_backend.h"

namespace tickwise {
namespace {

using test::kExpertsVocabulary;

constexpr int kRoutedTokens = 203;
constexpr BackendOptions kExpertsOptions = {.pages = 7, .max_tokens = kRoutedTokens, .max_logit_rows = kRoutedTokens};

class ExpertsTest : public ::testing::Test {
 protected:
  Experts& write(const test::Mixture& shape) {
    program_ = test::mixture_program(random_, shape);
    return std::get<Experts>(program_.ops[1]);
  }

  // Makes the router's logits the same for every token.
  void fix_logits(Experts& op, const std::vector<float>& logits) {
    const int width = op.router.weight.columns();
    const Tensor zeros = {.type = TensorType::F32,
                          .shape = {std::ssize(logits), width},
                          .bytes = std::span(zeros_).first(logits.size() * width * sizeof(float))};
    op.router = {Matrix(zeros), logits};
  }

  std::vector<std::unique_ptr<Backend>> all_backends() {
    std::vector<std::unique_ptr<Backend>> backends;
    backends.push_back(make_reference_backend(program_, kExpertsOptions));
    for (const Isa isa : test::tuned_isas())
      backends.push_back(make_cpu_backend(program_, kExpertsOptions, isa, pool_));
    return backends;
  }

  std::vector<float> logits(Backend& backend, int first = 0, int count = kRoutedTokens) const {
    const std::vector<PageId> pages = {0, 1, 2, 3, 4, 5, 6};
    const std::span<float> rows = backend.run({{std::span(tokens_).subspan(first, count), 0, count, pages}});
    return {rows.begin(), rows.end()};
  }

  void expect_agreement_and_same_bits(test::Tolerance tolerance) {
    const std::vector<float> expected =
        logits(*make_reference_backend(program_, kExpertsOptions, ProductInputs::Rounded));
    ThreadPool single(1);
    for (const Isa isa : test::tuned_isas()) {
      SCOPED_TRACE(isa_name(isa));
      const std::vector<float> whole = logits(*make_cpu_backend(program_, kExpertsOptions, isa, single));
      test::expect_close_rows(whole, expected, kExpertsVocabulary, tolerance);
      const auto backend = make_cpu_backend(program_, kExpertsOptions, isa, pool_);
      for (const int count : {1, 2, 7, 33, kRoutedTokens}) {
        ASSERT_EQ(logits(*backend, kRoutedTokens - count, count),
                  std::vector(whole.end() - count * kExpertsVocabulary, whole.end()))
            << count << " tokens";
      }
    }
  }

  test::RandomWeights random_{7};
  const std::vector<Token> tokens_ = random_.tokens(kRoutedTokens, kExpertsVocabulary);
  const std::vector<std::byte> zeros_ = std::vector<std::byte>(1 << 16);
  ThreadPool pool_{3};
  Program program_;
};

TEST_F(ExpertsTest, EightOf128) {
  write({.experts = 128, .active = 8});
  expect_agreement_and_same_bits({1e-5});
}

TEST_F(ExpertsTest, MatricesOfDifferentTypes) {
  using enum TensorType;
  write({.experts = 10, .active = 3, .width = 512, .hidden = 256, .types = {Q4_K, Q4_K, Q6_K, Q8_0, F32, Q4_0, F16}});
  expect_agreement_and_same_bits({0.02, test::kMedianOfRoundedRows});
}

// The rows are wide enough that an expert's tokens are cut into several chunks.
TEST_F(ExpertsTest, NoTokenIsDroppedWhenAllChooseTheSame) {
  fix_logits(write({.width = 1500}), {0, 2, 0, 0, 1, 0});
  expect_agreement_and_same_bits({1e-5});
}

TEST_F(ExpertsTest, TiesGoToTheLowerId) {
  Experts& op = write({.active = 3});
  fix_logits(op, {0, 1, 1, 2, 1, 1});
  const auto tied = all_backends();
  op.experts = {op.experts[1], op.experts[2], op.experts[3]};
  fix_logits(op, {1, 1, 2});
  const auto only_winners = all_backends();
  for (std::size_t i = 0; i < tied.size(); ++i) EXPECT_EQ(logits(*tied[i]), logits(*only_winners[i])) << i;
}

TEST_F(ExpertsTest, ARouterThatGivesNanStillChoosesItsNumberOfExperts) {
  fix_logits(write({}), std::vector<float>(6, NAN));
  for (const auto& backend : all_backends()) {
    EXPECT_TRUE(std::isnan(logits(*backend).front()));
    EXPECT_EQ(backend->profile()[program_.ops[1].index()].operations, kRoutedTokens * 2 * (6 * 40 + 2 * 3 * 24 * 40));
  }
}

TEST_F(ExpertsTest, CountsOnlyTheExpertsThatAreChosen) {
  write({});
  constexpr int kRouter = 6 * 40;
  constexpr int kExpert = 3 * 24 * 40;
  constexpr int kTable = kExpertsVocabulary * 40;
  const ProgramCost cost = cost_of(program_);
  EXPECT_EQ(cost.parameters, kTable + 40 + kRouter + 6 * kExpert);
  EXPECT_EQ(cost.operations_per_token, 2 * (kRouter + 2 * kExpert));
  EXPECT_EQ(cost.weight_bytes, 4 * (kTable + kRouter + 2 * kExpert));
  EXPECT_EQ(cost.expected_weight_bytes(1), cost.weight_bytes);
  EXPECT_NEAR(cost.expected_weight_bytes(2), 4 * (kTable + kRouter + 6 * kExpert * (1 - 4.0 / 9)), 1e-6);
  for (const auto& backend : all_backends()) {
    for (const auto& [tokens, experts_read] : {std::pair(1, 2), std::pair(kRoutedTokens, 6)}) {
      logits(*backend, 0, tokens);
      const OpWork work = backend->profile()[program_.ops[1].index()];
      EXPECT_EQ(work.operations, tokens * cost.operations_per_token);
      EXPECT_EQ(work.bytes, 4 * (kRouter + experts_read * kExpert));
    }
  }
}

TEST_F(ExpertsTest, TheFootprintHasARowForEachChoice) {
  Experts& op = write({.active = 1, .width = 256});
  const std::uint64_t before = cpu_footprint(program_, kExpertsOptions, 1).scratch;
  op.active = 5;
  // Each of the four more choices has an encoded input and a result.
  EXPECT_NEAR(cpu_footprint(program_, kExpertsOptions, 1).scratch - before, 4 * kRoutedTokens * 2 * 256 * 4, 1e5);
}

}  // namespace
}  // namespace tickwise
