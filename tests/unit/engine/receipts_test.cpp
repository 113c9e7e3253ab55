#include <gmock/gmock.h>

#include "base/json.h"
#include "harness.h"
#include "hold.h"
#include "support/scrape.h"

// Answer::add checks the sums of every receipt in every test. These check the values, on the simulated clock.
namespace tickwise::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr double kMs = 0.005;  // A timeline rounds each reading to a microsecond.

// The sum of the series of one name whose labels include `label`.
double metric(const telemetry::Telemetry& telemetry, const std::string& name, std::string_view label = "") {
  double sum = 0;
  int found = 0;
  for (const auto& [series, value] : parse_scrape(telemetry.metrics(telemetry::MetricsFormat::Text))) {
    if (series.substr(0, series.find('{')) != "tickwise_" + name || series.find(label) == std::string::npos) continue;
    sum += value;
    ++found;
  }
  EXPECT_GT(found, 0) << name << " " << label;
  return sum;
}

double batch_ms(const Simulation& engine, std::size_t first = 0) {
  double seconds = 0;
  for (const Timing& batch : std::span(engine.batches()).subspan(first)) seconds += batch.seconds;
  return 1000 * seconds;
}

EngineOptions small_pool(int tokens, CacheMode mode = CacheMode::Live) {
  EngineOptions options = tiny_options();
  options.models[0].kv_tokens = tokens;
  options.cache_mode = mode;
  return options;
}

Answer finish(Simulation& engine, Generation& generation) {
  while (engine.step()) continue;
  return read_all(generation);
}

TEST(Receipt, OfALoneRequestEqualsTheClockAndTheBatches) {
  Simulation engine(tiny_options());
  const auto generation = engine.submit(greedy(random_tokens(64, 0), 5));
  engine.pass(0.007);
  for (int i = 0; i < 3; ++i) engine.step();
  engine.pass(0.1);
  const Receipt receipt = finish(engine, *generation).receipt();

  const double prefill = 90;  // 30 ms, and as much again for each 32 tokens.
  const double gap = 30 * (1 + 1 / 32.0);
  EXPECT_EQ(receipt.id, generation->id());
  EXPECT_NEAR(receipt.queue_ms[WaitReason::Step], 7, kMs);
  EXPECT_NEAR(receipt.phases_ms[Phase::Prefill], prefill, kMs);
  EXPECT_NEAR(receipt.phases_ms[Phase::Decode], 4 * gap + 100, kMs);
  EXPECT_NEAR(receipt.e2e_ms, 7 + prefill + 4 * gap + 100, kMs);
  EXPECT_NEAR(*receipt.ttft_ms, 7 + prefill, kMs);
  EXPECT_NEAR(*receipt.itl_avg_ms, gap + 25, kMs);
  EXPECT_NEAR(*receipt.itl_p99_ms, gap + 100, 0.02 * (gap + 100));
  EXPECT_NEAR(*receipt.prefill_tokens_per_second, 64 / 0.09, 0.1);
  EXPECT_NEAR(*receipt.decode_tokens_per_second, 4000 / (4 * gap + 100), 0.01);
  EXPECT_NEAR(receipt.engine_ms.backend, batch_ms(engine), kMs);
  EXPECT_NEAR(receipt.engine_ms.overhead, 100, kMs);
  EXPECT_EQ(receipt.shared_ms.others_prefill + receipt.shared_ms.others_decode, 0);
  EXPECT_EQ(receipt.cache.source, CacheSource::None);
  EXPECT_EQ(receipt.cache.miss, (CacheMiss{MissReason::Cold, 0}));
}

TEST(Receipt, EndsWithTheClockHoweverTheRequestEnds) {
  for (const Status outcome : {Status::Cancelled, Status::DeadlineExceeded, Status::Unknown}) {
    for (const int steps : {0, 2, 10}) {  // While queued, in prefill, and in decode.
      SCOPED_TRACE(::testing::Message() << status_name(outcome) << " after " << steps);
      EngineOptions options = tiny_options();
      options.max_step_tokens = 32;
      Simulation engine(options);
      Request request = greedy(random_tokens(100, 0), 50);
      request.timeout = 10s;
      request.n = 2;
      const double start = engine.now();
      const auto generation = engine.submit(request);
      for (int i = 0; i < steps; ++i) engine.step();
      engine.pass(outcome == Status::DeadlineExceeded ? 11 : 1);
      if (outcome == Status::Cancelled) generation->cancel();
      if (outcome == Status::Unknown) engine.fail_next_batch();
      const Receipt receipt = finish(engine, *generation).receipt();
      EXPECT_EQ(receipt.outcome, outcome);
      EXPECT_NEAR(receipt.e2e_ms, 1000 * (engine.now() - start), kMs);
      EXPECT_GE(receipt.phases_ms[steps == 0 ? Phase::Queue : steps == 2 ? Phase::Prefill : Phase::Decode], 999);
      EXPECT_EQ(metric(engine.telemetry(), "requests_total", status_name(outcome)), 1);
      EXPECT_EQ(metric(engine.telemetry(), "requests_in_flight"), 0);
    }
  }
}

