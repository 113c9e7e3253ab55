#include "sampling/sampler.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "base/json.h"
#include "sampling/row_math.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise {
namespace {

using ::testing::ElementsAre;
using Row = std::vector<float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class Number>
std::vector<Number> numbers(const json::value& array) {
  std::vector<Number> result;
  for (const json::value& number : array.as_array()) result.push_back(number.to_number<Number>());
  return result;
}

Row random_row(std::mt19937& random, std::size_t size, float spread) {
  std::normal_distribution<float> normal(0, spread);
  Row row(size);
  for (float& logit : row) logit = normal(random);
  return row;
}

std::vector<Token> generate(Sampler sampler, const Row& logits, int count) {
  std::vector<Token> tokens;
  for (int i = 0; i < count; ++i) {
    Row row = logits;
    tokens.push_back(sampler.sample(row).token);
    sampler.accept(tokens.back());
  }
  return tokens;
}

void expect_proportional(const Row& weights, const std::vector<double>& expected) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double expected_total = std::accumulate(expected.begin(), expected.end(), 0.0);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const double probability = expected[i] / expected_total;
    ASSERT_NEAR(weights[i] / total, probability, 2e-5 * probability + 1e-30) << "token " << i;
  }
}

// The filters as they are defined, with full sorts in double precision.
std::vector<double> naive_weights(const Row& logits, const Filters& filters) {
  std::vector<int> kept(logits.size());
  std::iota(kept.begin(), kept.end(), 0);
  std::ranges::stable_sort(kept, std::greater(), [&](int id) { return logits[id]; });
  const double peak = logits[kept[0]];
  const auto weight = [&](int id) { return std::exp((logits[id] - peak) / filters.temperature); };
  const auto total = [&] {
    return std::accumulate(kept.begin(), kept.end(), 0.0, [&](double sum, int id) { return sum + weight(id); });
  };
  const auto keep_share = [&](double share) {
    double left = share * total();
    std::size_t count = 0;
    do left -= weight(kept[count++]);
    while (left > 0 && count < kept.size());
    kept.resize(count);
  };
  if (filters.top_k > 0) kept.resize(std::min<std::size_t>(filters.top_k, kept.size()));
  if (filters.top_p < 1) keep_share(filters.top_p);
  std::erase_if(kept, [&](int id) { return weight(id) < filters.min_p; });
  if (filters.typical_p < 1) {
    const double sum = total();
    double entropy = 0;
    for (const int id : kept) entropy -= weight(id) / sum * std::log(weight(id) / sum);
    std::ranges::stable_sort(kept, {}, [&](int id) { return std::abs(-std::log(weight(id) / sum) - entropy); });
    keep_share(filters.typical_p);
  }
  std::vector<double> weights(logits.size());
  for (const int id : kept) weights[id] = weight(id);
  return weights;
}

TEST(Sampler, MatchesTransformers) {
  const json::object file = read_json_file(test::fixture("sampling/filters.json"));
  ASSERT_GT(file.at("cases").as_array().size(), 40);
  for (const json::value& recorded : file.at("cases").as_array()) {
    const auto setting = [&](std::string_view name) {
      const json::value* value = recorded.at("settings").as_object().if_contains(name);
      return value ? std::optional(value->to_number<float>()) : std::nullopt;
    };
    const Sampler sampler({setting("temperature"), static_cast<int>(setting("top_k").value_or(0)), setting("top_p"),
                           setting("min_p"), setting("typical_p"), setting("repetition_penalty")},
                          0, numbers<Token>(recorded.at("prompt")));
    Row row = numbers<float>(recorded.at("logits"));
    const Sample sample = sampler.sample(row, {}, kMaxTopLogprobs);
    // Sampling leaves the weights in the row.
    expect_proportional(row, numbers<double>(recorded.at("probabilities")));
    ASSERT_EQ(sample.row.top().size(), kMaxTopLogprobs);
    for (int i = 0; i < kMaxTopLogprobs; ++i) {
      EXPECT_EQ(sample.row.top()[i].token, recorded.at("top_tokens").at(i).as_int64());
      EXPECT_NEAR(sample.row.top()[i].logprob, recorded.at("top_logprobs").at(i).to_number<double>(), 1e-5);
    }
  }
}

TEST(Filters, MatchAFullSort) {
  std::mt19937 random(1);
  const auto any_of = [&](std::initializer_list<float> values) { return values.begin()[random() % values.size()]; };
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    const Row logits = random_row(random, round % 100 == 0 ? 49'152 : 1 + random() % 1500, any_of({0.1, 1, 4}));
    const Filters filters{any_of({0.5, 1, 2}), static_cast<int>(any_of({0, 0, -1, 1, 40, 700})),
                          any_of({1, 1, 0, 0.5, 0.95}), any_of({0, 0, 0.05, 1}), any_of({1, 1, 0.3, 0.9})};
    Row row = logits;
    logits_to_weights(row, filters);
    expect_proportional(row, naive_weights(logits, filters));
  }
}

