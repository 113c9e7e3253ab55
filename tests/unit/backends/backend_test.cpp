#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "backends/cpu/cpu_backend.h"
#include "backends/logit_checks.h"
#include "backends/random_program.h"
#include "backends/reference/reference_backend.h"
#include "backends/varied_program.h"
#include "support/errors.h"

namespace tickwise {
namespace {

struct Case {
  std::string name;
  test::Shape shape;
  KvType kv_type = KvType::F16;
  int length = 290;                     // Tokens. The default reaches into a third span.
  double tolerance = 1e-3;              // Of the logits' root mean square error, relative to their own.
  std::optional<unsigned> varied_seed;  // When set, the shape is not used.
};

// The reference rounds activations to 8 bits as the kernels do. But attention's error of 1e-4 turns some roundings, and
// over the products that follow, the worst row comes to about 2% with blocks of 32 and 4% with blocks of 256.
// QuantizedTest leaves attention out, and is the sharp check.
Case quantized(TensorType type) {
  return {std::string(type_info(type).name),
          {.type = type, .width = 256, .hidden = 256, .heads = 4, .kv_heads = 1, .head_size = 64},
          KvType::F16,
          40,
          type_info(type).block_values == 32 ? 0.03 : 0.05};
}

const Case kCases[] = {
    {"GroupsOfThree", {}},
    {"OneQueryPerKvHead", {.type = TensorType::F16, .heads = 2, .head_size = 64}},
    {"OddHeadSize", {.heads = 5, .kv_heads = 1, .head_size = 48}},
    {"ShortWindow", {.window = 21}},
    {"WindowOverSpans", {.window = 150}},
    {"Q8Cache", {.heads = 2, .kv_heads = 1, .head_size = 80, .window = 150}, KvType::Q8_0, 290, 5e-3},
    {"BF16", {.type = TensorType::BF16}, KvType::F16, 40, 0.015},
    quantized(TensorType::Q8_0),
    quantized(TensorType::Q4_0),
    quantized(TensorType::Q5_0),
    quantized(TensorType::Q4_K),
    quantized(TensorType::Q5_K),
    quantized(TensorType::Q6_K),
    quantized(TensorType::Q2_K),
    quantized(TensorType::IQ4_XS),
    quantized(TensorType::MXFP4),
    quantized(TensorType::INT4),
};

std::vector<Case> varied_cases() {
  std::vector<Case> cases;
  for (unsigned seed = 0; seed < 24; ++seed) {
    cases.push_back({.name = "Seed" + std::to_string(seed),
                     .shape = {.vocabulary = test::kVariedVocabulary},
                     .length = test::kVariedPositions,
                     .varied_seed = seed});
  }
  return cases;
}

constexpr int kPagesEach = 10;

std::vector<PageId> pages_from(PageId first) {
  std::vector<PageId> pages(kPagesEach);
  std::iota(pages.begin(), pages.end(), first);
  return pages;
}

class BackendTest : public ::testing::TestWithParam<Case> {
 protected:
  // Every slot starts as NaN, so reading one that was never written shows.
  std::unique_ptr<Backend> dirty_backend(Isa isa, ThreadPool& pool) const {
    std::unique_ptr<Backend> backend = make_cpu_backend(program_, options_, isa, pool);
    const std::vector<std::byte> dirt(backend->page_bytes(), std::byte{0xFF});
    for (PageId page = 0; page < options_.pages; ++page) backend->write_page(page, dirt);
    return backend;
  }

  static std::vector<float> all_logits(Backend& backend, const std::vector<Token>& tokens) {
    const std::span<float> logits = backend.run({{tokens, 0, static_cast<int>(tokens.size()), pages_from(0)}});
    return {logits.begin(), logits.end()};
  }

  void expect_agreement(test::Tolerance tolerance) const {
    const auto reference = make_reference_backend(program_, options_, ProductInputs::Rounded);
    const std::vector<float> expected = all_logits(*reference, tokens_);
    ThreadPool pool(2);
    for (const Isa isa : test::tuned_isas()) {
      SCOPED_TRACE(isa_name(isa));
      test::expect_close_rows(all_logits(*dirty_backend(isa, pool), tokens_), expected, vocabulary_, tolerance);
    }
  }

  // Runs a batch, and expects each segment's logits to be those of its sequence alone.
  void expect_rows(Backend& backend, const Batch& batch, const std::vector<const std::vector<float>*>& alone) const {
    const std::span<float> logits = backend.run(batch);
    std::size_t at = 0;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const Segment& segment = batch[index];
      const auto end = alone[index]->begin() + (segment.first_position + segment.tokens.size()) * vocabulary_;
      const std::size_t count = segment.logit_rows * vocabulary_;
      ASSERT_TRUE(std::equal(end - count, end, logits.begin() + at)) << "from position " << segment.first_position;
      at += count;
    }
    ASSERT_EQ(at, logits.size());
  }

