#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "base/files.h"
#include "formats/safetensors.h"
#include "harness.h"
#include "support/errors.h"
#include "support/families.h"

namespace tickwise::test {
namespace {

Request echoing(Request request) {
  request.echo = true;
  return request;
}

// For each token but the first: its logprob, then those of its alternatives.
std::vector<float> echoed_scores(const Answer& answer) {
  std::vector<float> scores;
  for (const TokenLogprobs& position : answer.echo.value().logprobs) {
    scores.push_back(position.chosen.logprob);
    for (const Logprob& other : position.top) scores.push_back(other.logprob);
  }
  return scores;
}

void expect_same_echoes(const std::vector<Answer>& answers, const std::vector<Answer>& expected) {
  expect_same(answers, expected);
  for (std::size_t i = 0; i < answers.size(); ++i) {
    if (!expected[i].echo) continue;
    EXPECT_EQ(echoed_scores(answers[i]).size(), 3 * (answers[i].usage().prompt_tokens - 1));
    EXPECT_EQ(echoed_scores(answers[i]), echoed_scores(expected[i])) << "request " << i;
    EXPECT_EQ(answers[i].usage().cached_tokens, 0);
  }
}

std::map<std::string, std::vector<float>> recorded_tensors(const std::string& family) {
  const MappedFile file(fixture("models/logits/" + family + ".safetensors"));
  std::map<std::string, std::vector<float>> tensors;
  for (const Tensor& tensor : parse_safetensors(file.bytes()).tensors) {
    std::vector<float>& values = tensors[tensor.name];
    values.resize(tensor.bytes.size() / sizeof(float));
    std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
  }
  return tensors;
}

class EchoOfFamily : public ::testing::TestWithParam<std::string> {
 protected:
  EngineOptions options_ = tiny_options(GetParam());
};

TEST_P(EchoOfFamily, MatchesTransformers) {
  const auto recorded = recorded_tensors(GetParam());
  const std::vector<float>& positions = recorded.at("positions");
  std::vector<Token> prompt(recorded.at("tokens").begin(), recorded.at("tokens").end());
  prompt.push_back(9);
  options_.max_step_tokens = 20;
  Engine engine(options_);
  const Answer answer = ask(engine, echoing(greedy(prompt, 0)));
  const std::size_t width = recorded.at("logits").size() / positions.size();
  ASSERT_GT(positions.size(), 1);
  for (std::size_t index = 0; index < positions.size(); ++index) {
    const std::span<const float> row = std::span(recorded.at("logits")).subspan(index * width, width);
    double sum = 0;
    double squares = 0;
    for (const double logit : row) {
      sum += std::exp(logit);
      squares += logit * logit;
    }
    // Some instruction sets round activations to BF16.
    const double tolerance = 0.1 * std::sqrt(squares / static_cast<double>(width));
    const auto position = static_cast<std::size_t>(positions[index]);
    const TokenLogprobs& scored = answer.echo.value().logprobs.at(position);
    EXPECT_EQ(scored.chosen.token, prompt[position + 1]);
    EXPECT_NEAR(scored.chosen.logprob, row[scored.chosen.token] - std::log(sum), tolerance);
    EXPECT_NEAR(scored.top.at(0).logprob, std::ranges::max(row) - std::log(sum), tolerance);
    EXPECT_NEAR(row[scored.top.at(0).token], std::ranges::max(row), tolerance);
  }
}

TEST_P(EchoOfFamily, GivesAnAnswerTheBitsThatItWasGeneratedWith) {
  Simulation engine(options_);
  const std::vector<Token> prompt = random_tokens(40, 1);
  const Answer generated = engine.ask(greedy(prompt, 30));
  const Answer scored = engine.ask(echoing(greedy(joined(prompt, generated.tokens()), 0)));
  const std::vector<float> scores = echoed_scores(scored);
  ASSERT_EQ(scores.size(), 3 * 69);
  EXPECT_EQ(std::vector(scores.end() - 90, scores.end()), generated.choices[0].logprobs);
  EXPECT_EQ(scored.receipt().cache.miss, (CacheMiss{MissReason::Disabled, 0}));
}

TEST_P(EchoOfFamily, HasTheSameBitsInChunksBesideItsTwinAndWithChoices) {
  options_.max_step_tokens = 24;
  options_.models[0].max_context = 4096;
  const std::vector<Token> prompt = random_tokens(150, 2);
  Request forked = echoing(seeded(prompt, 5, 1));
  forked.n = 3;
  const std::vector<Request> requests = {greedy(prompt, 4), forked, echoing(greedy(prompt, 0)),
                                         echoing(greedy(std::vector{7}, 2)), echoing(greedy(std::vector{7, 8}, 0))};
  Simulation engine(options_);
  const std::vector<Answer> expected = alone(requests, tiny_options(GetParam()));
  expect_same_echoes(engine.run(requests), expected);
  expect_same_echoes(engine.run(requests), expected);
  expect_all_pages_back(engine.stats());
}

TEST_P(EchoOfFamily, HasTheSameBitsWhenItIsPreemptedHalfWay) {
  for (const CacheMode mode : {CacheMode::Off, CacheMode::LiveAndSnapshot}) {
    options_.cache_mode = mode;
    options_.max_step_tokens = 32;
    options_.models[0].kv_tokens = 256;
    options_.models[0].max_context = 256;
    std::vector<Request> requests = {echoing(greedy(random_tokens(200, 3), 3)), greedy(random_tokens(200, 4), 3)};
    requests[0].priority = Priority::Low;
    requests[1].priority = Priority::High;
    Simulation engine(options_);
    std::vector<std::unique_ptr<Generation>> generations;
    generations.push_back(engine.submit(requests[0]));
    for (int step = 0; step < 3; ++step) engine.step();
    generations.push_back(engine.submit(requests[1]));
    const std::vector<Answer> answers = engine.finish(generations);
    expect_same_echoes(answers, alone(requests, options_));
    EXPECT_EQ(answers[0].receipt().preemptions, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Tiny, EchoOfFamily, ::testing::Values("tiny-llama", "gemma3", "qwen35"), family_test_name);

TEST(Echo, ALongPromptStaysWithinTheBackEndsRows) {
  EngineOptions options = tiny_options();
  options.max_step_tokens = 1024;
  Engine engine(options);
  const Answer answer = ask(engine, echoing(greedy(random_tokens(2000, 5), 0)));
  EXPECT_EQ(answer.status(), Status::Ok);
  EXPECT_EQ(answer.echo.value().logprobs.size(), 1999);
}

TEST(Echo, WithoutLogprobsItUsesTheCache) {
  Simulation engine(tiny_options());
  const std::vector<Token> prompt = random_tokens(100, 6);
  Request request = echoing(greedy(prompt, 0));
  engine.ask(request);
  request.logprobs.reset();
  request.n = 2;
  const Answer answer = engine.ask(request);
  EXPECT_EQ(answer.usage().cached_tokens, 99);
  EXPECT_EQ(answer.usage().completion_tokens, 0);
  EXPECT_EQ(answer.echo.value().tokens.size(), 100);
  EXPECT_TRUE(answer.echo.value().logprobs.empty());
  EXPECT_EQ(answer.choices, std::vector(2, ChoiceAnswer{.finish_reason = FinishReason::Length}));
}

TEST(Echo, APromptMayFillTheContextOnlyIfNothingIsGenerated) {
  EngineOptions options = tiny_options();
  options.models[0].max_context = 64;
  options.models[0].kv_tokens = 64;
  Engine engine(options);
  EXPECT_EQ(ask(engine, echoing(greedy(random_tokens(64, 7), 0))).echo.value().logprobs.size(), 63);
  EXPECT_EQ(refusal(engine, echoing(greedy(random_tokens(64, 7), 1))).code(), "context_length_exceeded");
  EXPECT_EQ(refusal(engine, echoing(greedy(random_tokens(65, 7), 0))).code(), "context_length_exceeded");
  EXPECT_EQ(refusal(engine, greedy(random_tokens(5, 7), 0)).field(), "max_tokens");
}

TEST(Echo, CountsAgainstTheMemoryForRequestsUntilItIsRead) {
  EngineOptions options = tiny_options();
  options.memory = 512 << 20;  // Requests get 16 MiB of it, and this one takes over half of that.
  Request request = echoing(greedy(random_tokens(8000, 8), 1));
  request.logprobs = kMaxTopLogprobs;
  Engine engine(options);
  const std::unique_ptr<Generation> unread = engine.submit(request);
  EXPECT_EQ(refusal(engine, request).code(), "queue_full");
  EXPECT_REFUSED(engine.submit(request, *unread), "send smaller batches");
  request.n = kMaxChoices;
  request.stop.assign(kMaxStopStrings, std::string(kMaxStopStringBytes, 'a'));
  EXPECT_EQ(refusal(engine, request).field(), "echo");
}

TEST(StatefulSamplers, TakeDefaultsFromGguf) {
  ModelFiles files = open_model_files(fixture("models/tiny-llama.gguf"));
  files.metadata["general.sampling.xtc_probability"] = 0.5;
  files.metadata["general.sampling.xtc_threshold"] = 0.25;
  files.metadata["general.sampling.mirostat_tau"] = 3;
  files.metadata["general.sampling.mirostat_eta"] = 0.75;
  for (const int version : {1, 2}) {
    files.metadata["general.sampling.mirostat"] = version;
    const Sampling defaults = ModelText(files, {}).sampling_defaults();
    EXPECT_EQ(
        std::tuple(defaults.xtc_probability, defaults.xtc_threshold, defaults.mirostat_tau, defaults.mirostat_eta),
        std::tuple(0.5F, 0.25F, 3.0F, 0.75F));
    EXPECT_EQ(defaults.mirostat.value_or(0), version == 2 ? 2 : 0);
  }
}

TEST(StatefulSamplers, GiveTheSameBitsWithSpeculationAndPreemption) {
  const Sampling kinds[] = {{.dry_multiplier = 0.05, .dry_base = 1.1},
                            {.top_n_sigma = 1, .xtc_probability = 0.1},
                            {.mirostat = 2, .mirostat_tau = 0.3}};
  std::vector<Request> requests;
  for (const Sampling& kind : kinds) {
    Request request = greedy(random_tokens(20, static_cast<int>(requests.size())), 150);
    request.sampling = kind;
    request.sampling.temperature = 0.3;
    request.sampling.seed = 1;
    requests.push_back(repetitive(request));
  }
  EngineOptions options = tiny_options();
  options.speculate = Speculation::Auto;
  options.models[0].kv_tokens = 256;
  options.models[0].max_context = 256;
  Simulation engine(options);
  const std::vector<Answer> answers = engine.run(requests);
  expect_same(answers, alone(requests));
  int preemptions = 0;
  for (const Answer& answer : answers) {
    EXPECT_GT(answer.receipt().speculation.accepted, 0);
    EXPECT_GT(answer.receipt().speculation.drafted, answer.receipt().speculation.accepted);
    preemptions += answer.receipt().preemptions;
  }
  EXPECT_GT(preemptions, 0);
}

}  // namespace
}  // namespace tickwise::test
