#include <atomic>
#include <numeric>
#include <random>
#include <thread>

#include "base/log.h"
#include "scene.h"
#include "support/allocations.h"

namespace tickwise::telemetry {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

template <class Table>
double sum_of(const Table& table) {
  return std::accumulate(table.values.begin(), table.values.end(), 0.0);
}

TEST(Receipt, HasEveryFigureOfAKnownRequest) {
  Scene scene;
  const auto timeline = scene.serve("alice", kTraceparent);
  json::object receipt = parse_json(to_json(timeline->receipt())).as_object();
  EXPECT_EQ(receipt["id"], json::value(timeline->id()));
  EXPECT_THAT(timeline->id(), ::testing::MatchesRegex("chatcmpl-[0-9a-f]{16}"));
  EXPECT_NEAR(receipt["started"].as_double(), static_cast<double>(std::time(nullptr)), 600);
  receipt.erase("id");
  receipt.erase("started");
  EXPECT_EQ(receipt, parse_json(R"json({
    "type": "chat", "model": "m", "caller": "alice", "trace_id": "0123456789abcdef0011223344556677", "stream": false,
    "client_request_id": null, "state": "finished", "outcome": "OK", "error_code": null,
    "input_tokens": 100, "cached_tokens": 64, "prefill_tokens": 36, "output_tokens": 4, "recomputed_tokens": 0,
    "ttft_ms": 100.0, "itl_avg_ms": 30.0, "itl_p99_ms": 80.0, "e2e_ms": 200.0,
    "prefill_tokens_per_second": 900.0, "decode_tokens_per_second": 33.333333, "e2e_tokens_per_second": 20.0,
    "phases_ms": {"parse": 1.0, "template": 2.0, "tokenize": 3.0, "grammar": 0.0, "queue": 52.0, "cache": 2.0,
                  "prefill": 40.0, "decode": 90.0, "preempted": 0.0, "respond": 10.0},
    "queue_ms": {"step": 4.0, "kv_memory": 48.0, "other_prompts": 0.0, "batch_full": 0.0, "latency_target": 0.0,
                 "shared_prefix": 0.0, "slow_reader": 0.0},
    "paused_ms": 0.0, "engine_ms": {"backend": 117.0, "sync": 0.5, "overhead": 12.5},
    "shared_ms": {"others_prefill": 76.0, "others_decode": 4.0},
    "cache": {"mode": "live", "source": "snapshot", "miss": {"reason": "diverged", "at_token": 70}},
    "speculation": {"drafted": 3, "accepted": 1}, "preemptions": 0,
    "verdict": "38% behind other requests' prompts (--latency-target-ms), 24% waiting for KV memory (--kv-tokens), 17% generating 4 tokens"
  })json")
                         .as_object());
  EXPECT_EQ(to_server_timing(timeline->receipt()),
            "parse;dur=1.000, template;dur=2.000, tokenize;dur=3.000, queue;dur=52.000, cache;dur=2.000, "
            "prefill;dur=40.000, decode;dur=90.000, respond;dur=10.000, total;dur=200.000");
}

TEST(Receipt, OfARefusalHasNullRatesAndNoClientText) {
  Scene scene;
  const auto timeline = scene.telemetry.begin({RequestType::Completion, scene.origin, "client text"});
  timeline->set_model("client text");
  const std::string text = to_json(timeline->finish(Status::ResourceExhausted, "queue_full", scene.at(2)));
  const json::value receipt = parse_json(text);
  for (const char* field : {"model", "trace_id", "ttft_ms", "itl_avg_ms", "itl_p99_ms", "prefill_tokens_per_second",
                            "decode_tokens_per_second", "e2e_tokens_per_second"}) {
    EXPECT_TRUE(receipt.at(field).is_null()) << field;
  }
  EXPECT_EQ(number_at(receipt, "/phases_ms/parse"), 2);
  EXPECT_THAT(text, HasSubstr("the queue was full (--max-queue"));
  EXPECT_THAT(scene.telemetry.metrics(MetricsFormat::OpenMetrics), Not(HasSubstr("client text")));
  EXPECT_EQ(scene.scrape().at(R"(tickwise_requests_total{model="",type="completion",code="RESOURCE_EXHAUSTED"})"), 1);
}

