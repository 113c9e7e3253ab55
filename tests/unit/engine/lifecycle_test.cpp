#include <gtest/gtest.h>

#include <atomic>
#include <ctime>
#include <future>
#include <random>
#include <thread>

#include "base/files.h"
#include "harness.h"
#include "hold.h"
#include "support/errors.h"

namespace tickwise::test {
namespace {

using namespace std::chrono_literals;

TEST(Cancel, StopsWorkWithinOneStepAndKeepsFinishedPrefill) {
  EngineOptions options = tiny_options();
  options.max_step_tokens = 32;
  const Request request = greedy(random_tokens(200, 0), 50);
  const std::vector<Answer> expected = alone({request});
  for (const int steps : {0, 3, 12}) {  // While queued, in prefill, and in decode.
    SCOPED_TRACE(steps);
    Simulation engine(options);
    const auto generation = engine.submit(request);
    for (int i = 0; i < steps; ++i) engine.step();
    const std::int64_t computed = engine.stats().computed_tokens;
    generation->cancel();
    engine.step();

    const Answer partial = read_all(*generation);
    EXPECT_EQ(partial.status(), Status::Cancelled);
    EXPECT_EQ(partial.choices[0].finish_reason, FinishReason::Cancelled);
    EXPECT_EQ(partial.tokens().empty(), steps < 12);
    EXPECT_EQ(partial.usage().completion_tokens, std::ssize(partial.tokens()));
    EXPECT_EQ(engine.stats().computed_tokens, computed);
    expect_all_pages_back(engine.stats());

    const Answer retry = engine.ask(request);
    expect_same({retry}, expected);
    EXPECT_GE(retry.usage().cached_tokens, std::min<std::int64_t>(computed, 192) / 32 * 32);
    EXPECT_EQ(retry.usage().cached_tokens > 0, steps > 0);
  }
}

TEST(Cancel, FollowsFromDestroyingTheGeneration) {
  Engine engine(tiny_options());
  engine.submit(endless())->next();
  EXPECT_EQ(engine.stats().requests_finished, 1);
  wait_until([&] { return engine.stats().pages_in_use == 0; });
  expect_all_pages_back(engine.stats());
}

TEST(SlowReader, IsPausedAtABoundedBufferAndSlowsNobodyElse) {
  EngineOptions options = tiny_options();
  options.models[0].kv_tokens = 1024;
  Engine engine(options);
  const std::vector<Request> requests = {seeded(random_tokens(10, 0), 700, 1), seeded(random_tokens(600, 1), 400, 2)};
  const auto slow = engine.submit(requests[0]);
  wait_until([&] { return engine.stats().generated_tokens >= std::int64_t{Channel::kCapacity}; });

  const Answer other = ask(engine, requests[1]);  // It needs the slow reader's pages.
  EXPECT_EQ(engine.stats().generated_tokens, std::int64_t{Channel::kCapacity} + 400);
  EXPECT_GT(engine.stats().preemptions, 0);
  expect_same({read_all(*slow), other}, alone(requests));
  expect_all_pages_back(engine.stats());
}

TEST(Timeout, EndsARunningRequestWithItsPartialAnswer) {
  Simulation engine(tiny_options());
  Request request = endless();
  request.timeout = 1h;
  const auto generation = engine.submit(request);
  for (int i = 0; i < 5; ++i) engine.step();
  engine.pass(2 * 3600);
  engine.step();
  const Answer answer = read_all(*generation);
  EXPECT_EQ(answer.status(), Status::DeadlineExceeded);
  EXPECT_EQ(answer.tokens().size(), 5U);
  EXPECT_EQ(answer.choices[0].finish_reason, FinishReason::Error);
  expect_all_pages_back(engine.stats());
}

TEST(Timeout, WakesAnEngineThatSleepsOnAPausedRequest) {
  const EngineOptions options = observed(tiny_options());
  Engine engine(options);
  Request request = endless();
  request.timeout = 200ms;
  request.timeline = options.telemetry->begin({});
  const auto generation = engine.submit(request);
  wait_until([&] { return request.timeline->phase() == Phase::Respond; });
  EXPECT_EQ(read_all(*generation).status(), Status::DeadlineExceeded);

  request.timeline = nullptr;
  request.max_tokens = 3;
  request.timeout = std::chrono::duration<double>(1e300);
  EXPECT_EQ(ask(engine, request).status(), Status::Ok);
}

TEST(Queue, RefusesPastItsLimitWithoutWaitingForAStep) {
  EngineOptions options = tiny_options();
  options.max_queue = 2;
  Engine engine(options);
  const Request request = greedy(random_tokens(5, 0), 2);
  std::optional<Hold> hold(engine);
  const auto first = engine.submit(request);
  const auto second = engine.submit(request);
  const Error error = refusal(engine, request);
  EXPECT_EQ(error.status(), Status::ResourceExhausted);
  EXPECT_THAT(error.what(), ::testing::HasSubstr("2 waiting requests (--max-queue)"));
  EXPECT_EQ(engine.stats().requests_waiting, 2);

  hold.reset();
  EXPECT_EQ(read_all(*first).status(), Status::Ok);
  EXPECT_EQ(read_all(*second).status(), Status::Ok);
  EXPECT_EQ(ask(engine, request).status(), Status::Ok);
}

TEST(Queue, RefusesWhenItsRequestsFillTheirShareOfMemory) {
  Engine engine(tiny_options());
  Request large = greedy(random_tokens(8000, 0), 1);
  large.n = kMaxChoices;
  std::vector<std::unique_ptr<Generation>> waiting;
  {
    const Hold hold(engine);
    EXPECT_REFUSED(while (true) waiting.push_back(engine.submit(large)), "of the memory budget (--memory)");
    EXPECT_LT(waiting.size(), 20U);
    for (const auto& generation : waiting) generation->cancel();
  }
  for (const auto& generation : waiting) read_all(*generation);
  EXPECT_EQ(ask(engine, greedy(random_tokens(5, 0), 2)).status(), Status::Ok);
}

TEST(Fault, InTheBackEndEndsThatStepsRequestsAndNoMore) {
  Simulation engine(tiny_options());
  const Request request = greedy(random_tokens(70, 0), 20);
  const auto victim = engine.submit(request);
  for (int i = 0; i < 5; ++i) engine.step();
  engine.fail_next_batch();
  engine.step();
  const Answer answer = read_all(*victim);
  EXPECT_EQ(answer.status(), Status::Unknown);
  EXPECT_THAT(answer.final->error->what(), ::testing::HasSubstr("the device is lost"));
  EXPECT_EQ(answer.choices[0].finish_reason, FinishReason::Error);
  expect_all_pages_back(engine.stats());
  expect_same({engine.ask(request)}, alone({request}));
}

// A copy of the tiny model in which reading `token` makes every logit NaN.
std::filesystem::path model_poisoned_at(Token token, const TempDir& folder) {
  const ModelFiles files = open_model_files(fixture("models/tiny-llama"));
  const Tensor& table = files.tensors.at("model.embed_tokens.weight");
  const std::size_t row = row_bytes(table.type, table.shape[1]);
  std::string weights(table.file->text());
  weights.replace(table.bytes.data() - table.file->bytes().data() + token * row, row, row, '\xFF');
  std::filesystem::copy(files.path, folder.path());
  return folder.write("model.safetensors", weights).parent_path();
}

TEST(Fault, InOneRowOfLogitsEndsOnlyItsRequest) {
  const std::vector<Request> requests = {greedy(random_tokens(8, 0), 10), greedy(random_tokens(8, 1), 10)};
  const std::vector<Answer> sound = alone(requests);
  const TempDir folder;
  EngineOptions options = tiny_options();
  options.models[0].source = model_poisoned_at(sound[0].tokens()[4], folder);
  Simulation engine(options);
  const std::vector<Answer> answers = engine.run(requests);

  EXPECT_EQ(answers[0].status(), Status::Unknown);
  EXPECT_EQ(answers[0].tokens(), std::vector(sound[0].tokens().begin(), sound[0].tokens().begin() + 5));
  EXPECT_EQ(answers[0].choices[0].finish_reason, FinishReason::Error);
  expect_same({answers[1], engine.ask(requests[1])}, {sound[1], sound[1]});
  expect_all_pages_back(engine.stats());
}

TEST(Shutdown, EndsRequestsInFlightAndTheirReadersOutliveIt) {
  std::unique_ptr<Generation> generation;
  {
    Engine engine(tiny_options());
    generation = engine.submit(endless());
  }
  EXPECT_EQ(read_all(*generation).status(), Status::Unavailable);
  generation->cancel();
}

TEST(Idle, AnEngineUsesNoProcessorTime) {
  EngineOptions options = tiny_options();
  options.threads = 3;
  Engine engine(options);
  const auto paused = engine.submit(endless());
  wait_until([&] { return engine.stats().generated_tokens >= std::int64_t{Channel::kCapacity}; });
  // Threads may spin for a moment after their last work. Ones that never stop would fail every round.
  bool quiet = false;
  for (int round = 0; round < 50 && !quiet; ++round) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(100ms);
    quiet = std::clock() - before < CLOCKS_PER_SEC / 1000;
  }
  EXPECT_TRUE(quiet);
}

class TwoModels : public ::testing::Test {
 protected:
  static EngineOptions options() {
    EngineOptions options = tiny_options();
    options.models.push_back({.source = fixture("models/tiny-draft"), .alias = "other", .load_at_start = false});
    options.threads = 2;
    options.speculate = Speculation::Auto;
    return options;
  }

