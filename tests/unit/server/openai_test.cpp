#include <gmock/gmock.h>

#include <deque>
#include <future>
#include <limits>

#include "server/openai/chat_request.h"
#include "server/openai/chat_writer.h"
#include "server/openai/completion_request.h"
#include "server/openai/completion_writer.h"
#include "server/workers.h"
#include "support/errors.h"

namespace tickwise::server::openai {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

ParsedRequest completion(const std::string& fields) {
  CompletionRequest parsed = parse_completion_request(Fields(parse_body("{" + fields + "}")));
  parsed.request.prompt = parsed.prompts.at(0);
  return {parsed.request};
}

ParsedRequest chat(const std::string& messages, const std::string& fields = "") {
  return parse_chat_request(Fields(parse_body(R"({"messages":[)" + messages + "]" + fields + "}")));
}

constexpr const char* kHello = R"({"role":"user","content":"Hello"})";

TEST(OpenAiRequest, EveryFieldReachesTheTypedRequest) {
  const Request request = chat(kHello, R"(,"model":"m","temperature":0.5,"top_k":7,"top_p":0.25,"min_p":0.125,
      "typical_p":0.75,"repetition_penalty":1.5,"presence_penalty":-1,"frequency_penalty":2,"logit_bias":{"12":-100},
      "seed":-2,"max_tokens":5,"max_completion_tokens":9.0,"min_tokens":3,"ignore_eos":true,"stop":["a","","b"],"n":2,
      "best_of":4,"logprobs":true,"top_logprobs":6,"priority":"low","timeout":2.5,"truncate":true,"cache_salt":"s")")
                              .request;
  const Sampling& sampling = request.sampling;
  EXPECT_EQ(std::tuple(sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p, sampling.typical_p),
            std::tuple(0.5F, 7, 0.25F, 0.125F, 0.75F));
  EXPECT_EQ(std::tuple(sampling.repetition_penalty, sampling.presence_penalty, sampling.frequency_penalty),
            std::tuple(1.5F, -1.0F, 2.0F));
  EXPECT_EQ(sampling.logit_bias, (std::map<Token, float>{{12, -100}}));
  EXPECT_EQ(sampling.seed, UINT64_MAX - 1);
  EXPECT_EQ(std::tuple(request.max_tokens, request.min_tokens, request.n, request.best_of, request.logprobs),
            std::tuple(9, 3, 2, 4, 6));
  EXPECT_THAT(request.stop, ElementsAre("a", "b"));
  EXPECT_TRUE(request.ignore_eos && request.truncate && request.priority == Priority::Low);
  EXPECT_EQ(request.timeout->count(), 2.5);
  EXPECT_EQ(request.model + request.cache_salt, "ms");
}

TEST(OpenAiRequest, JoinsContentPartsAndAllowsAnEmptyAssistantTurn) {
  const Chat parsed = std::get<Chat>(
      chat(R"({"role":"user","name":"ann","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
              {"role":"assistant","content":null,"tool_calls":[]},{"role":"assistant","refusal":"no"})")
          .request.prompt);
  ASSERT_EQ(parsed.messages.size(), 3U);
  EXPECT_EQ(parsed.messages[0].name, "ann");
  EXPECT_EQ(parsed.messages[0].content, "a\nb");
  EXPECT_EQ(parsed.messages[1].content, "");
  EXPECT_EQ(parsed.messages[2].content, "no");
}

TEST(OpenAiRequest, ReadsEachFormOfPrompt) {
  EXPECT_EQ(std::get<Text>(completion(R"("prompt":["a"])").request.prompt).text, "a");
  for (const char* ids : {R"("prompt":[5,6])", R"("prompt":[[5,6]])"}) {
    EXPECT_THAT(std::get<std::vector<Token>>(completion(ids).request.prompt), ElementsAre(5, 6));
  }
  EXPECT_FALSE(
      std::get<Text>(completion(R"("prompt":"a","add_special_tokens":false)").request.prompt).add_special_tokens);
}

TEST(OpenAiRequest, OnlyCompletionsHaveADefaultLength) {
  EXPECT_EQ(chat(kHello).request.max_tokens, std::nullopt);
  EXPECT_EQ(completion(R"("prompt":"a")").request.max_tokens, 16);
  EXPECT_EQ(completion(R"("prompt":"a","min_tokens":40)").request.max_tokens, 40);
}

TEST(OpenAiRequest, NumbersDoNotWrapAround) {
  EXPECT_EQ(completion(R"("prompt":"a","max_tokens":4294967297)").request.max_tokens, std::numeric_limits<int>::max());
  EXPECT_REFUSED(completion(R"("prompt":"a","n":4294967297)"), "n: must be at most 64");
  EXPECT_REFUSED(completion(R"("prompt":[4294967297])"), "prompt: 4294967297 is not a token id");
  EXPECT_REFUSED(completion(R"("prompt":"a","logit_bias":{"4294967297":1})"), "logit_bias: the key");
  EXPECT_REFUSED(completion(R"("prompt":"a","seed":1e30)"), "seed: expected an integer");
  EXPECT_REFUSED(completion(R"("prompt":"a","temperature":1e39)"), "temperature: the number is too large");
  EXPECT_REFUSED(completion(R"("prompt":"a","top_k":1e999)"), "top_k: expected an integer");
}

TEST(OpenAiRequest, CommasInStringsAreNotCountedAsValues) {
  const std::string commas(1 << 20, ',');
  EXPECT_EQ(std::get<Text>(completion(R"("a":"\\","prompt":"\")" + commas + "\"").request.prompt).text, "\"" + commas);
}

// Hands out the events that a test has put in.
struct ScriptedGeneration final : Generation {
  const std::string& id() const override { return name; }
  const std::string& model() const override { return name; }
  std::optional<Event> next() override { return poll(); }
  void on_ready(std::function<void()>) override {}
  void cancel() override {}
  std::optional<Event> poll() override {
    if (events->empty()) return std::nullopt;
    Event event = std::move(events->front());
    events->pop_front();
    return event;
  }

