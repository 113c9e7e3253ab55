#include "text/answer/answer_parser.h"

#include <gmock/gmock.h>

#include <boost/json/serialize.hpp>
#include <random>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "support/call_families.h"
#include "text/answer/call_ids.h"
#include "text/chat/traits.h"
#include "text/chat_template.h"

namespace tickwise {
namespace {

struct ParsedAnswer {
  std::string reasoning;
  std::string text;
  std::vector<std::pair<std::string, std::string>> calls;  // Name and arguments.
  bool ends_with_whole_call = false;

  bool operator==(const ParsedAnswer&) const = default;

  void add(const AnswerPiece& piece) {
    EXPECT_TRUE(piece.reasoning.empty() || (text.empty() && calls.empty()));
    EXPECT_TRUE(piece.text.empty() || calls.empty());
    EXPECT_TRUE(is_valid_utf8(piece.reasoning));
    reasoning += piece.reasoning;
    text += piece.text;
    for (const ToolCallDelta& call : piece.calls) {
      if (!call.name.empty()) calls.emplace_back(call.name, "");
      ASSERT_EQ(call.index + 1, std::ssize(calls));
      EXPECT_TRUE(is_valid_utf8(call.arguments));
      calls.back().second += call.arguments;
    }
  }
};

std::ostream& operator<<(std::ostream& stream, const ParsedAnswer& answer) {
  return stream << testing::PrintToString(
             std::tie(answer.reasoning, answer.text, answer.calls, answer.ends_with_whole_call));
}

// The first piece has `first` bytes, and the others `step`.
ParsedAnswer parse_in_pieces(const AnswerFormat& format, std::string_view output, std::size_t first, std::size_t step) {
  AnswerParser parser(format);
  ParsedAnswer answer;
  for (std::size_t size = first; !output.empty(); size = step) {
    AnswerPiece piece;
    parser.push(output.substr(0, size), piece);
    output.remove_prefix(std::min(size, output.size()));
    answer.add(piece);
  }
  AnswerPiece rest;
  parser.finish(rest);
  answer.add(rest);
  answer.ends_with_whole_call = parser.ends_with_whole_call();
  return answer;
}

// Also checks that no cut makes a difference.
ParsedAnswer parse_answer(const AnswerFormat& format, std::string_view output) {
  ParsedAnswer whole = parse_in_pieces(format, output, SIZE_MAX, SIZE_MAX);
  EXPECT_EQ(parse_in_pieces(format, output, 1, 1), whole) << output;
  for (std::size_t cut = 1; cut < output.size() && !testing::Test::HasFailure(); ++cut) {
    EXPECT_EQ(parse_in_pieces(format, output, cut, SIZE_MAX), whole) << "cut at " << cut << " of " << output;
  }
  return whole;
}

Chat chat_with_tools() {
  return {.messages = {{"user", "Go."}},
          .tools = {{"ship", "Ships.", R"({"type": "object", "properties": {
                        "zip": {"type": "string"}, "count": {"type": "integer"}, "note": {"$ref": "#/$defs/note"},
                        "fast": {"type": "boolean"}, "box": {"type": "object"}, "sizes": {"type": "array"},
                        "gift": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "any": {}},
                        "$defs": {"note": {"type": "string"}}})"},
                    {"ship.all", "Ships all."}},
          .reasoning = {.enabled = true}};
}

AnswerFormat format_for(std::string_view family_name, const Chat& chat = chat_with_tools()) {
  const auto* family = std::ranges::find(test::kCallFamilies, family_name, &test::CallFamily::name);
  const ChatTemplate chat_template(family->source(), "<s>", "</s>");
  return chat_template.answer_format(chat, chat_template.render(chat));
}

class FamilyAnswers : public testing::TestWithParam<test::CallFamily> {
 protected:
  // What the model would have written for a message, as its template has it, less the end of the turn.
  std::string output_for(const Message& message) const {
    Chat chat = chat_with_tools();
    const std::string prompt = template_.render(chat).text;
    chat.messages.push_back(message);
    chat.add_generation_prompt = false;
    const std::string whole = template_.render(chat).text;
    EXPECT_THAT(whole, testing::StartsWith(prompt));
    std::string output = whole.substr(prompt.size());
    for (const char* end : {"<|im_end|>", "<|eot_id|>", "</s>", "<|tool_response>", "<|call|>", "<|return|>", "<turn|>",
                            "<end_of_turn>"}) {
      output.resize(std::min(output.find(end), output.size()));
    }
    return output;
  }

