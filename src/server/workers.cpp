#include "server/workers.h"

#include <atomic>
#include <utility>

namespace tickwise::server {
namespace {

class FixedAnswer final : public http::Answer {
 public:
  explicit FixedAnswer(http::Response response) : response_(std::move(response)) {}

  std::optional<http::Response> poll() override { return std::move(response_); }
  std::optional<http::Response> heartbeat() override { return std::nullopt; }

 private:
  http::Response response_;
};

}  // namespace

struct Workers::Job {
  std::function<Reply()> work;
  http::Wake wake;
  std::unique_ptr<http::Answer> answer;  // The worker's until `done`, then the I/O thread's.
  std::atomic<bool> done = false;
};

class Workers::PendingAnswer final : public http::Answer {
 public:
  explicit PendingAnswer(std::shared_ptr<Job> job) : job_(std::move(job)) {}

  std::optional<http::Response> poll() override { return job_->done ? job_->answer->poll() : std::nullopt; }
  std::optional<http::Response> heartbeat() override { return job_->done ? job_->answer->heartbeat() : std::nullopt; }

 private:
  std::shared_ptr<Job> job_;
};

Workers::Workers(int threads) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      while (const std::shared_ptr<Job> job = next_job(stop)) {
        job->answer = answer_now(job->work());
        job->work = nullptr;  // Frees the request's body.
        job->done = true;
        job->wake();
      }
    });
  }
}

std::unique_ptr<http::Answer> Workers::run(std::function<Reply()> work, http::Wake wake) {
  auto job = std::make_shared<Job>();
  job->work = std::move(work);
  job->wake = std::move(wake);
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(queue_, [](const std::weak_ptr<Job>& queued) { return queued.expired(); });
    queue_.push_back(job);
  }
  queued_.notify_one();
  return std::make_unique<PendingAnswer>(std::move(job));
}

std::shared_ptr<Workers::Job> Workers::next_job(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (queued_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    std::shared_ptr<Job> job = queue_.front().lock();
    queue_.pop_front();
    if (job) return job;
  }
  return nullptr;
}

std::unique_ptr<http::Answer> answer_now(Reply reply) {
  if (auto* response = std::get_if<http::Response>(&reply)) return std::make_unique<FixedAnswer>(std::move(*response));
  return std::get<std::unique_ptr<http::Answer>>(std::move(reply));
}

}  // namespace tickwise::server