TEST(Timeline, TheFirstFinishDecidesAndADroppedOneIsCancelled) {
  Scene scene;
  const auto timeline = scene.serve();
  const std::string before = to_json(timeline->receipt());
  const double generated = scene.scrape().at(R"(tickwise_generated_tokens_total{model="m"})");
  timeline->add_tokens(0, 5, scene.at(300));
  timeline->enter(Phase::Decode, scene.at(300));
  EXPECT_EQ(to_json(timeline->finish(Status::Unknown, "", scene.at(400))), before);
  EXPECT_EQ(scene.scrape().at(R"(tickwise_generated_tokens_total{model="m"})"), generated);

  const std::string dropped = scene.begin()->id();
  EXPECT_EQ(scene.telemetry.request({}, dropped)->outcome, Status::Cancelled);
  auto survivor = Scene().begin();
  EXPECT_EQ(survivor->finish(Status::Unavailable).model, "m");
}

TEST(Timeline, GapsAreWithinAChoiceAndAPauseIsNobodyElsesTime) {
  Scene scene;
  const auto timeline = scene.begin();
  timeline->add_tokens(0, 1, scene.at(10));
  timeline->add_tokens(1, 1, scene.at(15));
  timeline->wait(WaitReason::SlowReader, scene.at(20));
  timeline->add_step(scene.step(20, 60, {.prefill = 50}), {});
  timeline->enter(Phase::Decode, scene.at(80));
  timeline->add_tokens(0, 1, scene.at(100));
  timeline->add_tokens(1, 1, scene.at(100));
  const Receipt& receipt = timeline->finish(Status::Ok, "", scene.at(100));
  EXPECT_DOUBLE_EQ(*receipt.itl_avg_ms, 87.5);
  EXPECT_EQ(receipt.paused_ms, 60);
  EXPECT_EQ(receipt.shared_ms.others_prefill, 0);
  EXPECT_THAT(receipt.verdict, StartsWith("60% waiting for the client to read"));
}

TEST(Timeline, PhasesMatchAnIndependentLedgerForAnyOrderOfChanges) {
  std::mt19937 random(1);
  Scene scene;
  for (int round = 0; round < 300; ++round) {
    const auto timeline = scene.begin();
    PerPhase<double> ledger;
    Phase phase = Phase::Parse;
    double now = 0;
    for (int change = 0; change < 30; ++change) {
      const double passed = static_cast<double>(random() % 5000) / 1000;
      ledger[phase] += passed;
      now += passed;
      timeline->add_step(scene.step(0, passed * 3, {.prefill = 3, .decode = 2}), {});
      if (random() % 3 == 0) {
        timeline->wait(static_cast<WaitReason>(random() % PerWaitReason<int>::kSize), scene.at(now));
      } else {
        timeline->enter(phase = static_cast<Phase>(random() % ledger.kSize), scene.at(now));
      }
    }
    const Receipt receipt =
        round % 2 == 0 ? timeline->receipt(scene.at(now)) : timeline->finish(Status::Ok, "", scene.at(now));
    for (const Phase each : ledger.keys()) ASSERT_NEAR(receipt.phases_ms[each], ledger[each], 1e-6);
    ASSERT_NEAR(receipt.e2e_ms, now, 1e-6);
    ASSERT_NEAR(sum_of(receipt.queue_ms), ledger[Phase::Queue], 1e-6);
    const double running = ledger[Phase::Prefill] + ledger[Phase::Decode];
    ASSERT_NEAR(receipt.engine_ms.backend + receipt.engine_ms.sync + receipt.engine_ms.overhead, running, 1e-6);
    ASSERT_GE(receipt.engine_ms.overhead, 0);
    ASSERT_LE(receipt.shared_ms.others_prefill + receipt.shared_ms.others_decode + receipt.paused_ms, running + 1e-6);
  }
}