  const ChatTemplate template_{GetParam().source(), "<s>", "</s>"};
  const AnswerFormat format_ = format_for(GetParam().name);
  const json::value arguments_ = parse_json(R"({"zip": "00420", "count": 7, "fast": true, "gift": null,
      "note": " a \"b\" \\ }]\n<tool_call>\t𠮷 </think> [ARGS] <parameter=x>\n\n", "sizes": [1.5, [], "None"],
      "box": {"deep": {"é": [{"a": false}, "}"]}, "None": ""}})");
  Message calling_{.role = "assistant",
                   .reasoning = "Hm, 🦜 <tool_call>\n\nthen.",
                   .tool_calls = {{"call00001", "ship", json::serialize(arguments_)}}};
};

TEST_P(FamilyAnswers, T1T2T6RenderedCallsAreParsedBack) {
  if (GetParam().parallel) calling_.tool_calls.push_back({"call00002", "ship.all", "{}"});
  const std::string output = output_for(calling_);
  const ParsedAnswer answer = parse_answer(format_, output);
  EXPECT_EQ(answer.reasoning, format_.thinking != nullptr ? calling_.reasoning : "");
  EXPECT_EQ(answer.text, "");
  EXPECT_TRUE(answer.ends_with_whole_call);
  ASSERT_EQ(answer.calls.size(), calling_.tool_calls.size()) << output;
  EXPECT_EQ(answer.calls[0].first, "ship");
  EXPECT_EQ(parse_json(answer.calls[0].second), arguments_) << output;
  if (GetParam().parallel) {
    EXPECT_EQ(answer.calls[1], std::pair(std::string("ship.all"), std::string("{}")));
  }
}

TEST_P(FamilyAnswers, RenderedTextIsParsedBack) {
  const Message message{.role = "assistant", .content = R"(It is <b> {"name": "Bo"} [TOOL é <tool_)"};
  EXPECT_EQ(parse_answer(format_, output_for(message)), ParsedAnswer{.text = message.content});
}

TEST_P(FamilyAnswers, T4ACallThatIsCutShortIsTheStartOfTheWholeOne) {
  const std::string output = output_for(calling_);
  const ParsedAnswer whole = parse_in_pieces(format_, output, 1, 1);
  for (std::size_t end = 0; end < output.size(); ++end) {
    if (!is_valid_utf8(output.substr(0, end))) continue;
    const ParsedAnswer cut = parse_in_pieces(format_, output.substr(0, end), 3, 3);
    if (cut.calls.empty()) continue;
    EXPECT_THAT(whole.calls.at(0).second, testing::StartsWith(cut.calls[0].second));
    EXPECT_EQ(cut.ends_with_whole_call, cut.calls == whole.calls);
  }
}

// Real output with stretches moved about, so that markers turn up in every place.
TEST_P(FamilyAnswers, AnyOutputIsParsedTheSameHoweverItIsCut) {
  const std::string real = output_for(calling_) + output_for({"assistant", "Text."}) + "<|end|><|start|>\xFF";
  std::mt19937 random(7);
  for (int round = 0; round < 400; ++round) {
    AnswerFormat format = format_;
    format.constrained = round % 5 == 0;
    std::string output = real.substr(0, random() % real.size());
    for (int part = 0; part < 8; ++part) output += real.substr(random() % real.size(), random() % 90);
    const ParsedAnswer whole = parse_in_pieces(format, output, SIZE_MAX, SIZE_MAX);
    ASSERT_EQ(parse_in_pieces(format, output, 1, 1), whole) << output;
    ASSERT_EQ(parse_in_pieces(format, output, random() % 50, 2 + random() % 9), whole) << output;
  }
}

INSTANTIATE_TEST_SUITE_P(Real, FamilyAnswers, testing::ValuesIn(test::kCallFamilies),
                         testing::PrintToStringParamName());