TEST(Receipt, OfASlowReaderHasThePauseAndNobodyElsesWork) {
  Simulation engine(tiny_options());
  const auto slow = engine.submit(greedy(random_tokens(10, 0), Channel::kCapacity + 5));
  while (engine.step()) continue;
  const double paused = engine.now();
  engine.ask(greedy(random_tokens(64, 1), 3));
  const double resumed = engine.now();
  Answer answer;
  while (const std::optional<Event> event = slow->poll()) answer.add(*event);
  while (engine.step()) continue;
  const Receipt receipt = read_all(*slow, answer).receipt();
  EXPECT_NEAR(receipt.paused_ms, 1000 * (resumed - paused), kMs);
  EXPECT_EQ(receipt.shared_ms.others_prefill, 0);
}

TEST(Receipt, HasTheTimeAndTheSourceOfRestoredPages) {
  Simulation engine(small_pool(1024, CacheMode::Snapshot));
  const Request request = greedy(random_tokens(97, 0), 1);
  engine.ask(request);
  const Receipt receipt = engine.ask(request).receipt();
  EXPECT_EQ(receipt.cache.source, CacheSource::Snapshot);
  EXPECT_EQ(receipt.cached_tokens, 96);
  EXPECT_EQ(receipt.cache.miss, std::nullopt);
  EXPECT_NEAR(receipt.phases_ms[Phase::Cache], 3 * 0.02, kMs);
  EXPECT_EQ(metric(engine.telemetry(), "cached_tokens_total", "snapshot"), 96);
  EXPECT_NEAR(metric(engine.telemetry(), "step_stage_seconds_sum", "cache_query"), 3 * 20e-6, 1e-8);
  EXPECT_NEAR(metric(engine.telemetry(), "step_stage_seconds_sum", "cache_insert"), 4 * 20e-6, 1e-8);
}

TEST(Receipt, CountsGuessesAsTheBatchesHadThem) {
  EngineOptions options = tiny_options();
  options.speculate = Speculation::Auto;
  options.models[0].draft = fixture("models/tiny-draft");
  Simulation engine(options);
  const Receipt receipt = engine.ask(greedy(random_tokens(20, 0), 100)).receipt();
  int steps = 0;
  int rows = 0;
  double draft_seconds = 0;
  for (const Timing& batch : engine.batches()) {
    const bool of_draft_model = batch.seconds < 0.03;
    draft_seconds += of_draft_model ? batch.seconds : 0;
    steps += of_draft_model ? 0 : 1;
    rows += of_draft_model ? 0 : batch.shape.logit_rows;
  }
  ASSERT_LT(steps, 100);
  EXPECT_EQ(receipt.speculation.drafted, rows - steps);
  EXPECT_EQ(receipt.speculation.accepted, 100 - steps);
  EXPECT_NEAR(receipt.engine_ms.backend, batch_ms(engine), kMs);
  const telemetry::Telemetry& telemetry = engine.telemetry();
  EXPECT_EQ(metric(telemetry, "drafted_tokens_total"), rows - steps);
  EXPECT_EQ(metric(telemetry, "accepted_tokens_total"), 100 - steps);
  EXPECT_EQ(metric(telemetry, "step_tokens_sum", "draft"), rows - steps);
  EXPECT_EQ(metric(telemetry, "dispatches_total", "cpu"), engine.batches().size());
  EXPECT_NEAR(metric(telemetry, "speculation_seconds_sum", "draft"), draft_seconds, 1e-6);
}

