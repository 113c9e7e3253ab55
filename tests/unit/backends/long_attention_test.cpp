#include <gtest/gtest.h>

#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/random_program.h"

// With several threads, a long sequence's attention is cut by position. One thread never cuts it.
namespace tickwise {
namespace {

constexpr int kLongTokens = 1700;
constexpr int kLongPages = kLongTokens / kPageTokens + 1;
constexpr int kFork = 35 * kPageTokens;

class LongAttentionTest : public ::testing::TestWithParam<int> {
 protected:
  LongAttentionTest() {
    for (Op& op : program_.ops) {
      if (auto* attention = std::get_if<Attention>(&op)) attention->sinks = random_.values(test::Shape().heads, 0, 1);
    }
  }

  // Of every row of a sequence in chunks of these sizes, and of a fork that shares its first pages.
  std::vector<float> logits(Isa isa, int threads, const std::vector<int>& chunks) const {
    ThreadPool pool(threads);
    const auto backend =
        make_cpu_backend(program_, {.pages = 2 * kLongPages, .max_tokens = 800, .max_logit_rows = 800}, isa, pool);
    std::vector<PageId> pages(kLongPages);
    std::iota(pages.begin(), pages.end(), 0);
    std::vector<PageId> forked = pages;
    std::iota(forked.begin() + kFork / kPageTokens, forked.end(), kLongPages);
    std::vector<float> all;
    int at = 0;
    int fork_at = kFork;
    for (const int count : chunks) {
      Batch batch = {{std::span(tokens_).subspan(at, count), at, count, pages}};
      if (at > kFork && count % 2 == 1) batch.push_back({std::span(tokens_).first(1), fork_at++, 1, forked});
      const std::span<float> rows = backend->run(batch);
      all.insert(all.end(), rows.begin(), rows.end());
      at += count;
    }
    return all;
  }

  test::RandomWeights random_{4};
  Program program_ = test::random_program(random_, {.window = GetParam()});
  const std::vector<Token> tokens_ = random_.tokens(kLongTokens, test::Shape().vocabulary);
};

TEST_P(LongAttentionTest, CuttingItChangesNoBit) {
  // Some chunks end at the edge of a span, and some cross one.
  const std::vector<int> chunks = {700, 1, 2, 318, 1, 2, 1, 120, 12, 1, 1, 2, 5, 114, 1, 419};
  for (const Isa isa : test::tuned_isas()) {
    const std::vector<float> whole = logits(isa, 1, chunks);
    for (const int threads : {2, 5, 16}) {
      EXPECT_TRUE(logits(isa, threads, chunks) == whole) << isa_name(isa) << ", " << threads << " threads";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Windows, LongAttentionTest, ::testing::Values(0, 600));

}  // namespace
}  // namespace tickwise