  std::string name = "m";
  std::deque<Event>* events = nullptr;
};

class OpenAiAnswer : public ::testing::Test {
 protected:
  void start(const AnswerShape& shape, decltype(&make_chat_writer) make_writer = make_chat_writer) {
    auto generation = std::make_unique<ScriptedGeneration>();
    generation->events = &events_;
    timeline_ = telemetry_.begin({});
    answer_ =
        answer_with(std::move(generation), make_writer(shape, timeline_->id(), "m"), timeline_, [this] { ++wakes_; });
  }

  void end_with(Status status) {
    events_.emplace_back(Delta{.finish_reason = FinishReason::Error});
    events_.emplace_back(Final{.error = Error(status, "it broke")});
  }

  telemetry::Telemetry telemetry_;
  std::shared_ptr<telemetry::Timeline> timeline_;
  std::deque<Event> events_;
  int wakes_ = 0;
  std::unique_ptr<http::Answer> answer_;
};

TEST_F(OpenAiAnswer, AFaultInMidStreamIsAnErrorEventAndNoFinishReason) {
  start({.stream = true, .include_usage = true});
  events_.assign(5, Delta{.text = "a"});
  EXPECT_TRUE(answer_->poll()->more);
  end_with(Status::Unknown);
  const http::Response last = *answer_->poll();
  EXPECT_FALSE(last.more);
  EXPECT_EQ(last.body,
            R"(data: {"error":{"message":"it broke","type":"server_error","param":null,"code":"unknown"},"stats":)" +
                to_json(timeline_->receipt()) + "}\n\n");
  EXPECT_EQ(timeline_->receipt().outcome, Status::Unknown);
}

TEST_F(OpenAiAnswer, AnErrorKeepsItsStatusUntilAByteHasBeenSent) {
  for (const auto& [status, code] : std::vector<std::pair<Status, int>>{{Status::Unknown, 500},
                                                                        {Status::DeadlineExceeded, 504},
                                                                        {Status::ResourceExhausted, 429},
                                                                        {Status::Unavailable, 503}}) {
    start({.stream = true});
    events_.emplace_back(Delta{.tokens = {7}});  // Half a character: nothing to send yet.
    EXPECT_FALSE(answer_->poll());
    end_with(status);
    EXPECT_EQ(answer_->poll()->status, code);
  }
  start({.stream = true});
  EXPECT_EQ(answer_->heartbeat()->body, ": keep-alive\n\n");
  end_with(Status::DeadlineExceeded);
  EXPECT_THAT(answer_->poll()->body, ::testing::StartsWith(R"(data: {"error")"));
}

TEST_F(OpenAiAnswer, AnEmptyAnswerStillHasARoleAndAFinishReason) {
  start({.stream = true});
  events_ = {Delta{.finish_reason = FinishReason::Stop}, Final{}};
  const std::string body = answer_->poll()->body;
  EXPECT_THAT(body, HasSubstr(R"("delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":"stop")"));
  EXPECT_THAT(body, EndsWith("}\n\ndata: [DONE]\n\n"));
}

TEST_F(OpenAiAnswer, OddLogprobsAndBrokenCharactersGiveValidJson) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const TokenLogprobs token{{1, "\xE2", std::numeric_limits<float>::quiet_NaN()},
                            {{2, "\xE3", -kInfinity}, {3, "\"\n", kInfinity}, {4, "\"\n", -1e-30F}}};
  for (const auto make_writer : {make_chat_writer, make_completion_writer}) {
    start({.logprobs = true}, make_writer);
    events_ = {Delta{.logprobs = {token}, .finish_reason = FinishReason::Length}, Final{}};
    const std::string body = answer_->poll()->body;
    EXPECT_NO_THROW(parse_body(body)) << body;
    EXPECT_THAT(body, HasSubstr(make_writer == make_chat_writer
                                    ? R"("logprob":-9999,"bytes":[226])"
                                    : R"([{"bytes:\\xe3":-9999,"\"\n":-9999,"bytes:\\xe2":-9999}])"));
  }
}