TEST(Timeline, StaysWholeWhileThreadsRecordAndRead) {
  constexpr int kSteps = 3000;
  Scene scene({.recorded_steps = 16});
  const auto timeline = scene.begin();
  std::atomic<bool> done{false};
  std::thread server([&] {
    for (int turn = 0; !done; ++turn) {
      timeline->enter(static_cast<Phase>(turn % 9));
      if (turn % 64 == 0) std::this_thread::yield();
    }
  });
  std::thread engine([&] {
    for (int index = 1; index <= kSteps; ++index) {
      StepRecord step = scene.step(index, 1, {.prefill = index, .decode = index});
      step.pages = {.free = kSteps - index, .in_use = index};
      scene.telemetry.record_dispatch(Device::Cpu, 0.001);
      scene.telemetry.step_started(1);
      scene.telemetry.record_step(step);
      timeline->add_step(step, {});
      timeline->add_tokens(0, 1);
      if (index % 100 == 0) std::this_thread::yield();
    }
    done = true;
  });
  do {
    const Receipt receipt = scene.telemetry.requests({}, 1).at(0);
    EXPECT_NEAR(sum_of(receipt.phases_ms), receipt.e2e_ms, 1e-6);
    for (const json::value& step : scene.telemetry.steps(0, 16)) {
      EXPECT_EQ(number_at(step, "/tokens/prefill"), number_at(step, "/index"));
      EXPECT_EQ(number_at(step, "/kv_blocks/in_use"), number_at(step, "/index"));
    }
    const json::value stats = scene.telemetry.stats({});
    EXPECT_THAT(number_at(stats, "/engine/kv_blocks/free") + number_at(stats, "/engine/kv_blocks/in_use"),
                ::testing::AnyOf(0, kSteps));
    scene.telemetry.reset_dispatches();
    EXPECT_LE(number_at(scene.telemetry.dispatches(), "/total_dispatches"), kSteps);
    EXPECT_THAT(scene.telemetry.metrics(MetricsFormat::OpenMetrics), ::testing::EndsWith("# EOF\n"));
    EXPECT_THAT(scene.telemetry.trace(0.001), HasSubstr("traceEvents"));
  } while (!done);
  engine.join();
  const Receipt& receipt = timeline->finish(Status::Ok);
  server.join();
  EXPECT_NEAR(sum_of(receipt.phases_ms), receipt.e2e_ms, 1e-6);
  EXPECT_EQ(receipt.output_tokens, kSteps);
  EXPECT_EQ(scene.telemetry.stats({})["engine"].at("requests"),
            parse_json(R"({"pending": 0, "waiting": 0, "running": 0, "preempted": 0, "finished": 1})"));
}

TEST(Timeline, RecordingAStepAllocatesNothing) {
  Scene scene;
  const int at_start = allocations;
  const auto timeline = scene.begin();
  ASSERT_GT(allocations, at_start);
  StepRecord step = scene.step(0, 5000, {.prefill = 3, .decode = 1, .draft = 1});
  step.predicted_seconds = 0;
  scene.telemetry.reset_dispatches();
  const int before = allocations;
  scene.telemetry.step_started(1);
  timeline->wait(WaitReason::KvMemory);
  timeline->enter(Phase::Prefill);
  timeline->set_cache({1, 0, CacheMiss{}});
  timeline->add_step(step, {});
  timeline->add_tokens(0, 3);
  timeline->set_progress({1, 1, 1, 1});
  scene.telemetry.record_dispatch(Device::Gpu, 1);
  scene.telemetry.record_step(step);
  scene.telemetry.set_pages(scene.model, {});
  scene.telemetry.set_pool_picture(scene.model, PoolPicture(9));
  scene.telemetry.step_ended();
  EXPECT_EQ(allocations, before);
}

