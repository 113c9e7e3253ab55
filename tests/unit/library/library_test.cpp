// What only C and C++ can do. tests/library covers the rest through Python, which sits on the C API.
#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <string>

#include "base/json.h"
#include "support/errors.h"
#include "support/files.h"
#include "tickwise/c_api.h"
#include "tickwise/collect.h"

namespace tickwise {
namespace {

using ::testing::HasSubstr;

constexpr const char* kLongRequest = R"({"prompt": "a", "ignore_eos": true, "max_tokens": 1000})";

std::string tiny_model() {
  return test::fixture("models/tiny-llama").string();
}

// "OK: " without an error.
std::string outcome(tickwise_error* error) {
  std::string text = std::string(tickwise_error_status(error)) + ": " + tickwise_error_message(error);
  tickwise_error_free(error);
  return text;
}

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* options = R"({"threads": 1, "max_context": 1024, "kv_tokens": 2048})";
    ASSERT_EQ(outcome(tickwise_open(tiny_model().c_str(), options, nullptr, nullptr, &engine)), "OK: ");
  }

  void TearDown() override {
    tickwise_generation_free(generation);
    tickwise_close(engine);
  }

  const tickwise_event* read_to_final() {
    const tickwise_event* event = nullptr;
    do {
      EXPECT_EQ(outcome(tickwise_next(generation, &event)), "OK: ");
    } while (event != nullptr && std::string_view(tickwise_event_type(event)) != "final");
    return event;
  }

  tickwise_engine* engine = nullptr;
  tickwise_generation* generation = nullptr;
};

TEST_F(CApi, GivesTextWithItsZeroBytes) {
  ASSERT_EQ(outcome(tickwise_generate(engine, R"({"prompt": "a", "choice": ["x\u0000y"]})", &generation)), "OK: ");
  std::string text;
  const tickwise_event* event = nullptr;
  while (tickwise_next(generation, &event) == nullptr && event != nullptr) {
    std::size_t size = 0;
    const char* piece = tickwise_event_text(event, &size);
    text.append(piece, size);
    EXPECT_EQ(parse_json(tickwise_event_json(event)).at("type").as_string(), tickwise_event_type(event));
    EXPECT_EQ(tickwise_event_vector(event, 0, &size), nullptr);
    EXPECT_EQ(tickwise_event_error(event), nullptr);
  }
  EXPECT_EQ(text, std::string("x\0y", 3));
}

TEST_F(CApi, TurnsEachFaultIntoAnErrorAndClearsTheOutput) {
  tickwise_engine* other = engine;
  EXPECT_THAT(outcome(tickwise_open(tiny_model().c_str(), R"({"thread": 1})", nullptr, nullptr, &other)),
              HasSubstr("INVALID_ARGUMENT: there is no option"));
  EXPECT_EQ(other, nullptr);
  EXPECT_THAT(outcome(tickwise_open(nullptr, nullptr, nullptr, nullptr, &other)), HasSubstr("model is NULL"));
  EXPECT_THAT(outcome(tickwise_set_log("loud", nullptr, nullptr)), HasSubstr("info, warning or error"));
  EXPECT_THAT(outcome(tickwise_generate(engine, R"({"prompt": ["a", "b"]})", &generation)), HasSubstr("one prompt"));

  for (const auto submit : {tickwise_generate, tickwise_chat, tickwise_embed, tickwise_rerank}) {
    for (const char* request : {"", "{", "[]", "{}", "\xff", static_cast<const char*>(nullptr)}) {
      EXPECT_THAT(outcome(submit(engine, request, &generation)), HasSubstr("INVALID_ARGUMENT"));
    }
    EXPECT_THAT(outcome(submit(nullptr, kLongRequest, &generation)), HasSubstr("engine is NULL"));
    EXPECT_THAT(outcome(submit(engine, kLongRequest, nullptr)), HasSubstr("is NULL"));
  }
  const tickwise_event* event = nullptr;
  EXPECT_THAT(outcome(tickwise_poll(nullptr, &event)), HasSubstr("generation is NULL"));

  tickwise_error* error = tickwise_embed(engine, R"({"input": "a"})", &generation);
  EXPECT_STREQ(tickwise_error_code(error), "wrong_model_type");
  EXPECT_STREQ(tickwise_error_field(error), "model");
  tickwise_error_free(error);
}