TEST_F(OpenAiAnswer, TakesABoundedTurnAndAsksForAnother) {
  start({.stream = true});
  events_.assign(1000, Delta{.text = "a"});
  EXPECT_TRUE(answer_->poll()->more);
  EXPECT_GT(events_.size(), 900U);
  EXPECT_EQ(wakes_, 1);
}

TEST_F(OpenAiAnswer, AnUnstreamedAnswerHasALimitAndNoHeartbeat) {
  start({});
  EXPECT_FALSE(answer_->heartbeat());
  events_.emplace_back(Delta{.text = std::string(kMaxUnstreamedBytes + 1, 'a')});
  const http::Response response = *answer_->poll();
  EXPECT_EQ(response.status, 400);
  EXPECT_EQ(timeline_->receipt().outcome, Status::InvalidArgument);
  EXPECT_THAT(response.body, HasSubstr("limit of 64"));
  EXPECT_THAT(response.body, Not(HasSubstr("aaa")));
}

TEST(Workers, SkipWorkWhoseClientHasLeft) {
  std::promise<void> release;
  std::promise<void> finished;
  std::string ran;
  const auto job = [&](char name) {
    return [&, name] {
      if (name == 'a') release.get_future().wait();
      ran += name;
      return Reply(http::Response{.status = 204});
    };
  };
  Workers workers(1);
  const auto first = workers.run(job('a'), [] {});
  workers.run(job('b'), [] {}).reset();
  const auto third = workers.run(job('c'), [&] { finished.set_value(); });
  EXPECT_FALSE(third->poll());
  release.set_value();
  finished.get_future().wait();
  EXPECT_EQ(ran, "ac");
  EXPECT_EQ(third->poll()->status, 204);
}

}  // namespace
}  // namespace tickwise::server::openai