TEST(Verdict, NamesAFullQueue) {
  EngineOptions options = observed(tiny_options());
  options.max_queue = 1;
  Engine engine(options);
  const Hold hold(engine);
  const auto queued = engine.submit(greedy(random_tokens(5, 0), 1));
  Request request = greedy(random_tokens(5, 1), 1);
  request.timeline = options.telemetry->begin({});
  EXPECT_EQ(refusal(engine, request).code(), "queue_full");
  EXPECT_EQ(request.timeline->receipt().outcome, Status::ResourceExhausted);
  EXPECT_THAT(request.timeline->receipt().verdict, HasSubstr("the queue was full (--max-queue"));
}

TEST(Verdict, NamesAWaitForKvMemory) {
  Simulation engine(small_pool(256));
  const std::vector<Answer> answers = engine.run({greedy(random_tokens(150, 0), 60), greedy(random_tokens(160, 1), 2)});
  EXPECT_NEAR(answers[1].receipt().queue_ms[WaitReason::KvMemory], answers[0].receipt().e2e_ms, kMs);
  EXPECT_THAT(answers[1].receipt().verdict, ContainsRegex("^[0-9]+% waiting for KV memory"));
  EXPECT_EQ(engine.telemetry().steps(0, 100).at(5).at_pointer("/waiting/kv_memory"), 1);
}

TEST(Verdict, NamesANeighboursLongPrompt) {
  Simulation engine(tiny_options());
  const auto stream = engine.submit(greedy(random_tokens(5, 0), 6));
  engine.step();
  const auto neighbour = engine.submit(greedy(random_tokens(2000, 1), 1));
  const Receipt receipt = finish(engine, *stream).receipt();
  double others = 0;
  for (const Timing& batch : std::span(engine.batches()).subspan(1, 5)) {
    others += 1000 * batch.seconds * (batch.shape.tokens - 1) / batch.shape.tokens;
  }
  EXPECT_NEAR(receipt.shared_ms.others_prefill, others, kMs);
  EXPECT_THAT(receipt.verdict, ContainsRegex("^[0-9]+% behind other requests' prompts"));
  EXPECT_GT(read_all(*neighbour).receipt().shared_ms.others_decode, 0);
}

TEST(Verdict, NamesAPreemption) {
  Simulation engine(small_pool(256));
  const std::vector<Request> requests = {greedy(random_tokens(20, 0), 200), greedy(random_tokens(20, 1), 140)};
  const std::vector<Answer> answers = engine.run(requests);
  expect_same(answers, alone(requests));
  const Receipt& receipt = answers[1].receipt();
  int computed = 0;
  double alone_ms = 0;
  for (const Timing& batch : engine.batches()) computed += batch.shape.tokens;
  // It stands still from the first batch that lacks it, through the one that computes its tokens again.
  for (auto batch = std::ranges::find(engine.batches(), 1, [](const Timing& each) { return each.shape.tokens; });;
       ++batch) {
    alone_ms += 1000 * batch->seconds;
    if (batch->shape.tokens > 1) break;
  }
  EXPECT_EQ(answers[0].receipt().preemptions, 0);
  EXPECT_EQ(receipt.preemptions, 1);
  EXPECT_EQ(receipt.recomputed_tokens, computed - (20 + 199) - (20 + 139));
  EXPECT_EQ(receipt.prefill_tokens, 20);
  EXPECT_NEAR(receipt.phases_ms[Phase::Preempted], alone_ms, 0.1);
  EXPECT_THAT(receipt.verdict, HasSubstr("preempted 1 time for KV memory"));
  EXPECT_EQ(metric(engine.telemetry(), "preemptions_total"), 1);
  EXPECT_EQ(metric(engine.telemetry(), "recomputed_tokens_total"), receipt.recomputed_tokens);
}

