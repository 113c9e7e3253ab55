#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "cli/batch/request_file.h"
#include "cli/flags.h"
#include "server/http/handler.h"

namespace tickwise::server {
class Router;
}

namespace tickwise::cli {

// The server's own routes, called without a socket. A request that finds the engine's queue full waits for room.
class LocalServer {
 public:
  struct Result {
    BatchLine line;
    http::Response response;
  };

  // The routes that put a model to work.
  static const std::vector<std::string_view>& urls();

  // Loads the models.
  LocalServer(EngineOptions engine, const ServerOptions& server, int concurrency);
  ~LocalServer();
  LocalServer(const LocalServer&) = delete;
  LocalServer& operator=(const LocalServer&) = delete;

  bool has_room() const;
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  void submit(BatchLine line);

  // The next request to end, or nothing if none does so soon.
  std::optional<Result> next_result(Clock::duration patience);

  const Engine& engine() const { return *engine_; }

 private:
  struct Job {
    BatchLine line;
    int refusals_in_company = 0;
    int refusals_alone = 0;
    bool alone = false;  // No other request runs beside it.
    std::unique_ptr<http::Answer> answer;
    std::optional<http::Response> response;  // As far as it has come.
  };
  class ReadyJobs;

  void start_waiting();
  void start(Job job);
  // Returns whether the response is whole.
  static bool read_response(Job& job);
  bool will_retry(Job& job);

  const std::size_t concurrency_;
  const std::uint64_t max_bytes_;
  std::shared_ptr<telemetry::Telemetry> telemetry_;
  std::shared_ptr<Engine> engine_;
  std::unique_ptr<server::Router> router_;
  std::shared_ptr<ReadyJobs> ready_;
  std::size_t window_;  // How many may run. A full queue narrows it, and each other result widens it.
  std::uint64_t bytes_ = 0;
  std::uint64_t started_ = 0;
  Clock::time_point retry_at_;
  std::deque<Job> waiting_;
  std::map<std::uint64_t, Job> running_;  // By the order of their start.
};

}  // namespace tickwise::cli
