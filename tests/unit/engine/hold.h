#pragma once

#include <atomic>
#include <thread>

#include "harness.h"

namespace tickwise::test {

template <class Condition>
void wait_until(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// It cannot end while it is not read, because its buffer fills first.
inline Request endless(std::string model = {}) {
  Request request = greedy(random_tokens(10, 99), 8000);
  request.model = std::move(model);
  return request;
}

// Holds the engine's thread in a reader's callback, so that what is submitted meanwhile has to wait.
class Hold {
 public:
  explicit Hold(Engine& engine, std::string model = {}) : generation_(engine.submit(endless(std::move(model)))) {
    generation_->on_ready([this, test = std::this_thread::get_id()] {
      if (std::this_thread::get_id() == test) return;
      held_ = true;
      released_.wait(false);
    });
    wait_until([&] { return generation_->poll(), held_.load(); });
  }

  ~Hold() {
    released_ = true;
    released_.notify_one();
  }

 private:
  std::atomic<bool> held_ = false;
  std::atomic<bool> released_ = false;
  std::unique_ptr<Generation> generation_;
};

}  // namespace tickwise::test