TEST(Verdict, NamesTheTokenAtWhichASystemPromptWasEdited) {
  Engine engine(tiny_options());
  const auto chat = [](const std::string& day) {
    return Chat{.messages = {{"system", "You are a helpful assistant, and answer briefly and kindly. Today is " + day},
                             {"user", std::string(300, 'x')}}};
  };
  const std::vector<Token> before = engine.tokenize("", chat("Monday"));
  const int at =
      static_cast<int>(std::ranges::mismatch(before, engine.tokenize("", chat("Friday"))).in1 - before.begin());
  ASSERT_NE(at % kPageTokens, 0);
  ask(engine, greedy(chat("Monday"), 2));
  const Receipt receipt = ask(engine, greedy(chat("Friday"), 2)).receipt();
  EXPECT_EQ(receipt.type, RequestType::Chat);
  EXPECT_EQ(receipt.cache.source, CacheSource::Live);
  EXPECT_EQ(receipt.cache.miss, (CacheMiss{MissReason::Diverged, at}));
  EXPECT_THAT(receipt.verdict, HasSubstr("differs from the cached one at token " + std::to_string(at)));
  EXPECT_GT(receipt.phases_ms[Phase::Template], 0);
  EXPECT_GT(receipt.phases_ms[Phase::Tokenize], 0);

  Request stranger = greedy(chat("Friday"), 2);
  stranger.caller.cache_group = "other";
  EXPECT_EQ(ask(engine, stranger).receipt().cache.miss, (CacheMiss{MissReason::Cold, 0}));
}

TEST(Verdict, NamesAnEvictedPrefix) {
  Simulation engine(small_pool(256));
  const Request request = greedy(random_tokens(192, 0), 1);
  engine.ask(request);
  engine.ask(greedy(random_tokens(192, 1), 1));
  EXPECT_EQ(metric(engine.telemetry(), "evicted_blocks_total"), 6 + 6 - 8);
  const Receipt receipt = engine.ask(request).receipt();
  EXPECT_EQ(receipt.cache.miss, (CacheMiss{MissReason::Evicted, 64}));
  EXPECT_THAT(receipt.verdict, HasSubstr("evicted from token 64 on (--kv-tokens"));
  EXPECT_EQ(metric(engine.telemetry(), "cache_misses_total", "evicted"), 1);
  EXPECT_EQ(metric(engine.telemetry(), "cache_misses_total", "cold"), 2);
  EXPECT_EQ(metric(engine.telemetry(), "prefix_match_tokens_sum"), 64);
}

TEST(Steps, AreRecordedAsTheBackEndRanThemWithoutTheWarmUp) {
  Simulation engine(small_pool(256));
  const telemetry::Telemetry& telemetry = engine.telemetry();
  EXPECT_EQ(metric(telemetry, "steps_total") + metric(telemetry, "op_operations_total"), 0);
  EXPECT_EQ(metric(telemetry, "kv_blocks", "free"), 8);
  const auto generation = engine.submit(greedy(random_tokens(70, 0), 10));
  engine.step();
  EXPECT_EQ(metric(telemetry, "kv_blocks", "in_use"), 3);
  EXPECT_EQ(metric(telemetry, "prefix_cache_blocks"), 2);
  EXPECT_EQ(metric(telemetry, "kv_cache_usage_ratio"), 3 / 8.0);
  EXPECT_EQ(metric(telemetry, "requests_in_flight", "running"), 1);
  EXPECT_EQ(telemetry.pools().at(0).at("in_use"), (json::array{1, 1, 1, 0, 0, 0, 0, 0}));
  finish(engine, *generation);
  EXPECT_EQ(telemetry.pools().at(0).at("cached"), (json::array{1, 1, 1, 0, 0, 0, 0, 0}));

  const json::array steps = telemetry.steps(0, 100);
  ASSERT_EQ(steps.size(), 10U);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const double ms = 1000 * engine.batches()[i].seconds;
    EXPECT_NEAR(number_at(steps[i], "/ms"), ms, kMs);
    EXPECT_NEAR(number_at(steps[i], "/stages_ms/model"), ms, kMs);
    EXPECT_NEAR(number_at(steps[i], "/predicted_ms"), ms, ms / 2);
    EXPECT_EQ(number_at(steps[i], "/tokens/prefill"), i == 0 ? 70 : 0);
    EXPECT_EQ(number_at(steps[i], "/tokens/decode"), i == 0 ? 0 : 1);
    EXPECT_EQ(number_at(steps[i], "/generated_tokens"), 1);
    EXPECT_EQ(number_at(steps[i], "/sequences"), 1);
  }
  EXPECT_EQ(metric(telemetry, "prompt_tokens_total"), 70);
  EXPECT_EQ(metric(telemetry, "generated_tokens_total"), 10);
  EXPECT_EQ(metric(telemetry, "inter_token_latency_seconds_count"), 9);
  EXPECT_EQ(metric(telemetry, "slo_requests_total", "true"), 1);
  EXPECT_NEAR(1000 * metric(telemetry, "dispatch_seconds_sum", "cpu"), batch_ms(engine), kMs);
}

