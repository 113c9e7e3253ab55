#include <algorithm>
#include <csignal>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "client/bench_report.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

constexpr int kRegressed = 3;

std::vector<client::Workload> chosen_workloads(const Options& options) {
  const std::span<const client::Workload> all = client::all_workloads();
  if (!options.bench.workloads.empty()) return options.bench.workloads;
  return {all.begin(), options.url.empty() ? all.end() - 1 : all.end()};
}

// Read before the minutes of load, so that a wrong file fails at once.
client::Figures read_baseline(const std::filesystem::path& path, const std::vector<client::Workload>& workloads) {
  client::Figures figures = client::read_report(path);
  const auto will_run = [&](const client::Figure& figure) {
    return std::ranges::count(workloads, figure.workload, &client::Workload::name) > 0;
  };
  if (std::ranges::none_of(figures, will_run)) refuse("{} has none of these workloads", path.string());
  return figures;
}

void serve_here(EngineOptions options, Server& server, client::Load& load) {
  // Random prompts make a model repeat itself, which would flatter speculation.
  options.speculate = Speculation::Off;
  options.models.front().load_at_start = true;
  const auto engine = std::make_shared<Engine>(std::move(options));
  server.serve(engine);
  const ModelInfo model = engine->models().front();
  require_task(model, Task::Generate, "bench");
  load.target.endpoint.url = server.url();
  load.target.model = model.name;
  load.vocabulary = std::min(load.vocabulary, model.vocabulary);
  // The processor's limits say nothing of a GPU's work.
  if (model.placement.size() > 1) return;
  if (model.peak_bytes_per_second == 0 || model.peak_operations_per_second == 0) return;
  load.roofline = {.bytes_per_second = model.peak_bytes_per_second,
                   .operations_per_second = model.peak_operations_per_second,
                   .operations_per_token = static_cast<double>(model.operations_per_token),
                   .operations_per_sample = static_cast<double>(model.operations_per_sample),
                   .weight_bytes = static_cast<double>(model.weight_bytes_per_token),
                   .kv_bytes_per_token = static_cast<double>(model.kv_bytes_per_token)};
}

client::Figures run_rounds(const BenchOptions& options, const std::vector<client::Workload>& workloads,
                           const client::Load& load) {
  client::warm_up(load, options.warm_up_tokens);
  client::Figures figures;
  for (int round = 1; round <= options.rounds; ++round) {
    for (const client::Workload& workload : workloads) {
      std::fputs(fmt::format("Round {} of {}: {}\n", round, options.rounds, workload.name).c_str(), stderr);
      client::add_round(figures, workload.run(load));
    }
  }
  return figures;
}

}  // namespace

int bench(const Options& options) {
  std::signal(SIGPIPE, SIG_IGN);
  const std::vector<ModelOptions>& models = options.engine.models;
  if (models.size() > 1) refuse("bench takes one model at a time");
  const std::vector<client::Workload> workloads = chosen_workloads(options);
  const std::filesystem::path& old_report = options.bench.compare;
  const client::Figures baseline = old_report.empty() ? client::Figures() : read_baseline(old_report, workloads);

  client::Load load = options.bench.load;
  std::optional<Server> server;
  if (options.url.empty()) {
    EngineOptions engine = options.engine;
    engine.telemetry = std::make_shared<telemetry::Telemetry>();
    serve_here(engine, server.emplace(ServerOptions{.port = 0}, engine.telemetry), load);
  } else {
    load.target.endpoint.url = options.url;
    load.target.endpoint.api_key = options.server.api_key;
    load.target.model = models.empty() ? client::first_model(load.target.endpoint) : models.front().source;
  }

  const client::Figures figures = run_rounds(options.bench, workloads, load);
  print(options.json ? client::report_json(load, figures) : client::report_table(load, figures));
  if (old_report.empty()) return 0;
  const std::vector<client::Change> changes = client::compare(baseline, figures);
  if (changes.empty()) refuse("{} has none of these figures", old_report.string());
  std::fputs(("\n" + client::changes_table(changes)).c_str(), stderr);
  return std::ranges::any_of(changes, &client::Change::is_regression) ? kRegressed : 0;
}

}  // namespace tickwise::cli