TEST(Filters, BreakTiesTowardsTheLowerId) {
  const auto weights = [](const Filters& filters) {
    Row row(4, 3);
    logits_to_weights(row, filters);
    return row;
  };
  EXPECT_THAT(weights({.top_k = 1}), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(weights({.top_p = 0.5}), ElementsAre(1, 1, 0, 0));
  EXPECT_THAT(weights({.typical_p = 0.5}), ElementsAre(1, 1, 1, 1));
  const RowLogprobs logprobs(Row(1000, 3), 3);
  for (Token token = 0; token < 3; ++token) EXPECT_EQ(logprobs.top()[token].token, token);
  EXPECT_THAT(generate(Sampler({.temperature = 0}, 0, {}), {1, 3, 3}, 1), ElementsAre(1));
}

TEST(RowMath, ExponentiatesAccurately) {
  Row row;
  for (int i = 0; i < 86'001; ++i) row.push_back(i * -0.001F);
  Row weights = row;
  exponentiate(weights, 0, 1);
  EXPECT_EQ(weights[0], 1);
  for (std::size_t i = 0; i < row.size(); ++i) ASSERT_NEAR(weights[i] / std::exp(double{row[i]}), 1, 4e-7) << row[i];
}

TEST(PickByWeight, NeverLandsOnAZero) {
  Row weights(1000);
  weights[300] = 0.1;
  weights[301] = 1;
  weights[600] = 0.7;
  EXPECT_EQ(pick_by_weight(weights, 0), 300);
  EXPECT_EQ(pick_by_weight(weights, 0.5), 301);
  EXPECT_EQ(pick_by_weight(weights, std::nextafter(1.0, 0.0)), 600);
}

TEST(Sampler, FollowsTheDistributionAcrossPositionsSeedsAndChoices) {
  constexpr int kDraws = 20'000;
  std::mt19937 random(2);
  const Row logits = random_row(random, 600, 1);
  const std::vector<double> weights = naive_weights(logits, {.temperature = 2, .top_k = 50});
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const auto sampler = [](int seed, int choice) {
    return Sampler({.temperature = 2, .top_k = 50, .seed = seed}, choice, {});
  };
  std::array<std::vector<Token>, 3> draws = {generate(sampler(0, 0), logits, kDraws)};
  for (int i = 0; i < kDraws; ++i) {
    draws[1].push_back(generate(sampler(i, 0), logits, 1)[0]);
    draws[2].push_back(generate(sampler(0, i), logits, 1)[0]);
  }
  for (const std::vector<Token>& tokens : draws) {
    std::map<Token, int> counts;
    for (const Token token : tokens) ++counts[token];
    ASSERT_EQ(counts.size(), 50);
    double chi_squared = 0;
    for (const auto& [token, count] : counts) {
      const double expected = kDraws * weights[token] / total;
      chi_squared += (count - expected) * (count - expected) / expected;
    }
    // With 49 degrees of freedom, each tail beyond these has less than one chance in a thousand.
    EXPECT_GT(chi_squared, 22);
    EXPECT_LT(chi_squared, 88);
  }
}

TEST(Sampler, DependsOnlyOnSeedChoiceAndAcceptedTokens) {
  std::mt19937 random(3);
  const Row logits = random_row(random, 300, 1);
  const Sampling sampling{.top_p = 0.9, .repetition_penalty = 1.2, .frequency_penalty = 0.5, .seed = 7};
  const std::vector<Token> expected = generate(Sampler(sampling, 0, {}), logits, 50);
  EXPECT_NE(generate(Sampler(sampling, 1, {}), logits, 50), expected);
  EXPECT_NE(generate(Sampler({}, 0, {}), logits, 50), generate(Sampler({}, 0, {}), logits, 50));
  const auto replay_with_discarded_samples = [&] {
    Sampler sampler(sampling, 0, {});
    for (const Token token : expected) {
      for (int attempt = 0; attempt < 3; ++attempt) {
        Row row = logits;
        EXPECT_EQ(sampler.sample(row, {}, attempt).token, token);
      }
      sampler.accept(token);
    }
  };
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) thread = std::jthread(replay_with_discarded_samples);
}

TEST(Sampler, AppliesBiasThenPenalties) {
  Sampler sampler({.temperature = 0,
                   .repetition_penalty = 2,
                   .presence_penalty = 0.5,
                   .frequency_penalty = 0.25,
                   .logit_bias = {{1, 2}, {4, -1}}},
                  0, std::vector{0, 0, 3});
  for (const Token token : {2, 1, 2}) sampler.accept(token);
  Row row = {4, 4, 4, -4, 4, 4};
  EXPECT_EQ(sampler.sample(row).token, 5);
  EXPECT_THAT(row, ElementsAre(2, 2.25, 1, -8, 3, 4));
}

TEST(Sampler, TakesLogprobsFromTheRawLogits) {
  const Sampler sampler({.temperature = 0.1, .top_k = 1, .logit_bias = {{0, 50}}}, 0, {});
  Row row = {std::log(0.125F), std::log(0.5F), std::log(0.375F), -kInfinity};
  const Sample sample = sampler.sample(row, std::vector{1}, 20);
  EXPECT_EQ(sample.token, 0);
  EXPECT_NEAR(sample.logprob, std::log(0.125), 1e-6);
  ASSERT_EQ(sample.row.top().size(), 3);
  EXPECT_EQ(sample.row.top()[0].token, 1);
  EXPECT_EQ(sample.row.of(-kInfinity), kLowestLogprob);
}

TEST(Sampler, PicksAUsableTokenFromAnyRowWithAnySettings) {
  std::mt19937 random(4);
  const auto any_of = [&](std::initializer_list<float> values) { return values.begin()[random() % values.size()]; };
  for (int round = 0; round < 5000; ++round) {
    Row logits(1 + random() % (round % 2 ? 4 : 300));
    for (float& logit : logits) logit = any_of({kNan, kNan, -kInfinity, 0, 1, -90, -3e38, round % 3 ? 2 : 3e38F});
    if (round % 7 == 0) logits[random() % logits.size()] = kInfinity;
    const Sampling sampling{.temperature = any_of({0, 1e-44, 1, 3e38}),
                            .top_k = random() % 3,
                            .top_p = any_of({0, 0.5, 1}),
                            .min_p = any_of({0, 1e-44, 1}),
                            .typical_p = any_of({1e-44, 0.5, 1}),
                            .repetition_penalty = any_of({1e-44, 1, 3e38}),
                            .seed = round};
    const std::vector<Token> banned = {0, 100'000};
    const auto usable = [](float logit) { return logit > -kInfinity; };
    const Sampler sampler(sampling, 0, std::vector{1, 2, 500});
    Row row = logits;
    try {
      const Sample sample = sampler.sample(row, banned, 5);
      ASSERT_TRUE(sample.token > 0 && usable(logits.at(sample.token))) << round;
      ASSERT_TRUE(std::isfinite(sample.logprob)) << round;
    } catch (const Error& error) {
      ASSERT_EQ(error.status(), Status::Unknown);
      ASSERT_TRUE(std::none_of(logits.begin() + 1, logits.end(), usable)) << round;
    }
  }
  EXPECT_REFUSED(generate(Sampler({}, 0, {}), Row(100, kNan), 1), "every logit is NaN");
}

TEST(Settings, ErrorsNameTheField) {
  const auto field = [](const Sampling& sampling) -> std::string {
    try {
      validate_sampling(sampling, 100);
    } catch (const Error& error) {
      return error.field();
    }
    return "";
  };
  EXPECT_EQ(field({}), "");
  EXPECT_EQ(field({0, -1, 0, 1, 1, 0.1, -2, 2}), "");
  EXPECT_EQ(field({.logit_bias = {{0, -100}, {99, 100}}}), "");
  for (const float bad : {kNan, kInfinity, -101.0F}) {
    EXPECT_EQ(field({.temperature = bad}), "temperature");
    EXPECT_EQ(field({.top_p = bad}), "top_p");
    EXPECT_EQ(field({.min_p = bad}), "min_p");
    EXPECT_EQ(field({.typical_p = bad}), "typical_p");
    EXPECT_EQ(field({.repetition_penalty = bad}), "repetition_penalty");
    EXPECT_EQ(field({.presence_penalty = bad}), "presence_penalty");
    EXPECT_EQ(field({.frequency_penalty = bad}), "frequency_penalty");
    EXPECT_EQ(field({.logit_bias = {{1, bad}}}), "logit_bias");
  }
  EXPECT_EQ(field({.top_k = -2}), "top_k");
  EXPECT_EQ(field({.top_p = 1.01}), "top_p");
  EXPECT_EQ(field({.typical_p = 0}), "typical_p");
  EXPECT_EQ(field({.repetition_penalty = 0}), "repetition_penalty");
  for (const Token token : {-1, 100}) EXPECT_EQ(field({.logit_bias = {{token, 1}}}), "logit_bias");
}

TEST(Settings, DefaultsFillOnlyWhatIsUnset) {
  const Sampling merged =
      with_defaults({.temperature = 0, .top_k = 0},
                    {.temperature = 0.7, .top_k = 20, .top_p = 0.5, .logit_bias = {{1, 1}}, .seed = 9});
  EXPECT_EQ(merged.temperature, 0);
  EXPECT_EQ(merged.top_k, 0);
  EXPECT_EQ(merged.top_p, 0.5);
  EXPECT_EQ(merged.min_p, std::nullopt);
  EXPECT_EQ(merged.logit_bias.size(), 1);
  EXPECT_EQ(merged.seed, 9);
}

}  // namespace
}  // namespace tickwise
