#include "cli/batch/local_server.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <utility>

#include "server/responses.h"
#include "server/router.h"

namespace tickwise::cli {
namespace {

// After so many refusals a request waits until it is alone, or one that never fits would hold the window shut.
constexpr int kTriesInCompany = 8;

}  // namespace

// The jobs whose answer may have something new.
class LocalServer::ReadyJobs {
 public:
  void add(std::uint64_t job) {
    {
      const std::scoped_lock lock(mutex_);
      jobs_.insert(job);
    }
    added_.notify_one();
  }

  std::optional<std::uint64_t> take(Clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    if (!added_.wait_until(lock, deadline, [this] { return !jobs_.empty(); })) return std::nullopt;
    return jobs_.extract(jobs_.begin()).value();
  }

 private:
  std::mutex mutex_;
  std::condition_variable added_;
  std::set<std::uint64_t> jobs_;
};

const std::vector<std::string_view>& LocalServer::urls() {
  static const std::vector<std::string_view> urls = [] {
    std::vector<std::string_view> found;
    for (const server::Route* route : server::all_routes()) {
      if (route->method == "POST" && route->access == server::Access::Metered) found.push_back(route->path);
    }
    std::ranges::sort(found);
    return found;
  }();
  return urls;
}

LocalServer::LocalServer(EngineOptions engine, const ServerOptions& server, int concurrency)
    : concurrency_(concurrency),
      max_bytes_(server.limits.total_body_bytes),
      telemetry_(std::make_shared<telemetry::Telemetry>()),
      ready_(std::make_shared<ReadyJobs>()),
      window_(concurrency) {
  engine.telemetry = telemetry_;
  engine_ = std::make_shared<Engine>(std::move(engine));
  router_ = std::make_unique<server::Router>(server::ApiKeys({}, {}), server::OriginPolicy({}),
                                             server::route_options_of(server), *telemetry_);
  router_->serve(engine_);
}

LocalServer::~LocalServer() = default;

bool LocalServer::has_room() const {
  return is_idle() || (waiting_.empty() && running_.size() < window_ && bytes_ < max_bytes_);
}

void LocalServer::submit(BatchLine line) {
  bytes_ += line.body.size() + line.custom_id.size();
  waiting_.push_back({.line = std::move(line)});
  start_waiting();
}

void LocalServer::start_waiting() {
  while (!waiting_.empty() && running_.size() < window_ && Clock::now() >= retry_at_) {
    start(std::move(waiting_.front()));
    waiting_.pop_front();
  }
}

void LocalServer::start(Job job) {
  const std::uint64_t number = started_++;
  auto admitted = router_->admit({.method = "POST", .path = job.line.url});
  if (const auto* responder = std::get_if<http::Responder>(&admitted)) {
    const auto body = std::make_shared<http::Body>(std::make_shared<http::Body::Total>());
    body->append(job.line.body);
    job.answer = responder->answer(body, [ready = ready_, number] { ready->add(number); });
  } else {
    job.answer = server::answer_now(std::get<http::Response>(std::move(admitted)));
  }
  job.alone = window_ == 1;
  running_.emplace(number, std::move(job));
  ready_->add(number);
}

std::optional<LocalServer::Result> LocalServer::next_result(Clock::duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  do {
    start_waiting();
    const std::optional<std::uint64_t> number = ready_->take(deadline);
    const auto found = number ? running_.find(*number) : running_.end();
    if (found == running_.end() || !read_response(found->second)) continue;
    Job job = std::move(running_.extract(found).mapped());
    job.answer.reset();
    if (will_retry(job)) {
      job.response.reset();
      waiting_.push_front(std::move(job));
      continue;
    }
    if (waiting_.empty() || waiting_.front().refusals_in_company < kTriesInCompany) {
      window_ = std::min(window_ + 1, concurrency_);
    }
    bytes_ -= job.line.body.size() + job.line.custom_id.size();
    return Result{std::move(job.line), std::move(job.response.value())};
  } while (Clock::now() < deadline);
  return std::nullopt;
}

bool LocalServer::read_response(Job& job) {
  try {
    while (std::optional<http::Response> piece = job.answer->poll()) {
      const bool more = piece->more;
      if (job.response) {
        job.response->body += piece->body;
      } else {
        job.response = std::move(piece);
      }
      if (!more) return true;
    }
    return false;
  } catch (const std::exception& exception) {
    job.response = server::error_response(server::as_error(exception));
    return true;
  }
}

// A request that is refused even alone is too large for the queue. It gets a few tries all the same, because the
// prompts of one that was just refused take a step to leave.
bool LocalServer::will_retry(Job& job) {
  constexpr int kQueueFull = 429;
  constexpr int kTriesAlone = 6;
  if (job.response.value().status != kQueueFull) return false;
  window_ = std::max<std::size_t>(running_.size(), 1);
  if (!job.alone) {
    if (++job.refusals_in_company >= kTriesInCompany) window_ = 1;
    return true;
  }
  if (++job.refusals_alone == kTriesAlone) return false;
  retry_at_ = Clock::now() + std::chrono::milliseconds(25 << job.refusals_alone);
  return true;
}

}  // namespace tickwise::cli
