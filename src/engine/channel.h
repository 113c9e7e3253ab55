#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "engine/doorbell.h"
#include "sampling/logprobs.h"
#include "tickwise/result.h"

namespace tickwise {

// A generated token on its way to the reader, who makes the text.
struct OutputToken {
  int choice = 0;
  ScoredToken chosen;
  std::vector<ScoredToken> top;
  std::optional<FinishReason> finish_reason;
};

// How likely a token of the prompt was.
struct ScoredPosition {
  float logprob = 0;
  std::vector<ScoredToken> top;
};

// For each token of a prompt but the first. Empty if the request wants no logprobs.
using PromptScores = std::vector<ScoredPosition>;

// For each input of a batch, its embedding or its logit.
using InputValues = std::vector<std::vector<float>>;

using ChannelItem = std::variant<OutputToken, PromptScores, InputValues, Final>;

// All that passes between the engine's thread and one request's reader. Either may be gone before the other.
class Channel {
 public:
  // A request is paused once this many tokens are unread, until half of them have been read.
  static constexpr std::size_t kCapacity = 256;

  explicit Channel(std::shared_ptr<Doorbell> engine) : engine_(std::move(engine)) {}

  // For the engine. Sending never waits: the step that fills the channel may overfill it by its own tokens.
  void send(std::vector<OutputToken>& tokens);
  // Before any token, and the reader is woken with those.
  void send_echo(PromptScores scores);
  // `values` is empty unless a batch has succeeded.
  void close(InputValues values, Final final);
  bool full() const { return full_; }
  bool cancelled() const { return cancelled_; }

  // For the reader.
  std::optional<ChannelItem> receive(bool wait);
  void on_ready(std::function<void()> notify);
  void cancel();

 private:
  void wake_reader();

  std::shared_ptr<Doorbell> engine_;
  std::atomic<bool> full_{false};
  std::atomic<bool> cancelled_{false};

  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<ChannelItem> outputs_;

  std::mutex notify_mutex_;  // Held during the call, so that replacing the function waits for it.
  std::function<void()> notify_;
};

}  // namespace tickwise
