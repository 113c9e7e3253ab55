#include "engine/channel.h"

#include <utility>

namespace tickwise {

void Channel::send(std::vector<OutputToken>& tokens) {
  if (tokens.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    for (OutputToken& token : tokens) outputs_.emplace_back(std::move(token));
    if (outputs_.size() >= kCapacity) full_ = true;
  }
  tokens.clear();
  wake_reader();
}

void Channel::send_echo(PromptScores scores) {
  const std::lock_guard lock(mutex_);
  outputs_.emplace_back(std::move(scores));
}

void Channel::close(InputValues values, Final final) {
  {
    const std::lock_guard lock(mutex_);
    if (!values.empty()) outputs_.emplace_back(std::move(values));
    outputs_.emplace_back(std::move(final));
  }
  wake_reader();
}

void Channel::wake_reader() {
  filled_.notify_one();
  const std::lock_guard lock(notify_mutex_);
  if (notify_) notify_();
}

std::optional<ChannelItem> Channel::receive(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) filled_.wait(lock, [&] { return !outputs_.empty(); });
  if (outputs_.empty()) return std::nullopt;
  ChannelItem output = std::move(outputs_.front());
  outputs_.pop_front();
  if (full_ && outputs_.size() <= kCapacity / 2) {
    full_ = false;
    engine_->ring();
  }
  return output;
}

void Channel::on_ready(std::function<void()> notify) {
  {
    const std::lock_guard lock(notify_mutex_);
    std::swap(notify_, notify);
  }
  std::unique_lock lock(mutex_);
  const bool missed = !outputs_.empty();
  lock.unlock();
  if (missed) wake_reader();
}

void Channel::cancel() {
  if (!cancelled_.exchange(true)) engine_->ring();
}

}  // namespace tickwise
