// DRY, XTC, top-n-sigma and Mirostat 2.

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "base/json.h"
#include "sampling/sampler.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/tokenizer.h"

namespace tickwise {
namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();

class LocalSamplers : public ::testing::Test {
 protected:
  using Logits = std::vector<float>;

  static json::array recorded(std::string_view name) {
    return read_json_file(test::fixture("sampling/llama_samplers.json")).at(name).as_array();
  }

  template <class Value>
  static std::vector<Value> list_of(const json::value& array) {
    std::vector<Value> values;
    for (const json::value& item : array.as_array()) values.push_back(item.to_number<Value>());
    return values;
  }

  static Logits logits_of(const json::value& array) {
    Logits logits;
    for (const json::value& item : array.as_array())
      logits.push_back(item.is_null() ? kMasked : item.to_number<float>());
    return logits;
  }

  // Sampling leaves the weights in the row.
  static std::vector<Token> kept_by(const Sampler& sampler, Logits row) {
    sampler.sample(row);
    std::vector<Token> kept;
    for (Token token = 0; token < std::ssize(row); ++token) {
      if (row[token] > 0) kept.push_back(token);
    }
    return kept;
  }

  // Of each token, after a text of which the first half is the prompt.
  Logits penalties(Sampling sampling, std::span<const Token> text) const {
    sampling.temperature = 0;
    Sampler sampler(sampling, 0, text.first(text.size() / 2), tokenizer_.get());
    for (const Token token : text.subspan(text.size() / 2)) sampler.accept(token);
    Logits row(tokenizer_->size());
    sampler.sample(row);
    for (float& logit : row) logit = -logit;
    return row;
  }

  std::vector<Token> letters(std::string_view text) const {
    std::vector<Token> tokens;
    for (const char letter : text) tokens.push_back(tokenizer_->encode({.text = std::string(1, letter)}, false).at(0));
    return tokens;
  }