  const int length_ = GetParam().length;
  const int vocabulary_ = GetParam().shape.vocabulary;
  const BackendOptions options_ = {
      .pages = 3 * kPagesEach, .max_tokens = 320, .max_logit_rows = 320, .kv_type = GetParam().kv_type};
  test::RandomWeights random_{2};
  Program program_ = GetParam().varied_seed ? test::varied_program(random_, *GetParam().varied_seed)
                                            : test::random_program(random_, GetParam().shape);
  const std::vector<Token> tokens_ = random_.tokens(length_, vocabulary_);
};

TEST_P(BackendTest, AgreesWithTheReference) {
  expect_agreement({GetParam().tolerance});
}

TEST_P(BackendTest, ChunksNeighboursPagesAndThreadsChangeNoBit) {
  std::mt19937 random(3);
  ThreadPool single(1);
  ThreadPool several(3);
  const std::vector<Token> sequences[] = {tokens_, random_.tokens(length_, vocabulary_),
                                          random_.tokens(length_ / 2, vocabulary_)};
  for (const Isa isa : test::tuned_isas()) {
    SCOPED_TRACE(isa_name(isa));
    std::vector<std::vector<float>> alone;
    for (const std::vector<Token>& tokens : sequences) alone.push_back(all_logits(*dirty_backend(isa, single), tokens));
    std::vector<PageId> pages(options_.pages);
    std::iota(pages.begin(), pages.end(), 0);
    std::shuffle(pages.begin(), pages.end(), random);
    const std::unique_ptr<Backend> backend = dirty_backend(isa, several);
    int computed[] = {0, 0, 0};
    while (computed[0] < length_) {
      Batch batch;
      std::vector<const std::vector<float>*> expected;
      for (int index = 0; index < 3; ++index) {
        const int wanted = static_cast<int>(random() % (random() % 4 == 0 ? length_ / 4 : 4));
        const int count = std::min(wanted, static_cast<int>(sequences[index].size()) - computed[index]);
        if (count == 0) continue;
        batch.push_back({std::span(sequences[index]).subspan(computed[index], count), computed[index],
                         static_cast<int>(random() % (count + 1)),
                         std::span(pages).subspan(index * kPagesEach, kPagesEach)});
        expected.push_back(&alone[index]);
        computed[index] += count;
      }
      ASSERT_NO_FATAL_FAILURE(expect_rows(*backend, batch, expected));
    }
  }
}

TEST_P(BackendTest, SharedAndCopiedPagesChangeNoBit) {
  ThreadPool pool(2);
  for (const Isa isa : test::tuned_isas()) {
    SCOPED_TRACE(isa_name(isa));
    const std::unique_ptr<Backend> backend = dirty_backend(isa, pool);
    const std::vector<float> alone = all_logits(*backend, tokens_);
    // Two forks leave the first sequence's pages at different depths, each inside a page.
    const int forks[] = {length_ - 7, length_ * 6 / 10};
    std::vector<PageId> pages[] = {pages_from(kPagesEach), pages_from(2 * kPagesEach)};
    for (int fork = 0; fork < 2; ++fork) {
      const int whole = forks[fork] / kPageTokens;
      std::iota(pages[fork].begin(), pages[fork].begin() + whole, 0);
      backend->copy_page(whole, pages[fork][whole]);
    }
    const auto segment = [&](int fork, int offset, int count) {
      return Segment{std::span(tokens_).subspan(forks[fork] + offset, count), forks[fork] + offset, count, pages[fork]};
    };
    expect_rows(*backend, {segment(0, 0, 1), segment(1, 0, 1)}, {&alone, &alone});
    expect_rows(*backend, {segment(1, 1, 12), segment(0, 1, 5)}, {&alone, &alone});
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, BackendTest, ::testing::ValuesIn(kCases),
                         [](const auto& shape) { return shape.param.name; });

INSTANTIATE_TEST_SUITE_P(EveryOption, BackendTest, ::testing::ValuesIn(varied_cases()),
                         [](const auto& shape) { return shape.param.name; });

using QuantizedTest = BackendTest;

TEST_P(QuantizedTest, WithoutAttentionMostRowsAgreeToFloatPrecision) {
  for (Op& op : program_.ops) {
    if (const auto* attention = std::get_if<Attention>(&op)) op = Normalize{attention->query, {}, attention->output};
  }
  expect_agreement({GetParam().tolerance, test::kMedianOfRoundedRows});
}

std::vector<Case> quantized_cases() {
  std::vector<Case> cases;
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (is_quantized(info.type)) cases.push_back(quantized(info.type));
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Types, QuantizedTest, ::testing::ValuesIn(quantized_cases()),
                         [](const auto& shape) { return shape.param.name; });

TEST(Backend, CountsEachOpsWork) {
  test::RandomWeights random(5);
  const Program program = test::random_program(random, {.window = 10});
  const BackendOptions options = {.pages = 3, .max_tokens = 40, .max_logit_rows = 2};
  const std::vector<Token> tokens = random.tokens(40, 75);
  const std::vector<PageId> first = {0, 1};
  const std::vector<PageId> fork = {0, 2};
  ThreadPool pool(2);
  for (const auto& backend : {make_reference_backend(program, options),
                              make_cpu_backend(program, options, test::tuned_isas().back(), pool)}) {
    backend->run({{std::span(tokens).first(32), 0, 0, first}});
    backend->run({{std::span(tokens).first(3), 32, 1, first}, {std::span(tokens).first(1), 32, 1, fork}});
    const auto work = [&](const Op& op) { return backend->profile()[op.index()]; };
    // Four rows go through the first layer, and two through the second.
    EXPECT_EQ(work(Mlp{}).operations, (4 + 2) * 3 * 2 * 72 * 100);
    EXPECT_EQ(work(Mlp{}).bytes, 2 * 3 * 72 * 100 * 4);
    EXPECT_EQ(work(Logits{}).operations, 2 * 2 * 75 * 72);
    EXPECT_EQ(work(Attention{}).operations, (4 * 10 + 35 + 33) * 4 * 96);
    // The shared page counts once: nine of its positions in the window, and all of them in the second layer.
    EXPECT_EQ(work(Attention{}).bytes, (9 + 4 + 32 + 4) * backend->page_bytes() / kPageTokens / 2);
    EXPECT_GT(work(Attention{}).seconds, 0);
  }
}

TEST(Backend, MeasuresPeaksOnEveryInstructionSet) {
  test::RandomWeights random(6);
  ThreadPool pool(1);
  for (const Isa isa : test::tuned_isas()) {
    for (const test::Shape& shape :
         {test::Shape{}, test::Shape{.type = TensorType::BF16}, quantized(TensorType::Q4_K).shape}) {
      const Peaks peaks = make_cpu_backend(test::random_program(random, shape), {1, 1, 1}, isa, pool)->measure_peaks();
      EXPECT_TRUE(std::isnormal(peaks.bytes_per_second) && std::isnormal(peaks.operations_per_second)) << isa_name(isa);
    }
  }
}

TEST(Backend, RefusesABatchThatLeavesItsMemory) {
  test::RandomWeights random(4);
  ThreadPool pool(1);
  const auto backend =
      make_cpu_backend(test::random_program(random, {}), {.pages = 2, .max_tokens = 4, .max_logit_rows = 1},
                       test::tuned_isas().back(), pool);
  const std::vector<Token> tokens = {1, 2, 3, 4, 5, 75};
  const std::vector<PageId> pages = {1, 2};
  const auto run = [&](int first, int count, int position, int logit_rows, int page) {
    backend->run({{std::span(tokens).subspan(first, count), position, logit_rows, std::span(pages).subspan(page, 1)}});
  };
  EXPECT_NO_THROW(run(0, 4, 0, 1, 0));
  EXPECT_REFUSED(run(0, 5, 0, 1, 0), "too many tokens");
  EXPECT_REFUSED(run(0, 4, 0, 2, 0), "too many logit rows");
  EXPECT_REFUSED(run(0, 4, 30, 1, 0), "past its pages");
  EXPECT_REFUSED(run(0, 4, 0, 1, 1), "outside the pool");
  EXPECT_REFUSED(run(5, 1, 0, 1, 0), "outside the vocabulary");
}

TEST(Backend, RefusesAPositionPastItsLearnedOnes) {
  test::RandomWeights random(4);
  Program program = test::random_program(random, {});
  EXPECT_FALSE(program.position_limit());
  std::get<Embed>(program.ops.front()).positions = random.matrix(TensorType::F32, 3, test::Shape().width);
  EXPECT_EQ(program.position_limit(), 3);
  const auto backend = make_reference_backend(program, {.pages = 1, .max_tokens = 4});
  const std::vector<Token> tokens = {1, 2, 3};
  const PageId page = 0;
  EXPECT_NO_THROW(backend->run({{tokens, 0, 0, {&page, 1}}}));
  EXPECT_REFUSED(backend->run({{tokens, 1, 0, {&page, 1}}}), "has not learned");
}

}  // namespace
}  // namespace tickwise