TEST(AnswerParser, TextBeforeACallLosesOnlyItsLastSpaces) {
  EXPECT_EQ(parse_answer(format_for("Qwen25"), " A\n\nb.\n<tool_call>\n{\"name\": \"ship\", \"arguments\": {}}\n"),
            (ParsedAnswer{"", " A\n\nb.", {{"ship", "{}"}}, true}));
  EXPECT_EQ(parse_answer(format_for("Qwen25"), " A \n"), ParsedAnswer{.text = " A \n"});
  EXPECT_EQ(parse_answer(format_for("Qwen3"), "\n <thin"), ParsedAnswer{.text = "\n <thin"});
}

TEST(AnswerParser, T6XmlValuesAreTypedByTheSchema) {
  const AnswerFormat format = format_for("Qwen3Coder");
  const auto typed = [&](std::string_view key, std::string_view value) {
    const std::string call = fmt::format("<function=ship>\n<parameter={}>\n{}\n</parameter>\n</function>", key, value);
    return json::serialize(parse_json(parse_answer(format, call).calls.at(0).second).at(key));
  };
  EXPECT_EQ(typed("zip", "7"), R"("7")");
  EXPECT_EQ(typed("zip", ""), R"("")");
  EXPECT_EQ(typed("note", "true"), R"("true")");
  EXPECT_EQ(typed("note", "\"a\x01\""), R"("\"a\u0001\"")");
  EXPECT_EQ(typed("count", "7"), "7");
  EXPECT_EQ(typed("fast", "False"), "false");
  EXPECT_EQ(typed("gift", "null"), "null");
  EXPECT_EQ(typed("gift", "7"), R"("7")");
  EXPECT_EQ(typed("any", "[7]"), "[7]");
  EXPECT_EQ(typed("any", "00420"), R"("00420")");
  EXPECT_EQ(typed("undeclared", "7"), "7");
}

TEST(AnswerParser, ParameterTypesFollowReferencesOnce) {
  json::object definitions{{"0", {{"type", "integer"}}}};
  for (int level = 1; level <= 25; ++level) {
    const json::object below{{"$ref", fmt::format("#/$defs/{}", level - 1)}};
    definitions[std::to_string(level)] = json::object{{"anyOf", json::array{below, below, below}}};
  }
  json::value schema = parse_json(R"({"allOf": [{"$ref": "#"}, {"properties": {"deep": {"$ref": "#/$defs/25"}}}],
      "additionalProperties": {"enum": ["a", null]}})");
  schema.as_object()["$defs"] = definitions;
  const ParameterTypes types = find_parameter_types(schema);
  EXPECT_EQ(types.of("deep"), json_type::kInteger);
  EXPECT_EQ(types.of("other"), json_type::kString | json_type::kNull);
}