  const std::unique_ptr<Tokenizer> tokenizer_ =
      load_tokenizer(open_model_files(test::fixture("models/tiny-llama.gguf")));
};

TEST_F(LocalSamplers, DryMatchesLlamaCpp) {
  int penalised = 0;
  for (const json::value& each : recorded("dry")) {
    Sampling sampling{.dry_multiplier = each.at("multiplier").to_number<float>(),
                      .dry_base = each.at("base").to_number<float>(),
                      .dry_allowed_length = each.at("allowed_length").to_number<int>(),
                      .dry_penalty_last_n = each.at("last_n").to_number<int>()};
    std::vector<std::string>& breakers = sampling.dry_sequence_breakers.emplace();
    for (const json::value& breaker : each.at("breakers").as_array()) breakers.emplace_back(breaker.as_string());
    Logits expected(tokenizer_->size());
    for (const json::value& pair : each.at("penalties").as_array()) {
      expected.at(pair.at(0).as_int64()) = pair.at(1).to_number<float>();
      ++penalised;
    }
    EXPECT_THAT(penalties(sampling, list_of<Token>(each.at("tokens"))),
                ::testing::Pointwise(::testing::FloatEq(), expected));
  }
  EXPECT_GT(penalised, 50);
}

TEST_F(LocalSamplers, DryFindsTheRunsThatASearchOfAllPairsFinds) {
  std::mt19937 random(5);
  for (int round = 0; round < 500; ++round) {
    std::vector<Token> text(random() % 40);
    for (Token& token : text) token = 100 + static_cast<Token>(random() % (1 + round % 3));
    const int allowed = round % 4;
    Logits expected(tokenizer_->size());
    for (int next = 1; next < std::ssize(text); ++next) {
      int run = 0;
      while (run < next && text[next - 1 - run] == text[text.size() - 1 - run]) ++run;
      if (run >= allowed) expected[text[next]] = std::max(expected[text[next]], std::ldexp(1.0F, run - allowed));
    }
    const Sampling sampling{.dry_multiplier = 1,
                            .dry_base = 2,
                            .dry_allowed_length = allowed,
                            .dry_penalty_last_n = -1,
                            .dry_sequence_breakers = std::vector<std::string>{""}};
    ASSERT_EQ(penalties(sampling, text), expected) << round;
  }
}

TEST_F(LocalSamplers, ABreakerOfTheGreatestLengthEndsARunAcrossTokens) {
  const std::string breaker = std::string(kMaxDryBreakerBytes - 1, 'x') + "y";
  const std::vector<Token> text = letters(breaker + "abcd" + breaker + "abc");
  const Sampling sampling{
      .dry_multiplier = 1, .dry_base = 2, .dry_penalty_last_n = -1, .dry_sequence_breakers = std::vector{breaker}};
  EXPECT_EQ(penalties(sampling, text)[letters("d")[0]], 2);
}

TEST_F(LocalSamplers, DryLeavesTheOnlyAllowedTokenUsableAfterAMillionRepeats) {
  const std::vector<Token> text(1'000'000, 100);
  const Sampler sampler({.dry_multiplier = 3e38, .dry_base = 3e38, .dry_penalty_last_n = -1}, 0, text,
                        tokenizer_.get());
  Logits row(tokenizer_->size(), kMasked);
  row[100] = 1;
  Logits with_another = row;
  with_another[7] = -1e6;
  EXPECT_EQ(sampler.sample(row).token, 100);
  EXPECT_EQ(sampler.sample(with_another).token, 7);
}

TEST_F(LocalSamplers, TopNSigmaAndXtcKeepWhatLlamaCppKeeps) {
  const json::array cases = recorded("filters");
  ASSERT_GT(cases.size(), 30);
  for (const json::value& each : cases) {
    const json::value* sigmas = each.as_object().if_contains("top_n_sigma");
    const Sampling sampling =
        sigmas != nullptr
            ? Sampling{.temperature = 3, .top_n_sigma = sigmas->to_number<float>()}
            : Sampling{.xtc_probability = 1, .xtc_threshold = each.at("xtc_threshold").to_number<float>()};
    EXPECT_EQ(kept_by(Sampler(sampling, 0, {}), logits_of(each.at("logits"))), list_of<Token>(each.at("kept")));
  }
}

TEST_F(LocalSamplers, XtcTossesItsOwnCoin) {
  // It leaves 1 and 2, at 3 to 1. If the toss were the pick's number, it would always be followed by 1.
  const Logits logits = {std::log(0.8F), std::log(0.15F), std::log(0.05F)};
  Sampler sampler({.xtc_probability = 0.3, .seed = 1}, 0, {});
  std::array<int, 3> when_applied{};
  for (int draw = 0; draw < 10'000; ++draw) {
    Logits row = logits;
    const Sample sample = sampler.sample(row);
    if (row[0] == 0) ++when_applied[sample.token];
    sampler.accept(sample);
  }
  EXPECT_EQ(when_applied[0], 0);
  EXPECT_NEAR(when_applied[1], 2250, 170);
  EXPECT_NEAR(when_applied[2], 750, 110);
}

TEST_F(LocalSamplers, MirostatLearnsAsLlamaCppDoes) {
  const json::array cases = recorded("mirostat");
  ASSERT_EQ(cases.size(), 6);
  for (const json::value& each : cases) {
    Sampler sampler({.top_k = 1,
                     .mirostat = 2,
                     .mirostat_tau = each.at("tau").to_number<float>(),
                     .mirostat_eta = each.at("eta").to_number<float>(),
                     .seed = 1},
                    0, {});
    const json::array& rows = each.at("rows").as_array();
    const std::vector<Token> picked = list_of<Token>(each.at("picked"));
    for (std::size_t step = 0; step < picked.size(); ++step) {
      Logits row = logits_of(rows[step % rows.size()]);
      ASSERT_EQ(kept_by(sampler, row).size(), each.at("kept").at(step).as_int64()) << step;
      // Its random numbers are other ones, so we go on from its pick.
      Sample sample = sampler.sample(row);
      sample.surprise = sample.surprise.value() + std::log2(row[sample.token] / row[picked[step]]);
      sample.token = picked[step];
      sampler.accept(sample);
    }
  }
}

TEST_F(LocalSamplers, OnlyAcceptedSamplesChangeWhatComesNext) {
  std::mt19937 random(6);
  Logits logits(12);
  for (float& logit : logits) logit = std::normal_distribution<float>()(random);
  const auto generate = [&](const Sampling& sampling, int discarded) {
    Sampler sampler(sampling, 0, {}, tokenizer_.get());
    std::vector<Token> tokens;
    while (tokens.size() < 200) {
      for (int attempt = 0; attempt < discarded; ++attempt) kept_by(sampler, Logits(12, 1));
      Logits row = logits;
      const Sample sample = sampler.sample(row);
      sampler.accept(sample);
      tokens.push_back(sample.token);
    }
    return tokens;
  };
  for (const Sampling& sampling :
       {Sampling{.dry_multiplier = 2, .seed = 1}, Sampling{.xtc_probability = 0.5, .seed = 1},
        Sampling{.mirostat = 2, .mirostat_tau = 2, .seed = 1}}) {
    EXPECT_EQ(generate(sampling, 2), generate(sampling, 0));
    EXPECT_NE(generate(sampling, 0), generate({.seed = 1}, 0));
  }
}

TEST_F(LocalSamplers, PickAnUnmaskedTokenWithAnySettings) {
  std::mt19937 random(7);
  const auto any_of = [&](std::initializer_list<float> values) { return values.begin()[random() % values.size()]; };
  for (int round = 0; round < 2000; ++round) {
    const Sampling sampling{.temperature = any_of({0, 1e-44, 1, 3e38}),
                            .top_p = any_of({0.5, 1}),
                            .top_n_sigma = any_of({-1, 1e-44, 1, 3e38}),
                            .dry_multiplier = any_of({0, 1, 3e38}),
                            .dry_base = any_of({1, 3e38}),
                            .dry_allowed_length = random() % 2 ? 0 : std::numeric_limits<int>::max(),
                            .xtc_probability = any_of({0, 1}),
                            .xtc_threshold = any_of({0, 0.1, 0.5, 1}),
                            .mirostat = random() % 2 * 2,
                            .mirostat_tau = any_of({0, 5, 3e38}),
                            .mirostat_eta = any_of({0, 1}),
                            .seed = round};
    validate_sampling(sampling, tokenizer_->size());
    Sampler sampler(sampling, 0, std::vector{1, 2, 500}, tokenizer_.get());
    for (int step = 0; step < 8; ++step) {
      Logits logits(1 + random() % 6);
      for (float& logit : logits) logit = any_of({std::nanf(""), kMasked, kMasked, 0, 1, -90, -3e38, 3e38});
      logits[random() % logits.size()] = any_of({0, -3e38, -kMasked});
      Logits row = logits;
      const Sample sample = sampler.sample(row);
      ASSERT_GT(logits.at(sample.token), kMasked) << round;
      ASSERT_TRUE(std::isfinite(sample.surprise.value_or(0))) << round;
      sampler.accept(sample);
    }
  }
}

TEST_F(LocalSamplers, ErrorsNameTheField) {
  using Strings = std::vector<std::string>;
  EXPECT_REFUSED(validate_sampling({.top_n_sigma = kMasked}, 1), "top_n_sigma: must be");
  EXPECT_REFUSED(validate_sampling({.dry_multiplier = -1}, 1), "dry_multiplier: must be");
  EXPECT_REFUSED(validate_sampling({.dry_base = 0.9}, 1), "dry_base: must be");
  EXPECT_REFUSED(validate_sampling({.dry_allowed_length = -1}, 1), "dry_allowed_length: must be");
  EXPECT_REFUSED(validate_sampling({.dry_penalty_last_n = -2}, 1), "dry_penalty_last_n: must be");
  EXPECT_REFUSED(validate_sampling({.dry_sequence_breakers = Strings(65)}, 1), "dry_sequence_breakers: at most 64");
  EXPECT_REFUSED(validate_sampling({.dry_sequence_breakers = Strings{std::string(65, 'a')}}, 1), "at most 64 bytes");
  EXPECT_REFUSED(validate_sampling({.xtc_probability = 1.1}, 1), "xtc_probability: must be");
  EXPECT_REFUSED(validate_sampling({.xtc_threshold = std::nanf("")}, 1), "xtc_threshold: must be");
  EXPECT_REFUSED(validate_sampling({.mirostat = 1}, 1), "mirostat: must be 0 for off or 2");
  EXPECT_REFUSED(validate_sampling({.mirostat_tau = -1}, 1), "mirostat_tau: must be");
  EXPECT_REFUSED(validate_sampling({.mirostat_eta = 2}, 1), "mirostat_eta: must be");
}

}  // namespace
}  // namespace tickwise