TEST(Verdict, NamesThePlantedCauseAndItsFlag) {
  // 10 ms of prefill and 990 of decode, unless `plant` changes that.
  const auto verdict = [](std::optional<CacheMiss> miss, int cached, Status outcome, const auto& plant) {
    Scene scene;
    const auto timeline = scene.begin();
    timeline->set_input_tokens(1000);
    timeline->set_cache({cached, 0, miss});
    timeline->enter(Phase::Prefill, scene.at(0));
    timeline->add_tokens(0, 1, scene.at(10));
    plant(scene, *timeline);
    return timeline->finish(outcome, "", scene.at(1000)).verdict;
  };
  const auto nothing = [](Scene&, Timeline&) {};
  EXPECT_EQ(verdict({}, 999, Status::Ok, nothing), "99% generating 1 token");
  EXPECT_EQ(verdict(CacheMiss{MissReason::Diverged, 990}, 990, Status::Cancelled, nothing),
            "cancelled: 99% generating 1 token");
  EXPECT_THAT(verdict(CacheMiss{MissReason::Diverged, 12}, 12, Status::Ok, nothing),
              HasSubstr("1% computing 988 prompt tokens as the prompt differs from the cached one at token 12"));
  EXPECT_THAT(verdict(CacheMiss{MissReason::Evicted, 64}, 64, Status::Ok, nothing),
              HasSubstr("evicted from token 64 on (--kv-tokens, --cache-size)"));
  EXPECT_THAT(
      verdict({}, 999, Status::Ok,
              [](Scene& scene, Timeline& timeline) { timeline.add_step(scene.step(10, 800, {.prefill = 500}), {}); }),
      StartsWith("80% behind other requests' prompts (--latency-target-ms)"));
  EXPECT_THAT(
      verdict({}, 999, Status::DeadlineExceeded,
              [](Scene& scene, Timeline& timeline) {
                timeline.enter(Phase::Preempted, scene.at(300));
                timeline.set_progress({.recomputed_tokens = 40, .preemptions = 2});
              }),
      StartsWith("timed out: 70% preempted 2 times for KV memory, with 40 tokens computed again (--kv-tokens)"));
}

TEST(Requests, ACallerSeesOnlyItsOwnAndAFloodPushesOutOnlyItself) {
  Scene scene({.recent_requests = 4});
  const std::string alices = scene.serve("alice")->id();
  const auto running = scene.begin("alice");
  running->enter(Phase::Queue);
  std::string last;
  for (int index = 0; index < 20; ++index) last = scene.begin("")->finish(Status::Unauthenticated).id;

  const std::vector<Receipt> all = scene.telemetry.requests({}, 100);
  ASSERT_EQ(all.size(), 5);
  EXPECT_EQ(all[0].id, running->id());
  EXPECT_EQ(all[0].state, RequestState::Waiting);
  EXPECT_EQ(all[0].outcome, std::nullopt);
  EXPECT_EQ(all[1].id, last);
  EXPECT_EQ(all[4].id, alices);
  EXPECT_EQ(scene.telemetry.requests({}, 2).size(), 2);
  EXPECT_EQ(scene.telemetry.requests("alice", 100).size(), 2);
  EXPECT_TRUE(scene.telemetry.requests("bob", 100).empty());
  for (const std::string& id : {alices, running->id()}) {
    EXPECT_TRUE(scene.telemetry.request("alice", id));
    EXPECT_FALSE(scene.telemetry.request("bob", id));
    EXPECT_FALSE(scene.telemetry.request("", id));
  }
  EXPECT_EQ(scene.telemetry.stats("alice")["usage"],
            parse_json(R"([{"caller": "alice", "requests": 1, "errors": 0, "input_tokens": 100, "cached_tokens": 64,
                            "output_tokens": 4}])"));
  EXPECT_EQ(number_at(scene.telemetry.stats({}), "/usage/0/errors"), 20);
}

TEST(RequestLog, IsOneLineOfTextOrJson) {
  const auto logged = [](LogFormat format, bool on) {
    Scene scene({.log_requests = on});
    set_log_format(format);
    ::testing::internal::CaptureStderr();
    scene.serve("a\"\nb");
    set_log_format(LogFormat::Text);
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(logged(LogFormat::Text, false), "");
  const std::string text = logged(LogFormat::Text, true);
  EXPECT_THAT(text, HasSubstr("output_tokens=4 ttft_ms=100.0 itl_avg_ms=30.0 e2e_ms=200.0"));
  const std::string structured = logged(LogFormat::Json, true);
  for (const std::string& line : {text, structured}) EXPECT_EQ(line.find('\n'), line.size() - 1);
  const json::value record = parse_json(structured);
  EXPECT_EQ(record.at("level"), "info");
  EXPECT_EQ(record.at("caller"), "a\"\nb");
  EXPECT_EQ(number_at(record, "/phases_ms/queue"), 52);
}

}  // namespace
}  // namespace tickwise::telemetry
