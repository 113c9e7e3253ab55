#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/json.h"
#include "harness.h"
#include "support/call_families.h"

namespace tickwise::test {
namespace {

using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::StartsWith;

constexpr const char* kReasonedAnswer = R"({
  "type": "object",
  "properties": {"why": {"type": "string", "maxLength": 12}, "answer": {"$ref": "#/$defs/node"}},
  "required": ["answer", "why"],
  "$defs": {"node": {
    "properties": {"value": {"enum": [1, 2]}, "next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}},
    "required": ["value", "next"]}}})";
constexpr const char* kReasonedAnswerText = R"(\{"why": ".*", "answer": (\{"value": [12], "next": )+null\}+)";

struct HeldAnswer {
  std::string reasoning;
  std::vector<ToolCall> calls;
  Answer answer;

  const ChoiceAnswer& choice() const { return answer.choices.at(0); }
};

HeldAnswer ask_held(Engine& engine, Request request) {
  HeldAnswer held;
  const std::unique_ptr<Generation> generation = engine.submit(std::move(request));
  while (const std::optional<Event> event = generation->next()) {
    held.answer.add(*event);
    const auto* delta = std::get_if<Delta>(&*event);
    if (delta == nullptr) continue;
    held.reasoning += delta->reasoning;
    for (const ToolCallDelta& piece : delta->tool_calls) {
      if (!piece.name.empty()) held.calls.push_back({piece.id, piece.name});
      held.calls.back().arguments += piece.arguments;
    }
  }
  return held;
}

Request held_to(Constraint constraint, int seed, Prompt prompt = Text{"Answer:"}) {
  return {.prompt = std::move(prompt),
          .sampling = {.temperature = 1, .seed = seed},
          .constraint = std::move(constraint),
          .max_tokens = 600,
          .logprobs = 1};
}

EngineOptions with_family(std::string_view name) {
  EngineOptions options = tiny_options();
  options.models[0].chat_template = std::ranges::find(kCallFamilies, name, &CallFamily::name)->source();
  return options;
}

TEST(Constraints, T9ReferencesAndNullableUnionsGiveValidAnswersInTheDeclaredOrder) {
  Engine engine(tiny_options());
  Request request = held_to({.text = kReasonedAnswer}, 1);
  request.n = 12;
  int recursive = 0;
  for (const ChoiceAnswer& choice : ask(engine, request).choices) {
    EXPECT_EQ(choice.finish_reason, FinishReason::Stop);
    EXPECT_THAT(choice.text, MatchesRegex(kReasonedAnswerText));
    recursive += parse_json(choice.text).at("answer").at("next").is_object() ? 1 : 0;
  }
  EXPECT_GT(recursive, 0);

  const Error error = refusal(engine, held_to({.text = R"({"items": {"uniqueItems": true}})", .field = "format"}, 1));
  EXPECT_EQ(error.field(), "format");
  EXPECT_STREQ(error.what(), "format: #/items/uniqueItems cannot be enforced");
}

TEST(Constraints, OutrankBiasAndEndWhenNothingElseMayFollow) {
  Engine engine(tiny_options());
  Request request = held_to({.kind = Constraint::Kind::Choice, .choices = {"yes", "yes, sir", "<|im_start|>"}}, 2);
  request.n = 16;
  request.ignore_eos = true;
  request.sampling.logit_bias = {{1, 100}, {kEndToken, 100}, {300, 100}};
  for (const ChoiceAnswer& choice : ask(engine, request).choices) {
    EXPECT_THAT(choice.text, AnyOf("yes, sir", "<|im_start|>"));
    EXPECT_EQ(choice.finish_reason, FinishReason::Stop);
  }

  request = held_to({Constraint::Kind::Regex, R"(\d+)"}, 2);
  request.sampling.logit_bias = {{kEndToken, 100}};
  EXPECT_EQ(ask(engine, request).tokens().size(), 2);
  request.min_tokens = 5;
  EXPECT_EQ(ask(engine, request).tokens().size(), 6);

  request = held_to({Constraint::Kind::Grammar, R"(root ::= "one; two")"}, 2);
  request.stop = {";"};
  EXPECT_EQ(ask(engine, request).choices[0].text, "one");
  request.max_tokens = 1;
  EXPECT_EQ(ask(engine, request).choices[0].finish_reason, FinishReason::Length);
}

TEST(Constraints, AGrammarThatFailsEndsOnlyItsOwnRequest) {
  Engine engine(tiny_options());
  Request failing = held_to({.text = R"({"pattern": "^[a-c]+;$", "maxLength": 33})"}, 3);
  failing.sampling.logit_bias = {{engine.tokenize("", Text{"a"}).back(), 40}};
  failing.sampling.frequency_penalty = 0.5F;
  for (const char* other : {"b", "c"}) failing.sampling.logit_bias[engine.tokenize("", Text{other}).back()] = 30;
  const std::vector<Answer> answers = ask_together(engine, {failing, held_to({.text = kReasonedAnswer}, 3)});
  ASSERT_EQ(answers[0].status(), Status::InvalidArgument) << answers[0].choices[0].text;
  EXPECT_THAT(answers[0].final->error->what(), StartsWith("constraint: the grammar could not end a string"));
  EXPECT_EQ(answers[1].status(), Status::Ok);
}

TEST(Constraints, GiveTheSameBitsWithDraftsAndPreemption) {
  std::vector<Request> requests;
  for (int seed = 0; seed < 4; ++seed) {
    requests.push_back(held_to({.text = kReasonedAnswer}, seed, random_tokens(44, seed)));
    // Three choices outgrow the pool even with the shortest answers, so whichever tokens this instruction set draws.
    requests.back().n = seed % 2 == 0 ? 1 : 3;
    requests.back().max_tokens = 100;
  }
  const std::vector<Answer> expected = alone(requests);
  for (const bool has_draft_model : {false, true}) {
    EngineOptions options = tiny_options();
    options.speculate = Speculation::Auto;
    options.threads = 2;
    options.models[0].kv_tokens = 160;
    if (has_draft_model) options.models[0].draft = fixture("models/tiny-draft");
    Simulation simulation(options);
    expect_same(simulation.run(requests), expected);
    EXPECT_GT(simulation.stats().accepted_tokens, 0);
    EXPECT_GT(simulation.stats().preemptions, 0);
  }
}

TEST(Constraints, ForcedTextIsVerifiedAsADraft) {
  // Each of these characters is a token, and no pair comes twice.
  const std::string text = "0123456789+=%&@!?~^";
  for (const char* draft : {"", "models/tiny-draft"}) {
    for (const Speculation speculation : {Speculation::Off, Speculation::Auto}) {
      EngineOptions options = tiny_options();
      options.speculate = speculation;
      if (*draft != 0) options.models[0].draft = fixture(draft);
      Simulation simulation(options);
      const Answer answer = simulation.ask(held_to({.kind = Constraint::Kind::Choice, .choices = {text}}, 4));
      EXPECT_EQ(answer.choices[0].text, text);
      if (speculation == Speculation::Off) {
        EXPECT_EQ(answer.receipt().speculation.drafted, 0);
      } else {
        EXPECT_GE(answer.receipt().speculation.accepted, 15) << draft;
        EXPECT_EQ(answer.receipt().speculation.accepted, answer.receipt().speculation.drafted);
      }
    }
  }
}

TEST(Constraints, FeedTheGrammarPhase) {
  Engine engine(tiny_options());
  EXPECT_GT(ask(engine, held_to({.text = kReasonedAnswer}, 5)).receipt().phases_ms[Phase::Grammar], 0);
  EXPECT_EQ(ask(engine, greedy(Text{"Hi"}, 1)).receipt().phases_ms[Phase::Grammar], 0);
}

TEST(Constraints, T10StartWhenThinkingEnds) {
  Engine engine(with_family("Qwen35"));
  const Chat chat{.messages = {{"user", "Why?"}}, .reasoning = {.enabled = true, .max_tokens = 20}};
  ASSERT_THAT(engine.apply_template("", chat), ::testing::EndsWith("<think>\n"));
  Request request = held_to({.text = kReasonedAnswer}, 6, chat);
  request.sampling.logit_bias = {{kEndToken, 100}};
  const HeldAnswer held = ask_held(engine, request);
  EXPECT_THAT(held.choice().text, MatchesRegex(kReasonedAnswerText));

  // The thinking is what it would be without the constraint.
  request.constraint.reset();
  request.min_tokens = 20;
  const HeldAnswer free = ask_held(engine, request);
  EXPECT_FALSE(held.reasoning.empty());
  EXPECT_EQ(held.reasoning, free.reasoning);
  const std::vector<Token>& tokens = free.choice().tokens;
  EXPECT_EQ(engine.detokenize("", {tokens.begin() + 20, tokens.end()}), "\n</think>\n\n<|im_end|>");
}

Request with_tools(std::vector<Tool> tools, ToolUse use, int seed) {
  return {.prompt = Chat{.messages = {{"user", "Say hi"}},
                         .tools = std::move(tools),
                         .tool_use = std::move(use),
                         .reasoning = {.max_tokens = 4}},
          .sampling = {.temperature = 1, .logit_bias = {{kEndToken, 100}}, .seed = seed},
          .max_tokens = 400};
}

TEST(ToolChoice, T5IsEnforcedInEverySyntax) {
  const std::vector<Tool> tools = {
      {"weather", "Tells it.", R"({"type": "object", "required": ["days", "city"], "properties": {
      "days": {"type": "integer", "description": "How many.", "minimum": 1, "maximum": 9},
      "city": {"type": "string", "description": "Where.", "pattern": "^[A-Z][a-z]{2}$"}}})"},
      {"time", "Tells it.", R"({"type": "object", "properties": {}})"}};
  for (const CallFamily& family : kCallFamilies) {
    SCOPED_TRACE(family.name);
    Engine engine(with_family(family.name));
    for (const std::string name : {"", "weather", "time"}) {
      const ToolUse use{ToolChoice::Required, name.empty() ? std::vector<std::string>() : std::vector{name}, false};
      const HeldAnswer held = ask_held(engine, with_tools(tools, use, 7));
      EXPECT_EQ(held.choice().finish_reason, FinishReason::ToolCalls);
      EXPECT_EQ(held.choice().text, "");
      ASSERT_EQ(held.calls.size(), 1);
      EXPECT_THAT(held.calls[0].name, StartsWith(name));
      const json::object arguments = parse_json(held.calls[0].arguments).as_object();
      ASSERT_EQ(arguments.size(), held.calls[0].name == "time" ? 0 : 2);
      if (arguments.empty()) continue;
      EXPECT_THAT(arguments.at("city").as_string().c_str(), MatchesRegex("[A-Z][a-z]{2}"));
      EXPECT_THAT(arguments.at("days").as_int64(), ::testing::AllOf(::testing::Ge(1), ::testing::Le(9)));
    }
  }
}