TEST_F(CApi, NotifiesAndCancels) {
  ASSERT_EQ(outcome(tickwise_generate(engine, kLongRequest, &generation)), "OK: ");
  std::atomic<bool> ready = false;
  const auto notify = [](void* flag) {
    *static_cast<std::atomic<bool>*>(flag) = true;
    static_cast<std::atomic<bool>*>(flag)->notify_one();
  };
  ASSERT_EQ(outcome(tickwise_on_ready(generation, notify, &ready)), "OK: ");
  ready.wait(false);
  ASSERT_EQ(outcome(tickwise_on_ready(generation, nullptr, nullptr)), "OK: ");
  const tickwise_event* event = nullptr;
  ASSERT_EQ(outcome(tickwise_poll(generation, &event)), "OK: ");
  EXPECT_STREQ(tickwise_event_type(event), "delta");

  tickwise_cancel(generation);
  EXPECT_STREQ(tickwise_error_status(tickwise_event_error(read_to_final())), "CANCELLED");
  EXPECT_EQ(read_to_final(), nullptr);
}

TEST_F(CApi, NotifiesAtOnceWhenOnlyTheFinalEventWaits) {
  ASSERT_EQ(outcome(tickwise_generate(engine, kLongRequest, &generation)), "OK: ");
  tickwise_close(std::exchange(engine, nullptr));
  const tickwise_event* event = nullptr;
  do {
    ASSERT_EQ(outcome(tickwise_next(generation, &event)), "OK: ");
  } while (parse_json(tickwise_event_json(event)).at("finish_reason").is_null());

  bool ready = false;
  const auto notify = [](void* flag) { *static_cast<bool*>(flag) = true; };
  ASSERT_EQ(outcome(tickwise_on_ready(generation, notify, &ready)), "OK: ");
  EXPECT_TRUE(ready);
}

TEST_F(CApi, AGenerationOutlivesItsEngine) {
  ASSERT_EQ(outcome(tickwise_generate(engine, kLongRequest, &generation)), "OK: ");
  char* stats = nullptr;
  ASSERT_EQ(outcome(tickwise_stats(engine, &stats)), "OK: ");
  tickwise_close(std::exchange(engine, nullptr));
  EXPECT_STREQ(tickwise_error_status(tickwise_event_error(read_to_final())), "UNAVAILABLE");
  EXPECT_EQ(parse_json(stats).at("backend").at("selected").as_string(), "cpu");
  tickwise_json_free(stats);
}

TEST(Collect, JoinsTheEventsOfEachChoice) {
  Engine engine({.models = {{.source = tiny_model(), .max_context = 1024, .kv_tokens = 2048}}, .threads = 1});
  const Request request{.prompt = Text{"a"}, .sampling = {.seed = 3}, .max_tokens = 9, .n = 2, .logprobs = 1};
  std::vector<std::string> texts(2);
  const auto streamed = engine.submit(request);
  while (const auto event = streamed->next()) {
    if (const auto* delta = std::get_if<Delta>(&*event)) texts[delta->choice] += delta->text;
  }
  EXPECT_REFUSED(collect(*streamed), "already been read");

  const Result result = collect(*engine.submit(request));
  ASSERT_EQ(result.choices.size(), 2);
  EXPECT_EQ(texts, (std::vector{result.choices[0].text, result.choices[1].text}));
  EXPECT_EQ(result.choices[0].tokens.size() + result.choices[1].logprobs.size(), result.usage.completion_tokens);
  EXPECT_EQ(result.receipt.outcome, Status::Ok);

  const Chat chat{.messages = {{"user", "Hello"}},
                  .tools = {{.name = "ping"}},
                  .tool_use = {.choice = ToolChoice::Required, .parallel = false}};
  const Result::Choice called = collect(*engine.submit({.prompt = chat, .sampling = {.seed = 1}})).choices.at(0);
  EXPECT_EQ(called.finish_reason, FinishReason::ToolCalls);
  EXPECT_EQ(called.tool_calls.at(0).name, "ping");
  EXPECT_TRUE(parse_json(called.tool_calls.at(0).arguments).is_object());

  const auto stopped = engine.submit({.prompt = Text{"a"}, .max_tokens = 1000, .ignore_eos = true});
  stopped->cancel();
  const Result partial = collect(*stopped);
  EXPECT_EQ(partial.choices.at(0).finish_reason, FinishReason::Cancelled);
  EXPECT_EQ(partial.error.value().status(), Status::Cancelled);
}

}  // namespace
}  // namespace tickwise
