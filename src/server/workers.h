#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "server/route.h"

namespace tickwise::server {

// Threads that run routes off the I/O thread, in the order of arrival.
class Workers {
 public:
  explicit Workers(int threads);

  // The answer stays silent until `work`, which must not throw, has run, and then stands for its reply.
  // Work that has not started when the answer is destroyed never starts.
  std::unique_ptr<http::Answer> run(std::function<Reply()> work, http::Wake wake);

 private:
  struct Job;
  class PendingAnswer;

  std::shared_ptr<Job> next_job(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<std::weak_ptr<Job>> queue_;
  std::vector<std::jthread> threads_;  // Last, so they end before the rest is destroyed.
};

// An answer whose reply is already there.
std::unique_ptr<http::Answer> answer_now(Reply reply);

}  // namespace tickwise::server