// Its refusals come from submit(), so the work is on the caller's thread.
TEST(ToolSchemas, T8SixtyLargeOnesCompileAndAnErrorNamesItsPath) {
  EngineOptions options = tiny_options();
  options.models[0].chat_template = "{% for message in messages %}{{ message.content[-20:] }}{% endfor %}";
  Engine engine(options);
  std::vector<Tool> tools(60);
  for (int index = 0; index < std::ssize(tools); ++index) {
    tools[index] = {fmt::format("tool_{}", index), "",
                    fmt::format(R"({{"type": "object", "description": "{0}",
      "required": ["id_{1}"], "properties": {{
        "id_{1}": {{"type": "integer", "minimum": {1}, "maximum": 99}},
        "body": {{"type": "string", "maxLength": 65536}},
        "path": {{"type": "string", "pattern": "\\.txt", "maxLength": 65536}},
        "options": {{"type": "object", "properties": {{}}}}}}}})",
                                std::string(1400, 'x'), index)};
  }
  Request request = with_tools(tools, {ToolChoice::Required, {}, false}, 9);
  request.sampling.logit_bias[engine.tokenize("", Text{"}"}).back()] = 100;
  const HeldAnswer held = ask_held(engine, request);
  ASSERT_EQ(held.calls.size(), 1);
  EXPECT_TRUE(parse_json(held.calls[0].arguments).as_object().contains("id" + held.calls[0].name.substr(4)));

  tools[41].parameters = R"({"properties": {"a": {"pattern": "(x"}}})";
  const Error error = refusal(engine, with_tools(tools, {}, 9));
  EXPECT_EQ(error.field(), "tools[41]");
  EXPECT_THAT(error.what(), HasSubstr(R"(the schema of 'tool_41': #/properties/a/pattern: a ( has no ))"));
  tools[41].parameters = R"({"properties": {"a": {"uniqueItems": true}}})";
  tools[41].strict = true;
  EXPECT_THAT(refusal(engine, with_tools(tools, {}, 9)).what(),
              HasSubstr("#/properties/a/uniqueItems cannot be enforced"));
}

}  // namespace
}  // namespace tickwise::test
