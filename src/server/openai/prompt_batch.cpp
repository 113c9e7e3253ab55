#include "server/openai/prompt_batch.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"

namespace tickwise::server::openai {
namespace {

// Keeps a turn of the I/O thread short, however long the prompt.
constexpr std::size_t kEchoTokensPerDelta = 16;

// Hands out an Echo piece by piece, for one choice after another.
class EchoPieces {
 public:
  EchoPieces(Echo echo, bool with_logprobs, int first_choice, int choices)
      : echo_(std::move(echo)),
        with_logprobs_(with_logprobs),
        choice_(first_choice),
        end_choice_(first_choice + choices) {
    if (!with_logprobs_) return;
    std::size_t spelled = 0;
    for (const Logprob& token : echo_.tokens) spelled += characters_.push(token.bytes).size();
    spelled += characters_.finish().size();
    added_bytes_ = spelled - std::min(spelled, echo_.text.size());
  }

  bool done() const { return choice_ == end_choice_; }

  Delta next() {
    if (!with_logprobs_) return {.choice = choice_++, .text = echo_.text};
    Delta delta{.choice = choice_};
    const bool first = position_ == 0;
    const std::size_t end = std::min(position_ + kEchoTokensPerDelta, echo_.tokens.size());
    for (; position_ < end; ++position_) {
      const Logprob& token = echo_.tokens[position_];
      delta.text += characters_.push(token.bytes);
      delta.logprobs.push_back(position_ == 0 ? TokenLogprobs{.chosen = token} : echo_.logprobs.at(position_ - 1));
    }
    if (position_ == echo_.tokens.size()) {
      delta.text += characters_.finish();
      position_ = 0;
      ++choice_;
    }
    if (first) delta.text.erase(0, added_bytes_);
    return delta;
  }

 private:
  Echo echo_;
  bool with_logprobs_;
  int choice_;
  int end_choice_;
  std::size_t position_ = 0;
  std::size_t added_bytes_ = 0;  // That the tokens spell before the text begins.
  Utf8Assembler characters_;
};

class PromptBatch final : public Generation {
 public:
  PromptBatch(std::vector<std::unique_ptr<Generation>> parts, int choices_each, bool with_logprobs)
      : parts_(std::move(parts)),
        choices_each_(choices_each),
        with_logprobs_(with_logprobs),
        ended_(parts_.size()),
        running_(parts_.size()) {}

  const std::string& id() const override { return parts_.back()->id(); }
  const std::string& model() const override { return parts_.back()->model(); }
  std::optional<Event> next() override { return read(&Generation::next); }
  std::optional<Event> poll() override { return read(&Generation::poll); }

  void on_ready(std::function<void()> notify) override {
    for (const auto& part : parts_) part->on_ready(notify);
  }

  void cancel() override {
    for (const auto& part : parts_) part->cancel();
  }

 private:
  bool is_last(std::size_t part) const { return part + 1 == parts_.size(); }

  // The parts take turns.
  std::optional<Event> read(std::optional<Event> (Generation::*from)()) {
    for (std::size_t silent = 0; !echo_ && running_ > 0 && silent < parts_.size();) {
      ++silent;
      const std::size_t part = std::exchange(turn_, (turn_ + 1) % parts_.size());
      if (ended_[part] || (is_last(part) && answered_by_last_ == choices_each_ && running_ > 1)) continue;
      std::optional<Event> event = (*parts_[part].*from)();
      if (!event) continue;
      const int first_choice = static_cast<int>(part) * choices_each_;
      if (auto* delta = std::get_if<Delta>(&*event)) {
        const bool answered =
            delta->finish_reason == FinishReason::Stop || delta->finish_reason == FinishReason::Length;
        if (answered && is_last(part)) ++answered_by_last_;
        delta->choice += first_choice;
        return event;
      }
      if (auto* echo = std::get_if<Echo>(&*event)) {
        echo_.emplace(std::move(*echo), with_logprobs_, first_choice, choices_each_);
      } else if (end(part, std::get<Final>(*event))) {
        return event;
      }
      silent = 0;
    }
    if (!echo_) return std::nullopt;
    Delta delta = echo_->next();
    if (echo_->done()) echo_.reset();
    return delta;
  }

  // Returns whether that ends the batch. `final` then has the usage of the parts that have ended.
  bool end(std::size_t part, Final& final) {
    ended_[part] = true;
    --running_;
    for (const auto count : {&Usage::prompt_tokens, &Usage::cached_tokens, &Usage::completion_tokens,
                             &Usage::truncated_tokens, &Usage::reasoning_tokens}) {
      usage_.*count += final.usage.*count;
    }
    final.usage = usage_;
    if (final.error) {
      cancel();
      running_ = 0;
    }
    return running_ == 0;
  }

  std::vector<std::unique_ptr<Generation>> parts_;
  int choices_each_;
  bool with_logprobs_;
  std::vector<bool> ended_;
  std::size_t running_;
  std::size_t turn_ = 0;
  int answered_by_last_ = 0;  // Choices.
  std::optional<EchoPieces> echo_;
  Usage usage_;
};

}  // namespace

std::unique_ptr<Generation> join_prompts(std::vector<std::unique_ptr<Generation>> parts, int choices_each,
                                         bool with_logprobs) {
  return std::make_unique<PromptBatch>(std::move(parts), choices_each, with_logprobs);
}

}  // namespace tickwise::server::openai
