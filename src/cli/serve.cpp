#include <algorithm>
#include <atomic>
#include <boost/json/serialize.hpp>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "base/json.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/signals.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

enum class Phase { Loading, Serving, Draining };

struct Example {
  std::string_view path;
  std::string_view fields;
};

Example example_for(const ModelInfo& model) {
  if (model.task == Task::Embed) return {"embeddings", R"("input": "Hello")"};
  if (model.task == Task::Rerank) {
    return {"rerank", R"("query": "Where is Paris?", "documents": ["Cats purr.", "Paris is in France."])"};
  }
  if (!model.has_chat_template) return {"completions", R"("prompt": "Once upon a", "max_tokens": 64)"};
  return {"chat/completions", R"("messages": [{"role": "user", "content": "Hello"}], "max_tokens": 64)"};
}

// One for the first loaded model of each task.
std::string curl_lines(const std::string& url, const ServerOptions& server, const std::vector<ModelInfo>& models) {
  std::string flags;
  // The certificate is for the server's public name, not for the address that is printed.
  if (!server.tls_cert.empty()) flags += " --insecure";
  if (!server.api_key.empty() || !server.api_key_file.empty())
    flags += " -H \"Authorization: Bearer $TICKWISE_API_KEY\"";
  std::string lines;
  for (const Task task : {Task::Generate, Task::Embed, Task::Rerank}) {
    const auto model = std::ranges::find_if(models, [&](const ModelInfo& m) { return m.loaded && m.task == task; });
    if (model == models.end()) continue;
    const auto [path, fields] = example_for(*model);
    const std::string body = fmt::format(R"({{"model": {}, {}}})", json::serialize(json::string(model->name)), fields);
    lines += fmt::format("curl {}/v1/{}{} -H 'Content-Type: application/json' -d {}\n", url, path, flags,
                         shell_quoted(body));
  }
  return lines.empty() ? fmt::format("curl {}/v1/models{}\n", url, flags) : lines;
}

std::string banner(const Engine& engine, const std::string& url, const ServerOptions& server) {
  const EngineInfo info = engine.info();
  const std::vector<ModelInfo> models = engine.models();
  std::string text;
  for (const ModelInfo& model : models) {
    text += model.loaded ? describe_model(model) : row("Model", model.name + " (waits for POST /models/load)");
  }
  text +=
      row("Compute", fmt::format("{}, {} thread{}", info.instruction_set, info.threads, info.threads == 1 ? "" : "s"));
  text += row("Budget",
              fmt::format("{} of memory, with {} for snapshots and {} in reserve", format_size(info.memory_budget),
                          format_size(info.snapshot_memory), format_size(info.reserved_memory)));
  return fmt::format("{}\n{}\nListening on {}\n", text, curl_lines(url, server, models), url);
}

// Empty for a process without a home.
std::filesystem::path state_folder() {
  const char* state = std::getenv("XDG_STATE_HOME");
  if (state != nullptr && *state == '/') return std::filesystem::path(state) / "tickwise";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? std::filesystem::path(home) / ".local/state/tickwise" : "";
}

std::shared_ptr<telemetry::Telemetry> make_telemetry(telemetry::TelemetryOptions options) {
  options.log_requests = true;
  options.otlp = telemetry::otlp_settings_from_environment();
  if (options.trace_dir.empty()) options.trace_dir = state_folder();
  return std::make_shared<telemetry::Telemetry>(std::move(options));
}

}  // namespace

int serve(const Options& options) {
  set_log_format(options.log_format);
  // The server must outlive whatever reads its log.
  std::signal(SIGPIPE, SIG_IGN);
  const auto phase = std::make_shared<std::atomic<Phase>>(Phase::Loading);
  handle_signals({SIGINT, SIGTERM}, [phase](int signal) {
    const Phase before = phase->exchange(Phase::Draining);
    // While loading there is nothing to drain, and a download resumes where it stopped.
    if (before != Phase::Serving) std::_Exit(before == Phase::Loading ? 0 : exit_status_for(signal));
    phase->notify_all();
  });

  EngineOptions engine_options = options.engine;
  engine_options.telemetry = make_telemetry(options.telemetry);
  // A port that is taken should fail before the minutes that a download can take.
  Server server(options.server, engine_options.telemetry);
  const auto engine = std::make_shared<Engine>(std::move(engine_options));
  Phase loading = Phase::Loading;
  phase->compare_exchange_strong(loading, Phase::Serving);
  server.serve(engine);
  print(banner(*engine, server.url(), options.server));

  phase->wait(Phase::Serving);
  write_log(LogLevel::Info, "draining: requests in flight will finish; a second signal ends at once");
  server.drain();
  return 0;
}

}  // namespace tickwise::cli
