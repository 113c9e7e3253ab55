#include <gmock/gmock.h>

#include <cctype>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "marks.h"
#include "support/call_families.h"
#include "support/errors.h"
#include "text/chat/traits.h"
#include "text/chat_template.h"

#include <boost/json/serialize.hpp>

namespace tickwise {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

const Tool kLookUp = {"look_up", "Finds it.", R"({"type": "object", "properties": {"what": {"type": "string"}}})"};

ChatTemplate template_in_data(std::string_view name) {
  return {read_text_file(test::test_data(name)), "<s>", "</s>"};
}

ChatTemplate llama_cpp_template(std::string_view name) {
  return template_in_data(fmt::format("llama.cpp/models/templates/{}.jinja", name));
}

std::string text_at(const json::value& object, std::string_view key) {
  const json::value* value = object.as_object().if_contains(key);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

json::array list_at(const json::value& object, std::string_view key) {
  const json::value* value = object.as_object().if_contains(key);
  return value != nullptr ? value->as_array() : json::array();
}

Chat recorded_chat(const json::value& recorded) {
  const json::object& fields = recorded.as_object();
  Chat chat{.continue_final_message = fields.contains("continue_final_message"),
            .reasoning = {.effort = text_at(recorded, "reasoning_effort")}};
  if (fields.contains("enable_thinking")) chat.reasoning.enabled = fields.at("enable_thinking").as_bool();
  for (const json::value& item : list_at(recorded, "messages")) {
    Message& message = chat.messages.emplace_back(Message{.role = text_at(item, "role"),
                                                          .content = text_at(item, "content"),
                                                          .reasoning = text_at(item, "reasoning_content"),
                                                          .tool_call_id = text_at(item, "tool_call_id")});
    for (const json::value& call : list_at(item, "tool_calls")) {
      const json::value& function = call.at("function");
      message.tool_calls.push_back({text_at(call, "id"), text_at(function, "name"), text_at(function, "arguments")});
    }
  }
  for (const json::value& item : list_at(recorded, "tools")) {
    const json::object& function = item.at("function").as_object();
    Tool& tool = chat.tools.emplace_back(Tool{text_at(function, "name"), text_at(function, "description")});
    if (function.contains("parameters")) tool.parameters = json::serialize(function.at("parameters"));
    if (function.contains("strict")) tool.strict = function.at("strict").as_bool();
  }
  return chat;
}

std::string with_blank_dates(std::string text) {
  constexpr std::string_view kBlank = "0000-00-00";
  const auto fits = [](char blank, unsigned char byte) { return blank == '-' ? byte == '-' : std::isdigit(byte) != 0; };
  for (std::size_t at = 0; at + kBlank.size() <= text.size(); ++at) {
    if (std::equal(kBlank.begin(), kBlank.end(), text.begin() + at, fits)) text.replace(at, kBlank.size(), kBlank);
  }
  return text;
}

void expect_recorded_prompts(const json::object& recorded, const std::string& source, const json::value& hashes) {
  const ChatTemplate chat_template(source, "<s>", "</s>");
  std::size_t index = 0;
  for (const auto& [name, fields] : recorded.at("chats").as_object()) {
    Chat chat = recorded_chat(fields);
    chat.template_arguments = json::serialize(recorded.at("template_arguments"));
    const std::string prompt = chat_template.render(chat).text;
    EXPECT_EQ(test::fnv1a(with_blank_dates(prompt)), std::string(hashes.at(index++).as_string()))
        << name << ": " << prompt;
  }
}

TEST(ToolPrompts, T3EqualThoseOfTransformers) {
  const json::object recorded = read_json_file(test::fixture("chat/tool_prompts.json"));
  ASSERT_GT(recorded.at("hashes").as_object().size(), 15U);
  for (const auto& [name, hashes] : recorded.at("hashes").as_object()) {
    SCOPED_TRACE(std::string(name));
    expect_recorded_prompts(recorded, read_text_file(test::test_data(name)), hashes);
  }
  const json::value& change = recorded.at("wants_text");
  std::string source = read_text_file(test::test_data(text_at(change, "template")));
  source.replace(source.find(text_at(change, "old")), text_at(change, "old").size(), text_at(change, "new"));
  expect_recorded_prompts(recorded, source, change.at("hashes"));
}

TEST(ToolPrompts, EveryVersionOfAFamilysTemplateIsRecognised) {
  const std::map<std::string, std::string> syntaxes = {
      {"gemma4", "gemma4"},    {"gemma4_v2", "gemma4"},         {"gemma4_v3", "gemma4"},
      {"gemma4_v4", "gemma4"}, {"gemma4_v5", "gemma4"},         {"gptoss", "harmony"},
      {"llama3_1", "llama3"},  {"llama3_2", "llama3"},          {"qwen2_5", "hermes"},
      {"qwen3", "hermes"},     {"qwen3_5_nothink", "qwen-xml"}, {"qwen3_5_think", "qwen-xml"},
      {"qwen3_6", "qwen-xml"}, {"qwen3_8", "qwen-xml"},         {"qwen3_instruct_2507", "hermes"},
      {"qwen3_vl", "hermes"}};
  for (const auto& entry : std::filesystem::directory_iterator(test::test_data("chat-templates"))) {
    const TemplateTraits traits = ChatTemplate(read_text_file(entry.path()), "<s>", "</s>").traits();
    const auto expected = syntaxes.find(entry.path().stem());
    EXPECT_EQ(traits.knows_tools ? traits.calls->name : "", expected == syntaxes.end() ? "" : expected->second)
        << entry.path();
  }
}

TEST(ToolPrompts, RealTemplatesShowToolsCallsAndResultsAndTrustNone) {
  const Chat chat{
      .messages = {{"system", "Xsystem"},
                   {"user", "Go."},
                   {.role = "assistant", .tool_calls = {{"Xid", "Xname", R"({"Xkey": "Xfirst"})"}, {"b", "Xname", ""}}},
                   {.role = "tool", .content = "Xresult", .tool_call_id = "Xid"},
                   {.role = "tool", .content = "Xother", .tool_call_id = "b"}},
      .tools = {{"Xname", "Xdescription", R"({"type": "object", "properties": {"Xkey": {"type": "string"}}})"}}};
  std::vector<std::string> refusing;
  for (const auto& entry : std::filesystem::directory_iterator(test::test_data("llama.cpp/models/templates"))) {
    const std::string name = entry.path().filename();
    if (!name.ends_with(".jinja") || name.ends_with("-tts.jinja")) continue;
    const ChatTemplate chat_template(read_text_file(entry.path()), "<s>", "</s>");
    MarkedText prompt;
    test::error_of([&] { prompt = chat_template.render(chat); });
    if (prompt.text.empty()) {
      refusing.push_back(entry.path().stem());
      continue;
    }
    for (const char* text : {"Xsystem", "Xname", "Xdescription", "Xkey", "Xfirst", "Xresult", "Xother"}) {
      EXPECT_THAT(prompt.text, HasSubstr(text)) << name;
      EXPECT_THAT(test::trusted_part(prompt), Not(HasSubstr(text))) << name;
    }
    EXPECT_THAT(test::trusted_part(prompt), Not(HasSubstr("Xid"))) << name;
  }
  // These refuse a plain chat too.
  EXPECT_THAT(refusing, testing::IsSubsetOf({"CohereForAI-c4ai-command-r-plus-tool_use", "IFM-K2-Horizon",
                                             "fireworks-ai-llama-3-firefunction-v2", "google-translategemma-4b-it"}));
}

class FamilyPrompts : public testing::TestWithParam<test::CallFamily> {
 protected:
  std::string prompt(std::vector<Message> messages) const {
    return template_.render({.messages = std::move(messages), .tools = {kLookUp, {"bare"}}}).text;
  }

  const ChatTemplate template_{GetParam().source(), "<s>", "</s>"};
};

TEST_P(FamilyPrompts, TheSyntaxIsDetected) {
  EXPECT_EQ(template_.traits().calls->name, GetParam().syntax);
  EXPECT_EQ(template_.traits().knows_tools, GetParam().name != "Generic");
}

TEST_P(FamilyPrompts, T4BrokenHistoryIsRendered) {
  const Message question{"user", "Go."};
  const Message result{.role = "tool", .content = "Xresult", .tool_call_id = "toolu_of_another_model"};
  for (const char* arguments : {R"({"what": "Xcut)", R"(["Xcut"])", "Xcut", R"("Xcut")"}) {
    const Message call{.role = "assistant",
                       .content = "Looking.",
                       .reasoning = "Hm.",
                       .tool_calls = {{result.tool_call_id, "gone", arguments}}};
    EXPECT_THAT(prompt({question, call, result}), testing::AllOf(HasSubstr("Xcut"), HasSubstr("Xresult")));
    EXPECT_THAT(prompt({question, call, {"user", "Xnext"}}), testing::AllOf(HasSubstr("Xcut"), HasSubstr("Xnext")));
    for (const char* role : {"user", "system"}) {
      EXPECT_THAT(prompt({question, call, result, {role, "Xnext"}}),
                  testing::AllOf(HasSubstr("Xresult"), HasSubstr("Xnext")));
    }
  }
  EXPECT_THAT(prompt({question, result}), HasSubstr("Xresult"));
  EXPECT_THAT(prompt({question, {.role = "assistant", .tool_calls = {{}}}, {"tool", "Xresult"}}), HasSubstr("Xresult"));
}

TEST_P(FamilyPrompts, OneSpeakerMayHaveSeveralMessagesInARow) {
  const Message call{.role = "assistant", .tool_calls = {{"a", "look_up", R"({"what": "Xcall"})"}}};
  const Message result{.role = "tool", .content = "Xresult", .tool_call_id = "a"};
  const std::string text = prompt({{"user", "Xone"},
                                   {"developer", "Xtwo"},
                                   {"user", "Xthree"},
                                   {"assistant", "Xfour"},
                                   call,
                                   result,
                                   {"assistant", "Xfive"},
                                   {"user", "Xsix"},
                                   {"user", "Xseven"}});
  for (const char* part : {"Xone", "Xtwo", "Xthree", "Xcall", "Xresult", "Xfive", "Xsix", "Xseven"}) {
    EXPECT_THAT(text, HasSubstr(part));
  }
  if (template_.traits().knows_tools) {
    EXPECT_THAT(text, Not(HasSubstr("<tool_call>[")));
  }
}

TEST_P(FamilyPrompts, AnyValidSchemaIsShown) {
  for (const char* property :
       {"true", "{}", R"({"type": ["string", "null"]})", R"({"type": "array"})", R"({"type": "array", "items": true})",
        R"({"enum": [1, null], "default": 1})", R"({"oneOf": [{"type": "null"}, true], "default": null})",
        R"({"$ref": "#"})", R"({"type": "object", "properties": {"a": false}})"}) {
    const std::string schema = fmt::format(R"({{"type": "object", "properties": {{"Xkey": {}}}}})", property);
    const MarkedText text = template_.render({.messages = {{"user", "Go."}}, .tools = {kLookUp, {"odd", "", schema}}});
    EXPECT_THAT(text.text, HasSubstr("Xkey")) << property;
    EXPECT_THAT(text.text, Not(HasSubstr("Finds it. JSON Schema"))) << property;
    EXPECT_THAT(test::trusted_part(text), Not(HasSubstr("Xkey"))) << property;
  }
}

INSTANTIATE_TEST_SUITE_P(Real, FamilyPrompts, testing::ValuesIn(test::kCallFamilies),
                         testing::PrintToStringParamName());

TEST(ToolPrompts, ATemplateOfSingleCallsGetsEachWithItsOwnResult) {
  const Message question{"user", "Go."};
  const ToolCall first{"a", "look_up", R"({"what": "x"})"};
  const ToolCall second{"b", "clock", "{}"};
  const Message first_result{.role = "tool", .content = "1", .tool_call_id = "a"};
  const Message second_result{.role = "tool", .content = "2", .tool_call_id = "b"};
  const auto calling = [](std::vector<ToolCall> calls) {
    return Message{.role = "assistant", .tool_calls = std::move(calls)};
  };
  for (const char* name : {"meta-llama-Llama-3.1-8B-Instruct", "openai-gpt-oss-120b"}) {
    const ChatTemplate chat_template = llama_cpp_template(name);
    const auto prompt = [&](const Chat& chat) { return with_blank_dates(chat_template.render(chat).text); };
    EXPECT_EQ(prompt({{question, calling({first, second}), second_result, first_result}}),
              prompt({{question, calling({first}), first_result, calling({second}), second_result}}));
  }
}

TEST(ToolPrompts, ATemplateWithoutToolsGetsThemAsText) {
  const ChatTemplate chat_template("{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}", "", "");
  const Chat chat{.messages = {{"system", "Be brief."},
                               {"user", "Go."},
                               {.role = "assistant", .content = "Yes.", .tool_calls = {{"a", "look_up", ""}}},
                               {"tool", "1"},
                               {"tool", "2"},
                               {"user", "And?"}},
                  .tools = {kLookUp}};
  const std::string prompt = chat_template.render(chat).text;
  EXPECT_THAT(prompt, testing::StartsWith("<system>Be brief.\n\nYou can call"));
  EXPECT_THAT(prompt, HasSubstr(R"({"name":"look_up","description":"Finds it.","parameters":{"type":"object",)"));
  EXPECT_THAT(prompt, EndsWith("<user>Go.<assistant>Yes.\n<tool_call>[{\"name\": \"look_up\", \"arguments\": {}}]"
                               "</tool_call><user><tool_response>\n1\n</tool_response>\n<tool_response>\n2\n"
                               "</tool_response>\nAnd?"));
}

TEST(ToolPrompts, EarlierReasoningGoesWhereTheTemplateReadsIt) {
  const Chat chat{{{"user", "Go."}, {.role = "assistant", .content = "Done.", .reasoning = "Hm."}}, false};
  EXPECT_THAT(test::show_marks(llama_cpp_template("mistralai-Ministral-3-14B-Reasoning-2512").render(chat)),
              EndsWith("[THINK]«Hm.»[/THINK]«Done.»</s>"));
}

TEST(ToolPrompts, TemplateArgumentsAndTheEffortStayText) {
  const ChatTemplate chat_template("{{ a.b[0] }}|{{ reasoning_effort }}|{{ enable_thinking }}", "", "");
  Chat chat{.messages = {{"user", "Go."}},
            .template_arguments = R"({"a": {"b": ["<s>"]}, "enable_thinking": true, "reasoning_effort": "x"})"};
  EXPECT_EQ(test::show_marks(chat_template.render(chat)), "«<s>»|«x»|True");
  chat.reasoning = {.enabled = false, .effort = "</s>"};
  EXPECT_EQ(test::show_marks(chat_template.render(chat)), "«<s>»|«</s>»|False");
}

TEST(ToolPrompts, MessagesInARowAreJoinedOnlyWhereTheTemplateInsists) {
  const Chat chat{{{"user", "a"}, {"user", "b"}}};
  EXPECT_THAT(llama_cpp_template("google-gemma-2-2b-it").render(chat).text, HasSubstr("user\na\n\nb<end_of_turn>"));
  EXPECT_THAT(llama_cpp_template("Qwen-Qwen3-0.6B").render(chat).text, HasSubstr("a<|im_end|>\n<|im_start|>user\nb"));
}

TEST(ToolPrompts, ARefusedEffortBecomesTheNearestThatIsTaken) {
  const auto prompt = [](const ChatTemplate& chat_template, const char* effort) {
    return chat_template.render({.messages = {{"user", "Go."}}, .reasoning = {.enabled = true, .effort = effort}}).text;
  };
  const ChatTemplate qwen = template_in_data("chat-templates/qwen3_8.jinja");
  EXPECT_EQ(prompt(qwen, "high"), prompt(qwen, "xhigh"));
  EXPECT_EQ(prompt(qwen, "max"), prompt(qwen, "xhigh"));
  EXPECT_EQ(prompt(qwen, "minimal"), prompt(qwen, "low"));
  EXPECT_NE(prompt(qwen, "low"), prompt(qwen, "xhigh"));
  EXPECT_NE(prompt(qwen, "medium"), prompt(qwen, "xhigh"));
  const ChatTemplate takes_none("{{ raise_exception('No.') if reasoning_effort }}{{ messages[0].content }}", "", "");
  EXPECT_EQ(prompt(takes_none, "high"), "Go.");
}

TEST(ToolPrompts, HugeArgumentsAreNotParsed) {
  const ChatTemplate chat_template = llama_cpp_template("Qwen-Qwen3-0.6B");
  const auto prompt = [&](std::size_t spaces) {
    const ToolCall call{"a", "f", R"({"k":[7,7]})" + std::string(spaces, ' ')};
    return chat_template.render({{{"user", "Go."}, {.role = "assistant", .tool_calls = {call}}}}).text;
  };
  EXPECT_THAT(prompt(1), HasSubstr("[7, 7]"));
  EXPECT_NE(prompt(4 << 20).find("[7,7]"), std::string::npos);
}

TEST(ToolPrompts, AContinuedMessageKeepsItsMarks) {
  const ChatTemplate chat_template = llama_cpp_template("Qwen3.5-4B");
  const auto continued = [&](Message last) {
    return test::show_marks(
        chat_template.render({.messages = {{"user", "Go."}, std::move(last)}, .continue_final_message = true}));
  };
  EXPECT_THAT(continued({"assistant", "It<|im_end|> "}), EndsWith("</think>\n\n«It<|im_end|>»"));
  EXPECT_THAT(continued({.role = "assistant", .reasoning = "Well,"}), EndsWith("assistant\n<think>\n«Well,»"));
}

TEST(ToolPrompts, RefusalsNameTheirField) {
  const ChatTemplate chat_template("{{ messages[0].content }}", "", "");
  const auto refusal = [&](Chat chat) {
    if (chat.messages.empty()) chat.messages = {{"user", "Go."}};
    try {
      return chat_template.render(chat).text;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::StartsWith(error.field() + ": "));
      return std::string(error.what());
    }
  };
  for (const std::string& name : {std::string(), std::string("a b"), std::string("a\""), std::string(129, 'a')}) {
    EXPECT_THAT(refusal({.tools = {kLookUp, {name}}}), HasSubstr("tools[1].name: must be 1 to 128 letters"));
  }
  EXPECT_THAT(refusal({.tools = {kLookUp, kLookUp}}), HasSubstr("tools[1].name: another tool is also called"));
  EXPECT_THAT(refusal({.tools = std::vector(kMaxTools + 1, kLookUp)}), HasSubstr("tools: at most 512"));
  EXPECT_THAT(refusal({.tools = {{"a", "", "{"}}}), HasSubstr("tools[0].parameters: invalid JSON"));
  EXPECT_THAT(refusal({.tools = {{"a", "", "[]"}}}), HasSubstr("tools[0].parameters: must be a JSON object"));
  EXPECT_THAT(refusal({.tools = {{"a", "", R"({"type": "array"})"}}}), HasSubstr("must describe an object"));
  EXPECT_THAT(refusal({.tools = {{"a", "", std::string(5 << 20, ' ')}}}), HasSubstr("tools: their schemas are over"));
  EXPECT_THAT(refusal({.tools = {kLookUp}, .tool_use = {.allowed = {"b"}}}), HasSubstr("tool_choice: there is no"));
  EXPECT_THAT(refusal({.tool_use = {ToolChoice::Required}}), HasSubstr("tool_choice: a call is required"));
  EXPECT_THAT(refusal({.reasoning = {.max_tokens = -1}}), HasSubstr("reasoning.max_tokens: must be at least 0"));
  EXPECT_THAT(refusal({.template_arguments = "7"}), HasSubstr("chat_template_kwargs: must be a JSON object"));
  EXPECT_THAT(refusal({.template_arguments = R"({"messages": []})"}), HasSubstr("may not set 'messages'"));
  EXPECT_THAT(refusal({.continue_final_message = true}), HasSubstr("continue_final_message: the last message must"));
  EXPECT_THAT(refusal({.messages = {{"user", "a"}, {"assistant", "b"}}, .continue_final_message = true}),
              HasSubstr("does not show the end of the last message"));
  EXPECT_THAT(refusal({.messages = {{.role = "user", .tool_calls = {{}}}}}), HasSubstr("message 0 has tool calls"));
}

}  // namespace
}  // namespace tickwise
