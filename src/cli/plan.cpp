#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <memory>

#include "base/clock.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "planning/calibration.h"
#include "planning/report.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

constexpr int kNoNumberWouldDo = 3;

std::int64_t longest_context(const client::Lengths& lengths) {
  return std::int64_t{lengths.prefix} + lengths.prompt.most + lengths.answer.most;
}

void check_plan_flags(const EngineOptions& engine, const planning::Question& question) {
  if (question.rate == 0) refuse("--rate must give the requests a second to plan for");
  if (engine.models.size() != 1) refuse("plan takes one model at a time; name it as MODEL");
  if (engine.max_queue == 0) refuse("--max-queue 0 would refuse every request");
  if (question.acceptance > 0 && engine.speculate == Speculation::Off) refuse("--acceptance needs --speculate auto");
}

// Before the weights are read.
void check_plan_fits_model(const EngineOptions& engine, const planning::Question& question) {
  const ModelInfo model = inspect_model(engine);
  require_task(model, Task::Generate, "plan");
  if (const std::int64_t longest = longest_context(question.lengths); longest > model.max_context) {
    refuse("the longest request has {} tokens with its prefix and its answer, and the context has {}", longest,
           model.max_context);
  }
  planning::simulated_requests(question);  // Refuses too many.
}

// As `serve` would run, but for what made-up requests would spoil.
EngineOptions engine_to_measure(EngineOptions engine, planning::Report& report) {
  engine.models.front().load_at_start = true;
  if (!engine.cache_dir.empty()) {
    engine.cache_dir.clear();
    engine.cache_size.reset();
    report.notes.emplace_back("--cache-dir was left alone, so the time to write pages to it is not counted");
  }
  // Random prompts make a model repeat itself, so n-gram lookup would leave no plain step to time.
  if (engine.models.front().draft.empty()) {
    engine.speculate = Speculation::Off;
  } else if (engine.speculate != Speculation::Off && report.question.acceptance == 0) {
    report.notes.emplace_back("Without --acceptance, the draft model is taken to gain nothing");
  }
  return engine;
}

// A median, because the first text pays for what only happens once.
double seconds_to_tokenize_one(const Engine& engine, const client::Load& load) {
  std::vector<double> samples(5);
  for (double& sample : samples) {
    const Text text{engine.detokenize(load.target.model, client::fresh_tokens(load, 1000))};
    const Clock::time_point began = Clock::now();
    const std::size_t tokens = engine.tokenize(load.target.model, text).size();
    sample = seconds_since(began) / static_cast<double>(std::max<std::size_t>(1, tokens));
  }
  return client::median_of(samples);
}

std::string devices_in_words(const ModelInfo& model, const EngineInfo& info) {
  std::string words =
      fmt::format("{} thread{} of {}", info.threads, info.threads == 1 ? "" : "s", info.instruction_set);
  for (const DevicePlan& device : model.placement) {
    if (device.id != "cpu") words += " and " + device.name;
  }
  return words;
}

planning::Machine measure_machine(EngineOptions options, planning::Report& report) {
  const auto log = std::make_shared<planning::StepLog>();
  options.telemetry = std::make_shared<telemetry::Telemetry>(telemetry::TelemetryOptions{.step_watcher = log});
  const auto engine = std::make_shared<Engine>(options);
  Server server(ServerOptions{.port = 0}, options.telemetry);
  server.serve(engine);
  const ModelInfo model = engine->models().front();
  client::Load load{.target = {.endpoint = {.url = server.url()}, .model = model.name, .greedy = false}};
  load.vocabulary = std::min(load.vocabulary, model.vocabulary);

  planning::Machine machine{.scheduling = {.cache_mode = options.cache_mode},
                            .max_queue = options.max_queue,
                            .snapshot_bytes = engine->info().snapshot_memory,
                            .costs = {.tokenize = seconds_to_tokenize_one(*engine, load)}};
  if (options.latency_target_ms) machine.scheduling.latency_target = *options.latency_target_ms / 1000;
  machine = planning::calibrate(std::move(machine), load, *log, report.question);
  report.model = model.name;
  report.machine = devices_in_words(model, engine->info());
  report.evidence = log->evidence();
  return machine;
}

}  // namespace

int plan(const Options& options) {
  std::signal(SIGPIPE, SIG_IGN);
  check_plan_flags(options.engine, options.plan);
  planning::Report report{.question = options.plan};
  const EngineOptions engine = engine_to_measure(options.engine, report);
  check_plan_fits_model(engine, options.plan);
  if (::isatty(STDERR_FILENO) != 0) {
    std::fprintf(stderr, "Timing steps for about %g seconds, in which the machine should do nothing else\n",
                 options.plan.measure_seconds);
  }
  const planning::Machine machine = measure_machine(engine, report);
  if (2 * std::int64_t{report.evidence.deepest_context} < longest_context(options.plan.lengths)) {
    report.notes.push_back(fmt::format("No step was timed past {} tokens of context; raise --measure-seconds",
                                       report.evidence.deepest_context));
  }
  report.capacity = planning::find_capacity(machine, options.plan);
  if (report.capacity.has_too_few_requests && report.capacity.limit == planning::Limit::Throughput) {
    report.notes.emplace_back(
        "Too few requests were simulated to fill the machine; it may carry more. Raise --requests");
  }
  print(options.json ? planning::as_json(report) : planning::as_text(report));
  return report.capacity.fewest ? 0 : kNoNumberWouldDo;
}

}  // namespace tickwise::cli
