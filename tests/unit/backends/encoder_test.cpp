#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.h"
#include "backends/encoder_program.h"
#include "backends/logit_checks.h"
#include "backends/random_program.h"
#include "backends/reference/reference_backend.h"
#include "support/errors.h"

namespace tickwise {
namespace {

using test::kEncoderHeads;
using test::kEncoderPositions;
using test::kEncoderVocabulary;
using test::kEncoderWidth;

constexpr BackendOptions kEncoderOptions = {.max_tokens = 360, .max_logit_rows = 360};

std::vector<float> run(Backend& backend, const Batch& batch) {
  const std::span<float> rows = backend.run(batch);
  return {rows.begin(), rows.end()};
}

class EncoderTest : public ::testing::TestWithParam<int> {
 protected:
  EncoderTest() {
    int first = 0;
    for (const int length : {1, 3, kEncoderPositions, 16, 33, 5, 32}) {
      batch_.push_back(
          {.tokens = std::span(tokens_).subspan(first, length), .logit_rows = length, .second_text = length / 2});
      first += length;
    }
  }

  std::unique_ptr<Backend> make(Isa isa, ThreadPool& pool) const {
    return isa == Isa::Scalar ? make_reference_backend(program_, kEncoderOptions)
                              : make_cpu_backend(program_, kEncoderOptions, isa, pool);
  }

  test::RandomWeights random_{11};
  const Program program_ = test::encoder_program(random_, GetParam());
  const std::vector<Token> tokens_ = random_.tokens(kEncoderOptions.max_tokens, kEncoderVocabulary);
  Batch batch_;
  ThreadPool single_{1};
  ThreadPool several_{3};
};

TEST_P(EncoderTest, AgreesWithTheReference) {
  const std::vector<float> expected = run(*make(Isa::Scalar, single_), batch_);
  ASSERT_EQ(expected.size(), tokens_.size() * kEncoderWidth);
  for (const Isa isa : test::tuned_isas()) {
    SCOPED_TRACE(isa_name(isa));
    test::expect_close_rows(run(*make(isa, several_), batch_), expected, kEncoderWidth, {3e-5});
  }
}

TEST_P(EncoderTest, NeighboursThreadsAndTheRowsAskedForChangeNoBit) {
  for (const Isa isa : available_isas()) {
    SCOPED_TRACE(isa_name(isa));
    const auto alone = make(isa, single_);
    std::vector<float> expected;
    Batch batch = batch_;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      Segment& segment = batch[index];
      const std::vector<float> rows = run(*alone, {segment});
      if (index % 3 != 0) segment.logit_rows = index % 3 == 1 ? 1 : 2;
      segment.leading_rows = index % 3 == 1;
      const auto first = segment.leading_rows ? rows.begin() : rows.end() - segment.logit_rows * kEncoderWidth;
      expected.insert(expected.end(), first, first + segment.logit_rows * kEncoderWidth);
    }
    EXPECT_EQ(run(*make(isa, several_), batch), expected);
  }
}

INSTANTIATE_TEST_SUITE_P(HeadSizes, EncoderTest, ::testing::Values(16, 32, 48));

TEST(Encoder, TheFirstRowSeesTheLastTokenAndItsType) {
  test::RandomWeights random(12);
  const auto backend = make_reference_backend(test::encoder_program(random, 16), kEncoderOptions);
  const auto first_row = [&](const std::vector<Token>& tokens, int second_text) {
    return run(*backend, {{.tokens = tokens, .logit_rows = 1, .leading_rows = true, .second_text = second_text}});
  };
  EXPECT_NE(first_row({1, 2, 3}, 0), first_row({1, 2, 4}, 0));
  EXPECT_NE(first_row({1, 2, 3}, 0), first_row({1, 2, 3}, 2));
  EXPECT_EQ(first_row({1, 2, 3}, 0), first_row({1, 2, 3}, 3));
}

TEST(Encoder, HasNoPagesAndTakesOnlyWholeInputs) {
  test::RandomWeights random(13);
  const Program program = test::encoder_program(random, 16);
  EXPECT_EQ(program.vocabulary(), kEncoderVocabulary);
  EXPECT_EQ(program.output_width(), kEncoderWidth);
  EXPECT_EQ(cpu_footprint(program, kEncoderOptions, 1).per_page, 0);
  ThreadPool pool(1);
  const auto backend = make_cpu_backend(program, kEncoderOptions, test::tuned_isas().back(), pool);
  const std::vector<Token> tokens = {1, 2, 3};
  backend->run({{tokens, 0, 1}, {std::span(tokens).first(2), 0, 1}});
  EXPECT_EQ(backend->profile()[Op(BidirectionalAttention{}).index()].operations,
            (9 + 4) * cost_of(program).operations_per_attended);
  EXPECT_EQ(cost_of(program).operations_per_attended, 2 * 4 * kEncoderHeads * 16);
  EXPECT_REFUSED(backend->run({{tokens, 1, 1}}), "a part of an encoder's input");
}

}  // namespace
}  // namespace tickwise