TEST(AnswerParser, ArgumentsStreamBeforeTheyEnd) {
  const auto so_far = [](std::string_view family, std::string_view output) {
    const AnswerFormat format = format_for(family);
    AnswerPiece piece;
    AnswerParser(format).push(output, piece);
    return piece.calls.at(0).arguments;
  };
  EXPECT_EQ(so_far("Ministral", R"([TOOL_CALLS]ship[ARGS]{"note": "ab)"), R"({"note": "ab)");
  EXPECT_EQ(so_far("Qwen3Coder", "<tool_call>\n<function=ship>\n<parameter=note>\nab"), R"({"note": "ab)");
  EXPECT_EQ(so_far("Gemma4", "<|tool_call>call:ship{note:<|\"|>ab"), R"({"note":"ab)");
}

TEST(AnswerParser, HarmonysChannels) {
  const AnswerFormat format = format_for("GptOss");
  EXPECT_EQ(parse_answer(format,
                         "<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>analysis<|message|>B"
                         "<|end|><|start|>assistant<|channel|>commentary<|message|>C<|end|><|start|>assistant"
                         "<|channel|>commentary to=functions.ship <|constrain|>json<|message|>{\"count\":1}"),
            (ParsedAnswer{"A\nB", "C", {{"ship", R"({"count":1})"}}, true}));
  EXPECT_EQ(parse_answer(format, "No header."), ParsedAnswer{.text = "No header."});
}

TEST(AnswerParser, ThePromptDecidesWhetherThinkingIsOpen) {
  Chat chat{{{"user", "<think>"}}};
  EXPECT_EQ(parse_answer(format_for("Qwen35", chat), "a\n</think>\n\nb<think>"), (ParsedAnswer{"a", "b<think>"}));
  EXPECT_EQ(parse_answer(format_for("Qwen35", chat), "a </thi"), ParsedAnswer{"a </thi"});
  EXPECT_EQ(parse_answer(format_for("Qwen3", chat), "a</think>b"), ParsedAnswer{.text = "a</think>b"});
  EXPECT_EQ(parse_answer(format_for("Qwen25", chat), "<think>a"), ParsedAnswer{.text = "<think>a"});
  const ChatTemplate bare("{{ messages[0].content }}{# </think> #}", "", "");
  EXPECT_EQ(bare.answer_format(chat, bare.render(chat)).start, AnswerFormat::Start::Undecided);

  chat.reasoning.enabled = false;
  EXPECT_EQ(format_for("Qwen35", chat).start, AnswerFormat::Start::Answering);
  EXPECT_EQ(format_for("Gemma4", chat).start, AnswerFormat::Start::Answering);
  EXPECT_EQ(format_for("GptOss", chat).thinking_budget, 0);

  chat = {.messages = {{"user", "Go."}, {"assistant", "It"}}, .continue_final_message = true};
  for (const char* family : {"Qwen35", "GptOss"}) {
    EXPECT_EQ(parse_answer(format_for(family, chat), " is"), ParsedAnswer{.text = " is"});
  }
  chat.messages[1] = {.role = "assistant", .reasoning = "It"};
  EXPECT_EQ(parse_answer(format_for("Qwen35", chat), " is</think>So"), (ParsedAnswer{" is", "So"}));
}

TEST(AnswerParser, ConstrainedTextIsKeptAsItWasMatched) {
  AnswerFormat format = format_for("Qwen35");
  format.constrained = true;
  EXPECT_EQ(parse_answer(format, "a</think>\n\n \"<tool_call>\" "), (ParsedAnswer{"a", " \"<tool_call>\" "}));
  EXPECT_EQ(parse_answer(format, "a</think>\n\n<tool_call>\n<function=ship.all>\n</function>\n</tool_call>"),
            (ParsedAnswer{"a", "", {{"ship.all", "{}"}}, true}));
}

TEST(AnswerParser, NoCallIsReadWhereNoneMayBeMade) {
  Chat chat = chat_with_tools();
  chat.tool_use.allowed = {"ship.all"};
  const std::string call = R"({"name": "ship", "parameters": {}})";
  EXPECT_EQ(parse_answer(format_for("Llama3", chat), call), ParsedAnswer{.text = call});
  chat.tool_use.choice = ToolChoice::None;
  EXPECT_EQ(parse_answer(format_for("Qwen25", chat), "<tool_call>"), ParsedAnswer{.text = "<tool_call>"});
}

// Work that grew with the square of these would not end in a test's time.
TEST(AnswerParser, LongRunsPassInOneByteAtATime) {
  constexpr std::size_t kRun = 300'000;
  const std::string spaces(kRun, '\n');
  const ParsedAnswer answer =
      parse_in_pieces(format_for("Qwen35"),
                      "a" + spaces + "b</think>c" + spaces + "d<function=ship>\n<parameter=sizes>\n" +
                          std::string(kRun, '[') + "\n</parameter></function>",
                      1, 1);
  EXPECT_EQ(answer.reasoning.size(), kRun + 2);
  EXPECT_EQ(answer.text.size(), kRun + 2);
  EXPECT_EQ(parse_json(answer.calls.at(0).second).at("sizes").as_string().size(), kRun);
}

TEST(CallIds, T1AreUniqueAndShortWhereTheTemplateInsists) {
  std::set<std::string> ids;
  for (int i = 0; i < 1000; ++i) ids.insert({new_call_id(true), new_call_id(false), short_call_id(std::to_string(i))});
  EXPECT_EQ(ids.size(), 3000U);
  const std::string id = new_call_id(true);
  EXPECT_THAT(id, testing::MatchesRegex("[a-zA-Z0-9]{9}"));
  EXPECT_EQ(short_call_id(id), id);
  EXPECT_TRUE(format_for("MistralNemo").short_ids);
  EXPECT_FALSE(format_for("Qwen3").short_ids);
}

}  // namespace
}  // namespace tickwise
