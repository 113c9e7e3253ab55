#include <gmock/gmock.h>

#include <boost/json/serialize.hpp>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "engine/answer_text.h"
#include "engine/truncation.h"
#include "harness.h"
#include "support/call_families.h"
#include "text/message_boundaries.h"

namespace tickwise::test {
namespace {

using testing::HasSubstr;

constexpr std::string_view kControlMarkers[] = {
    "<think>",        "</think>",     "[THINK]",   "[/THINK]",   "<tool_call>", "</tool_call>",
    "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]",    "<|channel>", "<channel|>",  "<|tool_call>",
    "<tool_call|>",   "<|\"|>",       "<|start|>", "<|end|>",    "<|channel|>", "<|message|>",
    "<|constrain|>",  "<|return|>",   "<turn|>",   "<|tool>",    "<tool|>"};

// A tiny model whose last tokens are control tokens that spell every family's markers.
class MarkedModel {
 public:
  MarkedModel() {
    std::filesystem::copy(fixture("models/tiny-llama"), folder_.path());
    json::object tokenizer = read_json_file(folder_.path() / "tokenizer.json");
    json::object& vocabulary = tokenizer.at("model").at("vocab").as_object();
    json::array& added = tokenizer.at("added_tokens").as_array();
    for (const std::string_view marker : kControlMarkers) {
      vocabulary.erase(vocabulary.end() - 1);
      tokenizer.at("model").at("merges").as_array().pop_back();
      added.insert(added.begin() + 3, json::object{{"id", vocabulary.size()}, {"content", marker}, {"special", true}});
    }
    folder_.write("tokenizer.json", json::serialize(tokenizer));
  }

  static Token token(std::string_view marker) {
    return static_cast<Token>(511 - (std::ranges::find(kControlMarkers, marker) - std::begin(kControlMarkers)));
  }

  ModelOptions options(const CallFamily& family) const {
    return {.source = folder_.path(), .chat_template = family.source()};
  }
  std::shared_ptr<const ModelText> text(const CallFamily& family) const {
    return std::make_shared<ModelText>(open_model_files(folder_.path()), options(family));
  }

 private:
  TempDir folder_;
};

const CallFamily& call_family(std::string_view name) {
  return *std::ranges::find(kCallFamilies, name, &CallFamily::name);
}

struct AgentAnswer {
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> calls;
  std::optional<FinishReason> finish_reason;
  std::optional<std::string> stop_string;
  Usage usage;