TEST(Steps, OnTheRealClockHaveEveryStageAndTheModelsArithmetic) {
  EngineOptions options = observed(tiny_options());
  options.speculate = Speculation::Auto;
  Engine engine(options);
  const telemetry::Telemetry& telemetry = *options.telemetry;
  const Clock::time_point start = Clock::now();
  const auto generation = engine.submit(seeded(random_tokens(40, 0), 2, 1));
  const Receipt receipt = read_all(*generation).receipt();
  EXPECT_LE(receipt.e2e_ms, 1000 * seconds_since(start));
  EXPECT_GT(receipt.phases_ms[Phase::Respond], 0);
  EXPECT_GT(metric(telemetry, "detokenize_seconds_sum"), 0);
  for (const telemetry::Stage stage : telemetry::PerStage<int>::keys()) {
    EXPECT_GT(metric(telemetry, "step_stage_seconds_sum", name_of(stage)), 0) << name_of(stage);
  }
  for (const json::value& step : telemetry.steps(0, 10)) {
    double sum = 0;
    for (const auto& stage : step.at("stages_ms").as_object()) sum += stage.value().to_number<double>();
    EXPECT_NEAR(sum, number_at(step, "/ms"), 0.01);
  }

  const ModelInfo info = engine.models()[0];
  const auto operations = [&](std::string_view op) { return metric(telemetry, "op_operations_total", op); };
  EXPECT_EQ(operations("project") + operations("mlp") + operations("logits"),
            41 * info.operations_per_token + 2 * info.operations_per_sample);
  EXPECT_GT(operations("attention"), 0);
  EXPECT_GT(metric(telemetry, "op_bytes_total", "embed"), 0);
  EXPECT_LE(metric(telemetry, "op_seconds_total"), metric(telemetry, "dispatch_seconds_sum"));
  if (info.peak_bytes_per_second > 0) {  // The reference back end measures none.
    EXPECT_EQ(metric(telemetry, "peak_bytes_per_second"), info.peak_bytes_per_second);
    EXPECT_EQ(metric(telemetry, "peak_operations_per_second"), info.peak_operations_per_second);
  }
  EXPECT_EQ(metric(telemetry, "memory_bytes", "weights"), info.memory.weights);
  EXPECT_EQ(metric(telemetry, "memory_bytes", "kv_pool"), info.memory.kv_pool);
  EXPECT_EQ(metric(telemetry, "memory_bytes", "scratch"), info.memory.scratch);
  EXPECT_EQ(metric(telemetry, "memory_bytes", "tokenizer"), info.memory.tokenizer);
  engine.unload(info.name);
  EXPECT_EQ(metric(telemetry, "memory_bytes"), engine.info().snapshot_memory);
  EXPECT_EQ(metric(telemetry, "kv_blocks"), 0);
  EXPECT_TRUE(telemetry.pools().empty());
}

TEST(Hang, IsNoticedWhileAStepRunsFarPastItsPredictionAndNotWhileIdle) {
  Simulation engine(tiny_options());
  const auto hang = [&] { return engine.telemetry().hang(to_time_point(engine.now())).has_value(); };
  std::vector<bool> seen;
  engine.in_batch = [&] {
    seen.push_back(hang());
    engine.pass(60);
    seen.push_back(hang());
  };
  engine.ask(greedy(random_tokens(5, 0), 1));
  engine.pass(3600);
  seen.push_back(hang());
  EXPECT_EQ(seen, (std::vector{false, true, false}));
  EXPECT_EQ(metric(engine.telemetry(), "step_overruns_total"), 1);
}

TEST(Receipt, KeepsTheOutcomeThatItsCallerGaveIt) {
  const EngineOptions options = observed(tiny_options());
  Engine engine(options);
  Request request = greedy(random_tokens(5, 0), 8000);
  request.caller.name = "alice";
  request.timeline = options.telemetry->begin({});
  auto generation = engine.submit(request);
  request.timeline->finish(Status::Unavailable);
  generation.reset();
  EXPECT_EQ(options.telemetry->request("alice", request.timeline->id()).value().outcome, Status::Unavailable);

  const std::string dropped = engine.submit(greedy(random_tokens(5, 0), 8000))->id();
  EXPECT_THAT(options.telemetry->request(std::nullopt, dropped).value().verdict, StartsWith("cancelled"));
}

}  // namespace
}  // namespace tickwise::test