  static Request for_model(std::string model, Request request = greedy(random_tokens(70, 0), 10)) {
    request.model = std::move(model);
    return request;
  }

  Engine engine_{options()};
};

TEST_F(TwoModels, AreChosenByNameAndShareNoPages) {
  EXPECT_EQ(refusal(engine_, for_model("gpt-4")).code(), "model_not_found");
  EXPECT_EQ(refusal(engine_, for_model("")).code(), "model_not_found");
  EXPECT_EQ(refusal(engine_, for_model("other")).status(), Status::Unavailable);
  EXPECT_REFUSED(engine_.load(fixture("models/qwen2").string()), "there is no model named");
  EXPECT_FALSE(engine_.models()[1].loaded);
  EXPECT_EQ(engine_.resolve("other"), "other");

  engine_.load("other");
  engine_.load("other");
  EXPECT_TRUE(engine_.models()[1].loaded);
  expect_same(ask_together(engine_, {for_model("tiny-llama"), for_model("other")}),
              {alone({for_model("")})[0], alone({for_model("")}, tiny_options("tiny-draft"))[0]});
}

TEST_F(TwoModels, UnloadingWaitsForItsRequestsWhileTheOtherServes) {
  const std::int64_t pages_of_one = engine_.stats().pages_free;
  engine_.load("other");
  const auto running = engine_.submit(for_model("other", greedy(random_tokens(5, 0), 600)));
  auto unloading = std::async(std::launch::async, [&] { engine_.unload("other"); });
  wait_until([&] { return !engine_.models()[1].loaded; });

  EXPECT_EQ(refusal(engine_, for_model("other")).status(), Status::Unavailable);
  EXPECT_EQ(ask(engine_, for_model("tiny-llama")).status(), Status::Ok);
  EXPECT_EQ(unloading.wait_for(0s), std::future_status::timeout);
  EXPECT_EQ(read_all(*running).tokens().size(), 600U);
  unloading.get();
  EXPECT_EQ(engine_.stats().pages_free + engine_.stats().pages_cached, pages_of_one);

  engine_.load("other");
  EXPECT_EQ(ask(engine_, for_model("other")).status(), Status::Ok);
}

TEST_F(TwoModels, EveryRequestEndsOnceUnderManyThreads) {
  const std::vector<Answer> expected = alone({for_model("")});
  const auto client = [&](int seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 20; ++i) {
      expect_same({ask(engine_, for_model("tiny-llama"))}, expected);
      try {
        const auto generation = engine_.submit(for_model("other", seeded(random_tokens(40, i), 30, i)));
        generation->on_ready([] {});
        if (random() % 3 == 0) generation->cancel();
        if (random() % 3 != 0) read_all(*generation);
      } catch (const Error& error) {
        EXPECT_EQ(error.status(), Status::Unavailable);
      }
    }
  };
  std::vector<std::future<void>> clients(4);
  for (int i = 0; i < 4; ++i) clients[i] = std::async(std::launch::async, client, i);
  for (const std::future<void>& running : clients) {
    do {
      engine_.load("other");
      running.wait_for(10ms);
      engine_.unload("other");
    } while (running.wait_for(0s) != std::future_status::ready);
  }
  for (std::future<void>& running : clients) running.get();
  EXPECT_EQ(engine_.stats().requests_finished, 4 * 20 * 2);
  expect_all_pages_back(engine_.stats());
}

}  // namespace
}  // namespace tickwise::test