  void add(const Delta& delta) {
    reasoning += delta.reasoning;
    text += delta.text;
    for (const ToolCallDelta& call : delta.tool_calls) {
      EXPECT_EQ(call.id.empty(), call.name.empty());
      if (!call.name.empty()) calls.push_back({call.id, call.name});
      ASSERT_EQ(call.index + 1, std::ssize(calls));
      calls.back().arguments += call.arguments;
    }
    finish_reason = delta.finish_reason;
    stop_string = delta.stop_string;
  }
};

AgentAnswer ask_as_agent(Engine& engine, Request request) {
  AgentAnswer answer;
  const std::unique_ptr<Generation> generation = engine.submit(std::move(request));
  while (const std::optional<Event> event = generation->next()) {
    if (const auto* delta = std::get_if<Delta>(&*event)) answer.add(*delta);
    if (const auto* final = std::get_if<Final>(&*event)) {
      EXPECT_FALSE(final->error) << final->error->what();
      answer.usage = final->usage;
    }
  }
  return answer;
}

Chat shipping_chat(ToolUse use) {
  return {.messages = {{"system", "Ship."}, {"user", "Say hi."}},
          .tools = {{"ship", "Ships.", R"({"type": "object", "required": ["zip", "count", "note", "box"],
                        "additionalProperties": false, "properties": {
                        "zip": {"type": "string", "pattern": "^0[0-9]{4}$"},
                        "count": {"type": "integer", "minimum": 3, "maximum": 9},
                        "note": {"type": "string", "minLength": 2, "maxLength": 12},
                        "fast": {"type": ["boolean", "null"]},
                        "box": {"type": "object", "required": ["sizes"], "additionalProperties": false, "properties":
                                {"sizes": {"type": "array", "maxItems": 2, "items": {"enum": ["S\"", 1]}}}}}})"},
                    {"ship.all", "Ships all."}},
          .tool_use = std::move(use),
          .reasoning = {.enabled = true, .max_tokens = 6}};
}

void expect_meets_schema(const ToolCall& call) {
  SCOPED_TRACE(call.name + call.arguments);
  const json::object arguments = parse_json(call.arguments).as_object();
  if (call.name != "ship") {
    EXPECT_EQ(call.name, "ship.all");
    EXPECT_TRUE(arguments.empty());
    return;
  }
  EXPECT_THAT(std::string(arguments.at("zip").as_string()), testing::MatchesRegex("0[0-9]{4}"));
  EXPECT_THAT(arguments.at("count").as_int64(), testing::AllOf(testing::Ge(3), testing::Le(9)));
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  EXPECT_THAT(std::ranges::count_if(arguments.at("note").as_string(), starts_character),
              testing::AllOf(testing::Ge(2), testing::Le(12)));
  const json::value* fast = arguments.if_contains("fast");
  EXPECT_TRUE(fast == nullptr || fast->is_bool() || fast->is_null());
  EXPECT_EQ(arguments.size(), fast != nullptr ? 5U : 4U);
  for (const json::value& size : arguments.at("box").at("sizes").as_array()) EXPECT_TRUE(size == "S\"" || size == 1);
}

// A random model goes wherever the grammar lets it, so the parser meets all that the grammar admits.
class FamilyCalls : public testing::TestWithParam<CallFamily> {
 protected:
  static Engine engine_of(ModelOptions model) {
    EngineOptions options = tiny_options();
    options.models = {std::move(model)};
    return Engine(options);
  }

  Token token_of(const char* text) const { return engine_.tokenize("", Text{text}).at(0); }

  Request request_of(Chat chat, int seed, std::map<Token, float> bias = {}) const {
    bias.insert({{kEndToken, 4}, {token_of("]"), 4}});
    return {.prompt = std::move(chat),
            .sampling = {.temperature = 2, .logit_bias = std::move(bias), .seed = seed},
            .max_tokens = 1500};
  }

