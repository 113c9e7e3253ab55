#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "base/files.h"
#include "scene.h"
#include "support/errors.h"
#include "support/files.h"
#include "wire.h"

namespace tickwise::telemetry {
namespace {

using ::testing::Contains;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pair;

StepRecord busy_step(const Scene& scene) {
  StepRecord step = scene.step(0, 10, {.prefill = 30, .decode = 4, .draft = 2});
  step.stage_seconds.values = {1e-5, 2e-5, 3e-5, 4e-5, 9e-3, 6e-5, 7e-5, 8e-5};
  step.sequences = 5;
  step.waiting[WaitReason::KvMemory] = 2;
  step.pages = {.free = 5, .in_use = 2, .cached = 1, .indexed = 3};
  step.evicted_pages = 7;
  step.ops[Device::Cpu][OpKind::Attention] = {.seconds = 0.5, .operations = 400, .bytes = 100};
  return step;
}

double exact_quantile(std::vector<double> values, int percent) {
  std::ranges::sort(values);
  return values[(values.size() * percent + 99) / 100 - 1];
}

Wire find_family(const std::string& scrape, std::string_view name) {
  for (const char *next = scrape.data(), *end = next + scrape.size(); next < end;) {
    const std::size_t size = protozero::decode_varint(&next, end);
    Wire family{{next, size}};
    if (family[1].bytes == name) return family;
    next += size;
  }
  return {};
}

TEST(Metrics, EveryFamilyFollowsWhatWasRecorded) {
  Scene scene;
  const auto at_start = scene.scrape();
  scene.serve();
  scene.serve();
  const auto preempted = scene.begin();
  preempted->enter(Phase::Preempted);
  preempted->set_progress({.recomputed_tokens = 5, .preemptions = 1});
  preempted->set_progress({.recomputed_tokens = 9, .preemptions = 1});
  scene.telemetry.record_step(busy_step(scene));
  scene.telemetry.record_dispatch(Device::Cpu, 0.25);
  scene.telemetry.set_memory(Device::Cpu, MemoryKind::KvPool, 4096);
  const auto scrape = scene.scrape();
  // "@" stands for the model's label.
  for (auto [series, value] :
       std::vector<std::pair<std::string, double>>{{R"(requests_total{@,type="chat",code="OK"})", 2},
                                                   {R"(requests_in_flight{state="preempted"})", 1},
                                                   {R"(slo_requests_total{@,met="false"})", 2},
                                                   {"prompt_tokens_total{@}", 200},
                                                   {R"(cached_tokens_total{@,source="live"})", 64},
                                                   {R"(cached_tokens_total{@,source="snapshot"})", 64},
                                                   {"generated_tokens_total{@}", 8},
                                                   {"recomputed_tokens_total{@}", 9},
                                                   {"drafted_tokens_total{@}", 6},
                                                   {"accepted_tokens_total{@}", 2},
                                                   {"preemptions_total{@}", 1},
                                                   {R"(cache_misses_total{@,reason="diverged"})", 2},
                                                   {"time_to_first_token_seconds_sum{@}", 0.2},
                                                   {R"(time_to_first_token_seconds_bucket{@,le="0.1"})", 2},
                                                   {"inter_token_latency_seconds_count{@}", 6},
                                                   {"inter_token_latency_seconds_sum{@}", 0.18},
                                                   {"time_per_output_token_seconds_sum{@}", 0.06},
                                                   {R"(request_duration_seconds_sum{@,type="chat"})", 0.4},
                                                   {R"(request_phase_seconds_sum{@,phase="queue"})", 0.104},
                                                   {R"(request_handling_seconds_sum{@,type="chat"})", 0.012},
                                                   {R"(detokenize_seconds_sum{@,mode="non-stream"})", 0.004},
                                                   {R"(respond_seconds_sum{@,mode="non-stream"})", 0.02},
                                                   {"prefix_match_tokens_sum{@}", 96},
                                                   {R"(steps_total{@,mode="eager"})", 1},
                                                   {R"(step_stage_seconds_sum{@,stage="cache_insert"})", 8e-5},
                                                   {R"(speculation_seconds_sum{@,stage="draft"})", 3e-5},
                                                   {R"(speculation_seconds_sum{@,stage="target"})", 9e-3},
                                                   {R"(speculation_seconds_sum{@,stage="validation"})", 13e-5},
                                                   {R"(step_tokens_sum{@,kind="prefill"})", 30},
                                                   {R"(step_tokens_bucket{@,kind="decode",le="4.0"})", 1},
                                                   {"evicted_blocks_total{@}", 7},
                                                   {R"(kv_blocks{@,state="free"})", 5},
                                                   {"prefix_cache_blocks{@}", 3},
                                                   {"kv_cache_usage_ratio{@}", 0.25},
                                                   {R"(memory_bytes{device="cpu",kind="kv_pool"})", 4096},
                                                   {R"(op_seconds_total{op="attention",device="cpu"})", 0.5},
                                                   {R"(op_operations_total{op="attention",device="cpu"})", 400},
                                                   {R"(op_bytes_total{op="attention",device="cpu"})", 100},
                                                   {R"(dispatches_total{device="cpu"})", 1},
                                                   {R"(dispatch_seconds_bucket{device="cpu",le="0.25"})", 1}}) {
    if (const std::size_t at = series.find('@'); at != std::string::npos) series.replace(at, 1, R"(model="m")");
    series.insert(0, "tickwise_");
    ASSERT_TRUE(at_start.contains(series)) << series;
    EXPECT_EQ(at_start.at(series), 0) << series;
    EXPECT_NEAR(scrape.at(series), value, 1e-9) << series;
  }
  EXPECT_EQ(scrape.at(R"(tickwise_time_to_first_token_seconds_bucket{model="m",le="0.05"})"), 0);
  EXPECT_EQ(scrape.at(R"(tickwise_request_phase_seconds_count{model="m",phase="grammar"})"), 0);
}

TEST(Metrics, ProcessFiguresFollowTheProcess) {
  const Scene scene;
  const auto before = scene.scrape();
  const int descriptor = dup(STDERR_FILENO);
  const auto after = scene.scrape();
  close(descriptor);
  EXPECT_EQ(after.at("process_open_fds"), before.at("process_open_fds") + 1);
  EXPECT_GT(after.at("process_cpu_seconds_total"), before.at("process_cpu_seconds_total"));
  EXPECT_GT(after.at("process_resident_memory_bytes"), 1e6);
  EXPECT_GE(after.at("process_virtual_memory_bytes"), after.at("process_resident_memory_bytes"));
  EXPECT_EQ(after.at("process_max_fds"), sysconf(_SC_OPEN_MAX));
  EXPECT_NEAR(after.at("process_start_time_seconds"), static_cast<double>(std::time(nullptr)), 3600);
}

TEST(Metrics, OpenMetricsHasExemplarsAndLabelsAreEscaped) {
  Scene scene;
  scene.telemetry.add_model("a\"b\\c\n\xff");
  const std::string id = scene.serve("", kTraceparent)->id();
  const std::string text = scene.telemetry.metrics(MetricsFormat::OpenMetrics);
  EXPECT_THAT(text, HasSubstr("# TYPE tickwise_requests counter\n"));
  EXPECT_THAT(text, HasSubstr("{model=\"a\\\"b\\\\c\\n\uFFFD\"} 0\n"));
  EXPECT_THAT(text, HasSubstr("first_token_seconds_bucket{model=\"m\",le=\"0.1\"} 1 # {request_id=\"" + id +
                              "\",trace_id=\"0123456789abcdef0011223344556677\"} 0.1 "));
  EXPECT_THAT(scene.telemetry.metrics(MetricsFormat::Text), ::testing::Not(HasSubstr(id)));
  const Wire family =
      find_family(scene.telemetry.metrics(MetricsFormat::Protobuf), "tickwise_time_to_first_token_seconds");
  EXPECT_EQ(family[4][7].all(3).at(12)[3].paired(1, "request_id").bytes, id);
}

TEST(Metrics, BothKindsOfBucketAndTheDispatchViewMatchTheExactValues) {
  for (int seed = 0; seed < 8; ++seed) {
    std::mt19937 random(seed);
    std::lognormal_distribution<float> draw(-9.0F + static_cast<float>(seed), 0.05F + 0.2F * static_cast<float>(seed));
    Scene scene({.recorded_steps = 1});
    std::vector<double> values;
    std::map<std::int64_t, std::int64_t> expected_native;
    double sum = 0;
    double squares = 0;
    for (int index = 0; index < 50 + 400 * seed; ++index) {
      const double value = values.emplace_back(index == 0 ? 0.5F : draw(random));
      scene.telemetry.record_dispatch(Device::Cpu, value);
      ++expected_native[std::llround(std::ceil(std::log2(value) * 16))];
      sum += value;
      squares += value * value;
    }
    const Wire histogram =
        find_family(scene.telemetry.metrics(MetricsFormat::Protobuf), "tickwise_dispatch_seconds")[4][7];
    EXPECT_EQ(histogram.varint(1), values.size());
    EXPECT_NEAR(histogram.real(2), sum, 1e-9);
    for (const Wire& bucket : histogram.all(3)) {
      EXPECT_EQ(bucket.varint(1),
                std::ranges::count_if(values, [edge = bucket.real(2)](double v) { return v <= edge; }));
    }
    ASSERT_EQ(histogram.zigzags(5).at(0), 4);
    const std::vector<std::int64_t> deltas = histogram.zigzags(13);
    std::map<std::int64_t, std::int64_t> native;
    std::int64_t index = 0;
    std::int64_t count = 0;
    for (const Wire& span : histogram.all(12)) {
      index += span.zigzags(1).at(0);
      for (std::uint64_t left = span.varint(2); left > 0; --left) {
        count += deltas.at(native.size());
        native[index++] = count;
      }
    }
    EXPECT_EQ(native, expected_native);

    const json::value view = scene.telemetry.dispatches().at("cpu").at("latency_us");
    for (const int percent : {50, 95, 99}) {
      EXPECT_NEAR(number_at(view, fmt::format("/p{}", percent)) / 1e6 / exact_quantile(values, percent), 1, 0.02);
    }
    const double mean = sum / static_cast<double>(values.size());
    const double variance = squares / static_cast<double>(values.size()) - mean * mean;
    EXPECT_NEAR(number_at(view, "/mean") / 1e6 / mean, 1, 1e-9);
    EXPECT_NEAR(number_at(view, "/variance") / 1e12 / variance, 1, 1e-6);
    EXPECT_NEAR(number_at(view, "/stddev") / 1e6 / std::sqrt(variance), 1, 1e-6);
    EXPECT_DOUBLE_EQ(number_at(view, "/min"), std::ranges::min(values) * 1e6);
    EXPECT_DOUBLE_EQ(number_at(view, "/max"), std::ranges::max(values) * 1e6);
  }
}

TEST(Metrics, TheFormatFollowsTheAcceptHeaderUnlessItIsNamed) {
  const std::string open = "application/openmetrics-text;version=1.0.0;q=0.8,text/plain;version=0.0.4;q=0.5,*/*;q=0.1";
  const std::string protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=";
  EXPECT_EQ(choose_metrics_format("", ""), MetricsFormat::Text);
  EXPECT_EQ(choose_metrics_format(",;;q=,text/html", ""), MetricsFormat::Text);
  EXPECT_EQ(choose_metrics_format("application/openmetrics-text; q=0", ""), MetricsFormat::Text);
  EXPECT_EQ(choose_metrics_format(open, ""), MetricsFormat::OpenMetrics);
  EXPECT_EQ(choose_metrics_format(open + ", " + protobuf + "delimited", ""), MetricsFormat::Protobuf);
  EXPECT_EQ(choose_metrics_format(protobuf + "text," + open, ""), MetricsFormat::OpenMetrics);
  EXPECT_EQ(choose_metrics_format(open, "text"), MetricsFormat::Text);
  EXPECT_REFUSED(choose_metrics_format("", "xml"), "format: must be text, openmetrics or protobuf");
}

TEST(DispatchView, AResetRestartsOnlyTheView) {
  Scene scene;
  scene.telemetry.record_dispatch(Device::Cpu, 0.25);
  scene.telemetry.reset_dispatches(scene.at(1000));
  const json::value empty = scene.telemetry.dispatches(scene.at(2000));
  EXPECT_EQ(number_at(empty, "/total_dispatches"), 0);
  EXPECT_TRUE(empty.at_pointer("/cpu/latency_us/p50").is_null());
  EXPECT_TRUE(empty.at("gpu_ratio").is_null());

  for (const Device device : {Device::Cpu, Device::Gpu, Device::Gpu, Device::Gpu}) {
    scene.telemetry.record_dispatch(device, 2e-5);
  }
  const json::value view = scene.telemetry.dispatches(scene.at(3000));
  EXPECT_EQ(number_at(view, "/gpu_ratio"), 0.75);
  EXPECT_EQ(number_at(view, "/dispatches_per_second"), 2);
  EXPECT_NEAR(number_at(view, "/cpu/latency_us/max"), 20, 1e-3);
  EXPECT_EQ(number_at(view, "/gpu/latency_us/bucket_bounds/1"), 25);
  EXPECT_EQ(number_at(view, "/gpu/latency_us/bucket_counts/1"), 3);
  EXPECT_THAT(parse_scrape(scene.telemetry.dispatches_as_prometheus()),
              Contains(Pair(R"(tickwise_dispatch_view_latency_seconds_count{device="cpu"})", 1)));
  EXPECT_EQ(scene.scrape().at(R"(tickwise_dispatches_total{device="cpu"})"), 2);
}

TEST(Stats, AddUpWhatWasRecorded) {
  Scene scene;
  EXPECT_TRUE(scene.telemetry.stats({})["engine"].at("decode_tokens_per_second").is_null());
  scene.serve();
  scene.serve();
  scene.telemetry.record_step(busy_step(scene));
  scene.telemetry.set_peaks(Device::Cpu, 400, 8000);
  const json::value stats = parse_json(json_text(scene.telemetry.stats({}, scene.at(200))));
  for (const auto& [pointer, value] : std::map<std::string, double>{{"outcomes/OK", 2},
                                                                    {"tokens/prefill", 72},
                                                                    {"tokens/computed", 36},
                                                                    {"cache/hits/snapshot", 2},
                                                                    {"cache/misses/diverged", 2},
                                                                    {"steps", 1},
                                                                    {"prefill_ms", 80},
                                                                    {"decode_ms", 180},
                                                                    {"backend_ms", 234},
                                                                    {"sync_ms", 1},
                                                                    {"overhead_ms", 25},
                                                                    {"prefill_tokens_per_second", 900},
                                                                    {"e2e_tokens_per_second", 20},
                                                                    {"decode_tokens_per_second", 100.0 / 3},
                                                                    {"recent/itl_ms/count", 6},
                                                                    {"recent/itl_ms/p50", 10},
                                                                    {"recent/itl_ms/p99", 80},
                                                                    {"recent/ttft_ms/p95", 100},
                                                                    {"recent/e2e_ms/p50", 200}}) {
    EXPECT_THAT(number_at(stats, "/engine/" + pointer), DoubleNear(value, 1e-5)) << pointer;
  }
  EXPECT_EQ(stats.at_pointer("/roofline/ops"), parse_json(R"([{"op": "attention", "device": "cpu", "steps": "prefill",
      "seconds": 0.5, "operations": 400.0, "bytes": 100.0, "operations_per_byte": 4.0, "operations_per_second": 800.0,
      "bytes_per_second": 200.0, "bound": "memory", "peak_ratio": 0.5}])"));
  EXPECT_EQ(scene.scrape().at(R"(tickwise_peak_operations_per_second{device="cpu"})"), 8000);
  EXPECT_TRUE(scene.telemetry.stats({}, scene.at(61'000))["engine"].at_pointer("/recent/itl_ms/p50").is_null());
}

TEST(Stats, ShowTheNewestStepsAndAPictureOfThePool) {
  Scene scene({.recorded_steps = 4});
  for (int index = 0; index < 10; ++index) scene.telemetry.record_step(busy_step(scene));
  EXPECT_EQ(scene.telemetry.steps(0, 100).size(), 4);
  EXPECT_EQ(number_at(scene.telemetry.steps(8, 100), "/0/index"), 9);
  EXPECT_EQ(number_at(scene.telemetry.steps(0, 1), "/0/index"), 10);
  EXPECT_EQ(scene.telemetry.steps(9, 1).at(0).at("waiting"), parse_json(R"({"kv_memory": 2})"));

  EXPECT_TRUE(scene.telemetry.pools().empty());
  PoolPicture picture(1025);
  for (const int page : {0, 2, 3}) picture.mark_in_use(page);
  picture.mark_cached(1024);
  scene.telemetry.set_pool_picture(scene.model, picture);
  const json::value pool = scene.telemetry.pools().at(0);
  EXPECT_EQ(number_at(pool, "/pages_per_cell"), 3);
  EXPECT_EQ(number_at(pool, "/in_use/0"), 2);
  EXPECT_EQ(pool.at("cached").as_array().size(), 342);
  EXPECT_EQ(number_at(pool, "/cached/341"), 1);
}

TEST(FlightRecorder, SlicesNestEvenWhenRecordsOverlap) {
  Scene scene;
  std::mt19937 random(2);
  const auto served = scene.serve();
  const auto waiting = scene.begin();
  waiting->enter(Phase::Queue, scene.at(1));
  waiting->wait(WaitReason::BatchFull, scene.at(2));
  for (int index = 0; index < 100; ++index) {
    StepRecord step = scene.step(2.0 * index, 1 + static_cast<double>(random() % 2000) / 999, {.prefill = 1});
    for (double& seconds : step.stage_seconds.values) seconds = static_cast<double>(random() % 500) / 999'999;
    step.largest_prefill = served->key();
    scene.telemetry.record_step(step);
  }
  scene.telemetry.step_started(0.01, scene.at(250));

  const json::value trace = parse_json(scene.telemetry.trace(60, scene.at(300)));
  std::map<std::pair<double, double>, std::vector<double>> open_ends;
  std::map<std::string, double> durations;
  std::vector<std::string> tracks;
  int steps = 0;
  for (const json::value& event : trace.at("traceEvents").as_array()) {
    if (event.at("name") == "thread_name") tracks.emplace_back(event.at("args").at("name").as_string());
    if (event.at("ph") != "X") continue;
    const double start = number_at(event, "/ts");
    const double end = start + number_at(event, "/dur");
    auto& ends = open_ends[{number_at(event, "/pid"), number_at(event, "/tid")}];
    while (!ends.empty() && ends.back() <= start) ends.pop_back();
    ASSERT_EQ(ends.size(), event.at("cat") == "stage" ? 1 : 0) << event;
    ASSERT_TRUE(end >= start && (ends.empty() || end <= ends.back())) << event;
    ends.push_back(end);
    durations[std::string(event.at("name").as_string())] = end - start;
    if (event.at("cat") == "step" && event.at("name") == "prefill") {
      ++steps;
      EXPECT_EQ(event.at("args").at("largest_prefill"), json::value(served->id()));
    }
  }
  EXPECT_EQ(steps, 100);
  EXPECT_THAT(tracks, ::testing::UnorderedElementsAre("steps", served->id(), waiting->id()));
  EXPECT_EQ(durations["queue: kv_memory"], 48'000);
  EXPECT_EQ(durations["queue: batch_full"], 298'000);
  EXPECT_EQ(durations["running"], 50'000);
  EXPECT_THAT(scene.telemetry.trace(0.05, scene.at(300)), ::testing::Not(HasSubstr("prefill")));
}

TEST(FlightRecorder, AStepIsHungOnlyFarPastItsPrediction) {
  Scene scene({.hang_seconds = 5});
  EXPECT_FALSE(scene.telemetry.hang(scene.at(1e6)));
  scene.telemetry.step_started(0.01, scene.at(0));
  EXPECT_FALSE(scene.telemetry.hang(scene.at(4900)));
  EXPECT_THAT(scene.telemetry.hang(scene.at(5100)), ::testing::Optional(HasSubstr("has run for 5.1 s")));
  scene.telemetry.step_started(2, scene.at(0));
  EXPECT_FALSE(scene.telemetry.hang(scene.at(39'000)));
  EXPECT_TRUE(scene.telemetry.hang(scene.at(41'000)));
  scene.telemetry.step_ended();
  EXPECT_FALSE(scene.telemetry.hang(scene.at(41'000)));
}

TEST(FlightRecorder, IsSavedOnceForOverrunsAndForAHang) {
  const test::TempDir folder;
  const auto files = [&] {
    std::vector<std::filesystem::path> saved;
    for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
      if (entry.path().extension() == ".json") saved.push_back(entry.path());
    }
    return saved;
  };
  {
    Scene scene({.trace_dir = folder.path()});
    scene.telemetry.record_step(scene.step(0, 5000, {}));
  }
  EXPECT_TRUE(files().empty());
  {
    Scene scene({.trace_dir = folder.path(), .trace_interval_seconds = 3600});
    StepRecord slow = scene.step(0, 5000, {.decode = 1});
    slow.predicted_seconds = 0.1;
    scene.telemetry.record_step(slow);
    for (int look = 0; look < 6000 && files().empty(); ++look)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    scene.telemetry.record_step(slow);
    EXPECT_EQ(scene.scrape().at("tickwise_step_overruns_total"), 2);
  }
  ASSERT_EQ(files().size(), 1);
  EXPECT_THAT(read_text_file(files()[0]), HasSubstr(R"("ms":5000.0,"predicted_ms":100.0)"));
  std::filesystem::remove(files()[0]);
  {
    Scene scene({.trace_dir = folder.path()});
    scene.telemetry.step_started(0.1, scene.at(-60'000));
  }
  ASSERT_EQ(files().size(), 1);
  EXPECT_THAT(read_text_file(files()[0]), HasSubstr(R"("name":"running")"));
}

TEST(FlightRecorder, KeepsTheNewestFilesOfAllRunsAndLeavesOthersAlone) {
  const test::TempDir folder;
  const auto write_aged = [&](const std::string& name, int hours) {
    const auto path = folder.write(name, "{}");
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(hours));
  };
  for (int age = 1; age <= 9; ++age) write_aged(fmt::format("overrun-1-2-{}.json", age), age);
  write_aged("overrun-1-2-kept.json", 100);
  Scene({.trace_dir = folder.path()}).telemetry.step_started(0, Clock::now() - std::chrono::minutes(1));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 8 + 1);
  EXPECT_TRUE(exists(folder.path() / "overrun-1-2-7.json"));
  EXPECT_FALSE(exists(folder.path() / "overrun-1-2-8.json"));
  EXPECT_TRUE(exists(folder.path() / "overrun-1-2-kept.json"));
}

}  // namespace
}  // namespace tickwise::telemetry
