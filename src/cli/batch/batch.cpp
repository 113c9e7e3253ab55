#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "cli/batch/local_server.h"
#include "cli/batch/request_file.h"
#include "cli/batch/result_file.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "hub/hub.h"
#include "server/responses.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

using namespace std::chrono_literals;
using Earlier = ResultFile::Earlier;

constexpr std::size_t kMaxNamedModels = 8;

// Held while the output changes, so that a signal ends the program between two lines.
std::timed_mutex output_mutex;

void stop_on_signals() {
  // A write that cannot go on must fail, and not end the program without a word.
  std::signal(SIGXFSZ, SIG_IGN);
  handle_signals({SIGINT, SIGTERM}, [](int signal) {
    // A pipe that nobody reads would hold it for ever.
    const std::unique_lock lock(output_mutex, 2s);
    std::fputs("\ntickwise: stopped; with -o, the same command resumes\n", stderr);
    std::_Exit(exit_status_for(signal));
  });
}

// The same for any path to the same files. Empty where the lines name the models, since their keys then cover that.
std::string identity_of(const std::vector<ModelOptions>& models) {
  std::set<std::string> names;
  for (const ModelOptions& model : models) {
    if (model.source.empty()) continue;
    const std::filesystem::path path = std::filesystem::absolute(model.source).lexically_normal();
    names.insert((path.has_filename() ? path : path.parent_path()).filename());
  }
  return fmt::format("{}", fmt::join(names, "/"));
}

// Both dialects put it here.
std::string message_of(const http::Response& response) {
  return std::string(parse_json(response.body).at("error").at("message").as_string());
}

class BatchRun {
 public:
  explicit BatchRun(const Options& options)
      : options_(options),
        lines_name_models_(options.engine.models.front().source.empty()),
        input_(options.batch.input, options.server.limits.body_bytes),
        output_(options.batch.output, input_.status(), identity_of(options.engine.models), options.batch.retry_failed),
        status_(output_.is_standard_output()) {}

  // Returns whether every line has its answer.
  bool run() {
    survey();
    if (earlier_ > 0) status_.say(fmt::format("Resuming: {} of {} lines are done", earlier_, total_));
    if (has_requests_) server_.emplace(engine_options(), options_.server, options_.batch.concurrency);
    start_ = Clock::now();
    input_.rewind();
    for (bool more = true; more || (server_ && !server_->is_idle());) {
      if (more && (!server_ || server_->has_room())) {
        std::optional<BatchLine> line = input_.next();
        more = line.has_value();
        if (line) take(std::move(*line));
      } else if (const auto result = server_->next_result(50ms)) {
        record(result->line, result->response);
      }
      if (status_.is_due()) status_.update(progress());
    }
    output_.finish();
    status_.say(
        fmt::format("Done in {:.1f} s: {} answered, {} failed{}", seconds_since(start_), answered_, failed_, speed()));
    return failed_ == 0;
  }

 private:
  // Whatever can refuse the whole batch does so here, before a model loads and before the output changes.
  void survey() {
    while (const std::optional<BatchLine> line = input_.next()) {
      ++total_;
      const bool is_done = output_.keep(line->key) != Earlier::Nothing;
      earlier_ += is_done ? 1 : 0;
      if (line->fault) continue;
      has_requests_ = has_requests_ || !is_done;
      if (lines_name_models_ && !line->model.empty()) named_models_.emplace(line->model, std::nullopt);
      if (named_models_.size() > kMaxNamedModels) {
        refuse("the lines name more than {} models; give those to load with --model", kMaxNamedModels);
      }
    }
    if (total_ == 0) refuse("{}: it has no requests", options_.batch.input);
    const std::scoped_lock lock(output_mutex);
    output_.settle();
  }

  EngineOptions engine_options() {
    EngineOptions engine = options_.engine;
    for (ModelOptions& model : engine.models) model.load_at_start = true;
    if (!lines_name_models_) return engine;
    if (named_models_.empty()) refuse("no line names a model; give one with --model");
    engine.models.clear();
    for (auto& [name, fault] : named_models_) {
      ModelOptions model = options_.engine.models.front();
      model.alias = name;
      try {
        model.source = locate_model(name, engine.download_progress);
        engine.models.push_back(std::move(model));
      } catch (const std::exception& error) {
        fault.emplace(Status::InvalidArgument, fmt::format("model: {}", error.what()), "model", "model_not_found");
      }
    }
    if (!engine.models.empty()) return engine;
    refuse("{}; --model names one that answers in its place", named_models_.begin()->second.value().what());
  }

  void take(BatchLine line) {
    const Earlier earlier = output_.keep(line.key);
    if (earlier == Earlier::Answered) {
      ++answered_;
    } else if (earlier == Earlier::Failed) {
      report(line, line.fault ? line.fault->what() : "an earlier run refused it; --retry-failed tries again");
    } else if (line.fault) {
      report(line, line.fault->what());
      const std::scoped_lock lock(output_mutex);
      output_.write_fault(line);
    } else if (const auto named = named_models_.find(line.model); named != named_models_.end() && named->second) {
      record(line, server::error_response(*named->second));
    } else {
      server_.value().submit(std::move(line));
    }
  }

  void record(const BatchLine& line, const http::Response& response) {
    if (response.status == http::Response().status) {
      ++answered_;
    } else {
      report(line, message_of(response));
    }
    const std::scoped_lock lock(output_mutex);
    output_.write(line, response);
  }

  void report(const BatchLine& line, std::string_view cause) {
    ++failed_;
    status_.say(fmt::format("line {}: {}", line.number, cause));
  }

  std::string progress() const {
    const std::int64_t done = std::max(answered_ + failed_, earlier_);
    return fmt::format("{}%: {} of {} lines, {} failed{}", 100 * done / total_, done, total_, failed_, speed());
  }

  std::string speed() const {
    if (!server_) return "";
    const EngineStats stats = server_->engine().stats();
    const double seconds = seconds_since(start_);
    return fmt::format(", {:.0f} tokens/s computed, {:.0f} generated",
                       static_cast<double>(stats.computed_tokens) / seconds,
                       static_cast<double>(stats.generated_tokens) / seconds);
  }

  const Options& options_;
  const bool lines_name_models_;
  RequestFile input_;
  ResultFile output_;
  StatusLine status_;
  std::map<std::string, std::optional<Error>> named_models_;  // With the reason why one cannot be had.
  std::optional<LocalServer> server_;
  Clock::time_point start_;
  bool has_requests_ = false;  // That still need an answer.
  std::int64_t total_ = 0;
  std::int64_t earlier_ = 0;
  std::int64_t answered_ = 0;
  std::int64_t failed_ = 0;
};

}  // namespace

int batch(const Options& options) {
  stop_on_signals();
  return BatchRun(options).run() ? 0 : 1;
}

}  // namespace tickwise::cli