  // Calls are opened by one of these, if by a token.
  static std::map<Token, float> eager_to_call() {
    std::map<Token, float> bias;
    for (const char* marker : {"<tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "<|tool_call>"}) {
      bias[MarkedModel::token(marker)] = 14;
    }
    return bias;
  }

  void expect_calls(const AgentAnswer& answer) {
    EXPECT_EQ(answer.finish_reason, FinishReason::ToolCalls);
    EXPECT_FALSE(answer.calls.empty());
    for (const ToolCall& call : answer.calls) {
      expect_meets_schema(call);
      EXPECT_TRUE(ids_.insert(call.id).second);
    }
  }

  const MarkedModel model_;
  Engine engine_ = engine_of(model_.options(GetParam()));
  std::set<std::string> ids_;
};

TEST_P(FamilyCalls, T5RequiredAndNamedCallsMeetTheirSchema) {
  Engine spelling = engine_of({.source = fixture("models/tiny-llama"), .chat_template = GetParam().source()});
  for (Engine* engine : {&engine_, &spelling}) {
    for (int seed = 0; seed < 4; ++seed) {
      const AgentAnswer any = ask_as_agent(*engine, request_of(shipping_chat({ToolChoice::Required}), seed));
      expect_calls(any);
      EXPECT_EQ(any.text, "");
      const AgentAnswer named =
          ask_as_agent(*engine, request_of(shipping_chat({ToolChoice::Required, {"ship"}, false}), seed));
      expect_calls(named);
      ASSERT_EQ(named.calls.size(), 1U);
      EXPECT_EQ(named.calls[0].name, "ship");
    }
  }
}

TEST_P(FamilyCalls, T2T4CallsFollowOneAnotherUntilTheLimitCutsOne) {
  Request request = request_of(shipping_chat({ToolChoice::Required, {"ship"}}), 1);
  request.ignore_eos = true;
  request.max_tokens = GetParam().parallel ? 700 : 50;
  // A list of calls may be closed at any time.
  if (GetParam().syntax == "mistral-list" || GetParam().syntax == "generic") {
    request.sampling.logit_bias[token_of(",")] = 30;
  }
  AgentAnswer answer = ask_as_agent(engine_, request);
  EXPECT_EQ(answer.finish_reason, FinishReason::Length);
  ASSERT_GE(answer.calls.size(), GetParam().parallel ? 3U : 1U);
  std::for_each(answer.calls.begin(), answer.calls.end() - 1, expect_meets_schema);

  Chat again = shipping_chat({ToolChoice::Required});
  again.messages.push_back({.role = "assistant", .reasoning = answer.reasoning, .tool_calls = answer.calls});
  for (const ToolCall& call : answer.calls) again.messages.push_back({.role = "tool", .tool_call_id = call.id});
  expect_calls(ask_as_agent(engine_, request_of(again, 2)));
}

TEST_P(FamilyCalls, T5ACallThatTheModelOpensIsHeldUnlessNoneIsAllowed) {
  int with_calls = 0;
  for (int seed = 0; seed < 8; ++seed) {
    Request request = request_of(shipping_chat({.parallel = false}), seed, eager_to_call());
    const AgentAnswer answer = ask_as_agent(engine_, request);
    if (!answer.calls.empty()) expect_calls(answer);
    with_calls += answer.calls.empty() ? 0 : 1;

    std::get<Chat>(request.prompt).tool_use.choice = ToolChoice::None;
    request.max_tokens = 40;
    const AgentAnswer forbidden = ask_as_agent(engine_, request);
    EXPECT_TRUE(forbidden.calls.empty());
    EXPECT_NE(forbidden.finish_reason, FinishReason::ToolCalls);
  }
  EXPECT_GT(with_calls, 0);
}

TEST_P(FamilyCalls, T10WithAConstraintTheAnswerIsACallOrMatchesIt) {
  const std::vector<std::string> choices = {"x <tool_call> y", R"({"name": "Bo"})", "[1]"};
  // Harmony's text is in the channel "final".
  const std::map<Token, float> eager_to_answer = {{MarkedModel::token("<|channel|>"), 20}, {token_of("f"), 20}};
  std::set<FinishReason> seen;
  for (int seed = 0; seed < 16; ++seed) {
    Request request =
        request_of(shipping_chat({.parallel = false}), seed, seed % 2 == 0 ? eager_to_call() : eager_to_answer);
    request.constraint = Constraint{.kind = Constraint::Kind::Choice, .choices = choices};
    const AgentAnswer answer = ask_as_agent(engine_, request);
    seen.insert(answer.finish_reason.value());
    if (!answer.calls.empty()) expect_calls(answer);
    EXPECT_THAT(answer.text, testing::AnyOfArray(answer.calls.empty() ? choices : std::vector<std::string>{""}));
  }
  EXPECT_THAT(seen, testing::ElementsAre(FinishReason::Stop, FinishReason::ToolCalls));
}

INSTANTIATE_TEST_SUITE_P(Real, FamilyCalls, testing::ValuesIn(kCallFamilies), testing::PrintToStringParamName());

TEST(Thinking, TheBudgetClosesItAndUsageCountsIt) {
  const MarkedModel model;
  EngineOptions options = tiny_options();
  options.models = {model.options(call_family("Qwen35"))};
  Engine engine(options);
  Request request = greedy(Chat{.messages = {{"user", "Go."}}, .reasoning = {.max_tokens = 10}}, 30);
  request.sampling.logit_bias[MarkedModel::token("</think>")] = -100;
  const AgentAnswer answer = ask_as_agent(engine, request);
  EXPECT_EQ(answer.usage.reasoning_tokens, 12);  // With the line break and the marker.
  EXPECT_NE(answer.reasoning, "");
  EXPECT_NE(answer.text, "");
  request.best_of = 3;
  EXPECT_EQ(ask_as_agent(engine, request).usage.reasoning_tokens, 36);
}

// Reads `output` as the tokens that a model wrote.
AgentAnswer read_as_answer(std::string_view family, const std::string& output, std::vector<std::string> stop = {}) {
  const std::shared_ptr<const ModelText> text = MarkedModel().text(call_family(family));
  const Chat chat = shipping_chat({});
  const PreparedRequest request{
      .text = text, .is_chat = true, .format = text->answer_format(chat, text->render(chat)), .stop = std::move(stop)};
  AnswerText reader(request);
  AgentAnswer answer;
  const auto add = [&](AnswerPiece piece) {
    for (ToolCallDelta& call : piece.calls) call.id = call.name;
    answer.add({.text = piece.text, .reasoning = piece.reasoning, .tool_calls = piece.calls});
  };
  for (const Token token : text->tokenizer().encode({.text = output}, false)) add(reader.push(token));
  AnswerPiece rest;
  reader.finish(rest);
  add(rest);
  answer.stop_string = reader.stop_string();
  answer.usage.reasoning_tokens = reader.reasoning_tokens();
  return answer;
}

TEST(Thinking, ItsMarkersCountAndOtherControlTokensAreDropped) {
  const AgentAnswer gemma = read_as_answer("Gemma4", "<|channel>thought\na<|tool_call><channel|>b<channel|><|end|>c");
  EXPECT_EQ(gemma.reasoning, "a");
  EXPECT_EQ(gemma.text, "bc");
  const auto count = [](const std::string& text) {
    return MarkedModel().text(kCallFamilies[0])->tokenizer().encode({.text = text}, false).size();
  };
  EXPECT_EQ(gemma.usage.reasoning_tokens, count("<|channel>thought\na<|tool_call><channel|>"));
  const std::string analysis = "<|channel|>analysis<|message|>a<|end|>";
  const AgentAnswer harmony = read_as_answer("GptOss", analysis + "<|start|>assistant<|channel|>final<|message|>b");
  EXPECT_EQ(harmony.text, "b");
  EXPECT_EQ(harmony.usage.reasoning_tokens, count(analysis));
  EXPECT_EQ(read_as_answer("Qwen3", "No thought.").usage.reasoning_tokens, 0);
}

TEST(ToolCalls, StopStringsCutOnlyTheText) {
  const std::string call = "\n<tool_call>\n{\"name\": \"ship\", \"arguments\": {\"note\": \"END\"}}\n</tool_call>";
  const AgentAnswer whole = read_as_answer("Qwen3", "<think>END\nb</think>\n\nEN" + call, {"END", "\n"});
  EXPECT_EQ(whole.reasoning, "END\nb");
  EXPECT_EQ(whole.text, "EN");
  EXPECT_EQ(whole.calls.at(0).arguments, R"({"note": "END"})");
  EXPECT_EQ(whole.stop_string, std::nullopt);
  const AgentAnswer cut = read_as_answer("Qwen3", "aENDb" + call, {"x", "END"});
  EXPECT_EQ(cut.text, "a");
  EXPECT_EQ(cut.stop_string, "END");
  EXPECT_TRUE(cut.calls.empty());
  EXPECT_EQ(read_as_answer("Qwen3", "a\n", {"\n"}).text, "a");
}

void add_round(Chat& chat, int number) {
  const std::string id = fmt::format("call{:05}", number);
  chat.messages.push_back({.role = "assistant", .tool_calls = {{id, "ship", R"({"note": "To the north."})"}}});
  chat.messages.push_back({.role = "tool", .content = "It is on its way.", .tool_call_id = id});
}

TEST(ToolCalls, TruncationDropsWholeRoundsAndKeepsTheQuestionAndTheTools) {
  const std::shared_ptr<const ModelText> text = MarkedModel().text(call_family("Qwen25"));
  const Truncation truncation(2048, 100);
  Chat chat = shipping_chat({});
  std::set<std::string> cuts;
  for (int number = 0; number < 40; ++number) {
    add_round(chat, number);
    if (truncation.fits(text->tokenizer().encode(text->render(chat), false))) continue;
    const Chat shorter = truncation.of_chat(*text, chat);
    EXPECT_TRUE(truncation.fits(text->tokenizer().encode(text->render(shorter), false)));
    EXPECT_EQ(shorter.tools.size(), 2U);
    EXPECT_EQ(shorter.messages.at(1).content, "Say hi.");
    EXPECT_EQ(shorter.messages.at(2).tool_calls.at(0).id, shorter.messages.at(3).tool_call_id);
    EXPECT_EQ(shorter.messages.back().tool_call_id, chat.messages.back().tool_call_id);
    cuts.insert(shorter.messages[3].tool_call_id);
  }
  // A cut lasts for several rounds, and the cached prefix with it.
  EXPECT_THAT(cuts.size(), testing::AllOf(testing::Ge(2U), testing::Le(10U)));
}

TEST(ToolCalls, NoMessageBoundaryLiesWithinToolsOrACall) {
  const std::shared_ptr<const ModelText> text = MarkedModel().text(call_family("Gemma4"));
  Chat chat = shipping_chat({});
  add_round(chat, 0);
  chat.messages.insert(chat.messages.end(), {{"assistant", "Sent."}, {"user", "Thanks."}});
  const MarkedText prompt = text->render(chat);
  const std::vector<Token> tokens = text->tokenizer().encode(prompt, false);
  std::vector<std::string> heads;
  for (const int boundary : find_message_boundaries(text->tokenizer(), chat, prompt, tokens)) {
    heads.push_back(text->tokenizer().decode(std::span(tokens).first(boundary)));
  }
  using testing::EndsWith;
  EXPECT_THAT(heads, testing::ElementsAre(EndsWith("<tool|><turn|>"), EndsWith("Say hi.<turn|>"),
                                          EndsWith("Sent.<turn|>"), EndsWith("Thanks.<turn|>")));
}

TEST(RealModel, FinishesAToolLoopThoughItsTemplateKnowsNoTools) {
  Engine engine({.models = {{.source = test_data("SmolLM2-135M-Instruct")}}});
  Chat chat{.messages = {{"user", "What is the weather in Paris?"}},
            .tools = {{"get_weather", "Gets the weather in a city.",
                       R"({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})"}},
            .tool_use = {ToolChoice::Required}};
  const auto answer_to = [&] {
    return ask_as_agent(engine, {.prompt = chat, .sampling = {.temperature = 0}, .max_tokens = 80});
  };
  const AgentAnswer calling = answer_to();
  EXPECT_EQ(calling.finish_reason, FinishReason::ToolCalls);
  ASSERT_EQ(calling.calls.size(), 1U);
  EXPECT_EQ(parse_json(calling.calls[0].arguments), parse_json(R"({"city": "Paris"})"));

  chat.messages.push_back({.role = "assistant", .tool_calls = calling.calls});
  chat.messages.push_back({.role = "tool", .content = "It is sunny in Paris.", .tool_call_id = calling.calls[0].id});
  chat.tool_use.choice = ToolChoice::Auto;
  const AgentAnswer last = answer_to();
  EXPECT_EQ(last.finish_reason, FinishReason::Stop);
  EXPECT_THAT(last.text, HasSubstr("sunny"));
}

}  // namespace
}  // namespace tickwise::test
