#include "server/openai/prompt_batch.h"

#include <gmock/gmock.h>

#include <deque>

namespace tickwise::server::openai {
namespace {

class PromptBatchOfTwo : public ::testing::Test {
 protected:
  struct Part final : Generation {
    const std::string& id() const override { return name; }
    const std::string& model() const override { return name; }
    std::optional<Event> next() override { return poll(); }
    void on_ready(std::function<void()>) override {}
    void cancel() override { cancelled = true; }
    std::optional<Event> poll() override {
      if (events.empty()) return std::nullopt;
      Event event = std::move(events.front());
      events.pop_front();
      return event;
    }

    std::string name;
    std::deque<Event> events;
    bool cancelled = false;
  };

  PromptBatchOfTwo() {
    std::vector<std::unique_ptr<Generation>> parts;
    for (Part** part : {&first_, &last_}) {
      auto owned = std::make_unique<Part>();
      *part = owned.get();
      parts.push_back(std::move(owned));
    }
    batch_ = join_prompts(std::move(parts), 1, true);
  }

  Part* first_ = nullptr;
  Part* last_ = nullptr;
  std::unique_ptr<Generation> batch_;
};

TEST_F(PromptBatchOfTwo, ReadsTheLastPromptsFinalLast) {
  last_->events = {Delta{.finish_reason = FinishReason::Stop}, Final{.usage = {.prompt_tokens = 2}}};
  EXPECT_EQ(std::get<Delta>(batch_->poll().value()).choice, 1);
  EXPECT_FALSE(batch_->poll());
  EXPECT_EQ(last_->events.size(), 1);
  first_->events = {Final{.usage = {.prompt_tokens = 3}}};
  EXPECT_EQ(std::get<Final>(batch_->poll().value()).usage.prompt_tokens, 5);
  EXPECT_FALSE(batch_->poll());
}

TEST_F(PromptBatchOfTwo, AnErrorOfTheLastPromptEndsTheOtherAtOnce) {
  last_->events = {Delta{.finish_reason = FinishReason::Error}, Final{.error = Error(Status::Unknown, "it broke")}};
  batch_->poll();
  EXPECT_TRUE(std::get<Final>(batch_->poll().value()).error);
  EXPECT_TRUE(first_->cancelled);
  first_->events = {Delta{}};
  EXPECT_FALSE(batch_->poll());
}

TEST_F(PromptBatchOfTwo, ALongEchoComesInShortPiecesOfWholeCharacters) {
  Echo echo{.tokens = {{.bytes = "<s> "}}};
  for (int count = 0; count < 500; ++count) {
    echo.text += "é";
    for (const char* half : {"\xC3", "\xA9"}) {
      echo.tokens.push_back({.bytes = half});
      echo.logprobs.push_back({.chosen = echo.tokens.back()});
    }
  }
  first_->events = {echo};
  std::string text;
  std::size_t tokens = 0;
  while (const std::optional<Event> event = batch_->poll()) {
    const auto& delta = std::get<Delta>(*event);
    EXPECT_LE(delta.logprobs.size(), 16);
    EXPECT_EQ(delta.text.size() % 2, 0);
    text += delta.text;
    tokens += delta.logprobs.size();
  }
  EXPECT_EQ(text, echo.text);
  EXPECT_EQ(tokens, 1001);
}

}  // namespace
}  // namespace tickwise::server::openai
