#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "server/anthropic/request.h"
#include "server/openai/chat_request.h"
#include "server/openai/responses_request.h"
#include "support/errors.h"

namespace tickwise::server {
namespace {

using ::testing::ElementsAre;

Request via_chat(const std::string& fields, Media media = Media::Refuse) {
  return openai::parse_chat_request(Fields(parse_body("{" + fields + "}")), media).request;
}

Request via_responses(const std::string& fields, Media media = Media::Refuse) {
  return openai::parse_responses_request(Fields(parse_body("{" + fields + "}")), media).request;
}

Request via_messages(const std::string& fields, Media media = Media::Refuse) {
  return anthropic::parse_messages_request(Fields(parse_body("{" + fields + "}")), media).request;
}

Chat chat_in(const Request& request) {
  return std::get<Chat>(request.prompt);
}

// A line for each tool and each message.
std::vector<std::string> transcript(const Request& request) {
  const Chat chat = chat_in(request);
  std::vector<std::string> lines;
  for (const Tool& tool : chat.tools) {
    lines.push_back(fmt::format("offer {} {} {}", tool.name, tool.description.value_or("-"), tool.parameters));
  }
  for (const Message& message : chat.messages) {
    std::string line = message.role + message.tool_call_id + ": ";
    if (!message.reasoning.empty()) line += "(" + message.reasoning + ") ";
    line += message.content;
    for (const ToolCall& call : message.tool_calls) line += fmt::format(" {}={}{}", call.id, call.name, call.arguments);
    lines.push_back(line);
  }
  return lines;
}

std::string tool_use_in(const Request& request) {
  const ToolUse use = chat_in(request).tool_use;
  std::string text = use.choice == ToolChoice::Auto ? "auto" : use.choice == ToolChoice::None ? "none" : "required";
  for (const std::string& name : use.allowed) text += " " + name;
  return use.parallel ? text : text + " once";
}

std::string thinking_in(const Request& request) {
  const Reasoning reasoning = chat_in(request).reasoning;
  const char* state = !reasoning.enabled ? "unset" : *reasoning.enabled ? "on" : "off";
  return fmt::format("{}/{}/{}", state, reasoning.effort, reasoning.max_tokens.value_or(-1));
}

std::string after_hi(const std::string& fields) {
  return R"("input":"Hi","messages":[{"role":"user","content":"Hi"}],)" + fields;
}

TEST(Dialects, OneToolLoopIsTheSameChatInEach) {
  const auto expected = ElementsAre(R"(offer f d {"z":1,"a":0.5})", "system: S", "user: Q",
                                    R"(assistant: (R) T 1=f{"z":1.0,"a":2} 2=f{})", "tool1: A", "tool2: B\nC",
                                    "user: More", "system: Later");
  EXPECT_THAT(transcript(via_chat(R"("tools":[{"type":"function","function":{"name":"f","description":"d",
      "parameters":{"z":1,"a":0.5}}}],"messages":[{"role":"system","content":"S"},{"role":"user","content":"Q"},
      {"role":"assistant","content":"T","reasoning":"R","tool_calls":[
        {"id":"1","type":"function","function":{"name":"f","arguments":{"z":1.0,"a":2}}},
        {"id":"2","type":"function","function":{"name":"f","arguments":"{}"}}]},
      {"role":"tool","tool_call_id":"1","content":"A"},
      {"role":"tool","tool_call_id":"2","content":[{"type":"text","text":"B"},{"type":"text","text":"C"}]},
      {"role":"user","content":"More"},{"role":"system","content":"Later"}])")),
              expected);
  EXPECT_THAT(transcript(via_responses(R"("tools":[{"type":"web_search"},{"type":"function","name":"f",
      "description":"d","parameters":{"z":1,"a":0.5}}],"instructions":"S","input":[{"role":"user","content":"Q"},
      {"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"R"}],"encrypted_content":null},
      {"type":"web_search_call","status":"completed"},
      {"type":"message","role":"assistant","content":[{"type":"output_text","text":"T"}]},
      {"type":"function_call","call_id":"1","name":"f","arguments":"{\"z\":1.0,\"a\":2}"},
      {"type":"function_call","call_id":"2","name":"f","arguments":"{}"},
      {"type":"function_call_output","call_id":"1","output":"A"},
      {"type":"function_call_output","call_id":"2","output":[{"type":"input_text","text":"B"},
                                                             {"type":"input_text","text":"C"}]},
      {"role":"user","content":"More"},{"role":"system","content":"Later"}])")),
              expected);
  EXPECT_THAT(transcript(via_messages(R"("tools":[{"type":"web_search_20250305","name":"web_search"},{"name":"f",
      "description":"d","input_schema":{"z":1,"a":0.5}}],"system":"S","messages":[{"role":"user","content":"Q"},
      {"role":"assistant","content":[{"type":"thinking","thinking":"R","signature":""},{"type":"redacted_thinking"},
        {"type":"text","text":"T"},{"type":"tool_use","id":"1","name":"f","input":{"z":1.0,"a":2}}]},
      {"role":"assistant","content":[{"type":"tool_use","id":"2","name":"f","input":{}}]},
      {"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"A"},{"type":"text","text":"More"},
        {"type":"tool_result","tool_use_id":"2","content":[{"type":"text","text":"B"},{"type":"text","text":"C"}]}]},
      {"role":"system","content":[{"type":"text","text":"Later"}]}])")),
              expected);
}

TEST(Dialects, EarlierReasoningIsReadUnderEitherName) {
  for (const std::string field :
       {R"("reasoning":"R")", R"("reasoning_content":"R")", R"("reasoning":"R","reasoning_content":"R")"}) {
    EXPECT_THAT(transcript(via_chat(R"("messages":[{"role":"assistant","content":"T",)" + field + "}]")),
                ElementsAre("assistant: (R) T"));
  }
}

TEST(Dialects, EveryToolChoice) {
  EXPECT_EQ(tool_use_in(via_chat(after_hi(R"("tool_choice":null)"))), "auto");
  EXPECT_EQ(tool_use_in(via_chat(after_hi(R"("tool_choice":"none")"))), "none");
  EXPECT_EQ(tool_use_in(via_chat(after_hi(R"("tool_choice":"required","parallel_tool_calls":false)"))),
            "required once");
  EXPECT_EQ(tool_use_in(via_chat(after_hi(R"("tool_choice":{"type":"function","function":{"name":"f"}})"))),
            "required f once");
  EXPECT_EQ(tool_use_in(via_chat(after_hi(R"("tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"required",
      "tools":[{"type":"function","function":{"name":"f"}},{"type":"function","function":{"name":"g"}}]}})"))),
            "required f g");
  EXPECT_EQ(tool_use_in(via_responses(after_hi(R"("tool_choice":{"type":"function","name":"f"})"))), "required f once");
  EXPECT_EQ(tool_use_in(via_responses(after_hi(R"("tool_choice":{"type":"allowed_tools","mode":"auto",
      "tools":[{"type":"function","name":"f"},{"type":"web_search"}]})"))),
            "auto f");
  EXPECT_EQ(tool_use_in(via_responses(after_hi(R"("tool_choice":{"type":"allowed_tools","tools":[]})"))), "none");
  EXPECT_EQ(tool_use_in(via_messages(after_hi(R"("tool_choice":{"type":"any"})"))), "required");
  EXPECT_EQ(tool_use_in(via_messages(after_hi(R"("tool_choice":{"type":"none"})"))), "none");
  EXPECT_EQ(tool_use_in(via_messages(after_hi(R"("tool_choice":{"type":"tool","name":"f"})"))), "required f once");
  EXPECT_EQ(tool_use_in(via_messages(after_hi(R"("tool_choice":{"type":"auto","disable_parallel_tool_use":true})"))),
            "auto once");
  EXPECT_REFUSED(via_chat(after_hi(R"("tool_choice":"any")")), "tool_choice: must be auto, none or required");
  EXPECT_REFUSED(via_responses(after_hi(R"("tool_choice":{"type":"web_search"})")), "tool_choice.type");
  EXPECT_REFUSED(via_responses(after_hi(R"("tool_choice":{"type":"allowed_tools","mode":"required","tools":[]})")),
                 "tool_choice.tools: names no function");
}

TEST(Dialects, ThinkingIsSteeredInEach) {
  EXPECT_EQ(thinking_in(via_chat(after_hi(R"("reasoning":null)"))), "unset//-1");
  EXPECT_EQ(thinking_in(via_chat(after_hi(R"("reasoning_effort":"none")"))), "off//-1");
  EXPECT_EQ(thinking_in(via_chat(after_hi(R"("reasoning_effort":"low","thinking_token_budget":7)"))), "on/low/7");
  EXPECT_EQ(thinking_in(via_chat(after_hi(R"("chat_template_kwargs":{"enable_thinking":false})"))), "off//-1");
  EXPECT_EQ(thinking_in(via_responses(after_hi(R"("reasoning":{"effort":"high","summary":"auto"})"))), "on/high/-1");
  EXPECT_EQ(thinking_in(via_responses(after_hi(R"("reasoning":{"enabled":true,"max_tokens":0})"))), "on//0");
  EXPECT_EQ(thinking_in(via_messages(after_hi(R"("thinking":null)"))), "off//-1");
  EXPECT_EQ(thinking_in(via_messages(after_hi(R"("thinking":{"type":"enabled","budget_tokens":9})"))), "on//9");
  EXPECT_EQ(thinking_in(via_messages(after_hi(R"("thinking":{"type":"adaptive"},"output_config":{"effort":"max"})"))),
            "on/max/-1");
  EXPECT_EQ(chat_in(via_chat(after_hi(R"("chat_template_kwargs":{"b":[1],"a":"x"})"))).template_arguments,
            R"({"b":[1],"a":"x"})");
  EXPECT_REFUSED(via_chat(after_hi(R"("reasoning_effort":"hard")")), "reasoning_effort: must be none, minimal");
}

TEST(Dialects, AConstraintNamesItsFieldAndComesAlone) {
  const auto constraint = [](const Request& request) {
    return request.constraint.value().field + " " + request.constraint.value().text;
  };
  EXPECT_EQ(constraint(via_chat(after_hi(R"("response_format":{"type":"json_schema","json_schema":{"schema":{}}})"))),
            "response_format.json_schema.schema {}");
  EXPECT_EQ(constraint(via_chat(after_hi(R"("response_format":{"type":"json_object"})"))),
            R"(response_format {"type":"object"})");
  EXPECT_EQ(constraint(via_responses(after_hi(R"("text":{"format":{"type":"json_schema","schema":{}}})"))),
            "text.format.schema {}");
  EXPECT_EQ(constraint(via_messages(after_hi(R"("output_config":{"format":{"type":"json_schema","schema":{}}})"))),
            "output_config.format.schema {}");
  EXPECT_EQ(constraint(via_messages(after_hi(R"("regex":"a+","grammar":"")"))), "regex a+");
  EXPECT_THAT(via_responses(after_hi(R"("choice":["a","b"])")).constraint.value().choices, ElementsAre("a", "b"));
  EXPECT_REFUSED(via_chat(after_hi(R"("regex":"a","choice":["a"])")), "choice: cannot be combined with regex");
  EXPECT_REFUSED(via_chat(after_hi(R"("response_format":{"type":"json_schema","json_schema":{}})")),
                 "response_format.json_schema.schema: is required");
}

TEST(Dialects, NumbersComeThroughAsTheyWereWritten) {
  const std::string edges = "[0,-1,1.0,0.5,-0.0,1e-07,1e+22,1e999,9007199254740993,18446744073709551615]";
  EXPECT_EQ(spell_json(parse_json(edges)), edges);
  std::mt19937_64 random(1);
  for (int round = 0; round < 1000; ++round) {
    const std::string text =
        fmt::format(R"({{"z":{},"a":"é\n"}})", std::uniform_real_distribution(-180., 180.)(random));
    ASSERT_EQ(spell_json(parse_json(text)), text);
  }
}

TEST(Dialects, MediaAreRefusedOrLeaveAPlaceholder) {
  const std::string chat = R"("messages":[{"role":"user","content":[{"type":"image_url"},{"type":"input_audio"}]}])";
  const std::string responses = R"("input":[{"type":"function_call_output","output":[{"type":"input_image"}]}])";
  const std::string messages = R"("messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"1",
      "is_error":true,"content":[{"type":"image"},{"type":"document","source":{"type":"base64"}},
      {"type":"document","title":"T","source":{"type":"text","data":"D"}}]}]}])";
  EXPECT_REFUSED(via_chat(chat), "--media-placeholders");
  EXPECT_REFUSED(via_responses(responses), "input[0].output[0].type");
  EXPECT_REFUSED(via_messages(messages), "messages[0].content[0].content[0].type");
  EXPECT_THAT(transcript(via_chat(chat, Media::Placeholder)), ElementsAre("user: [image omitted]\n[audio omitted]"));
  EXPECT_THAT(transcript(via_responses(responses, Media::Placeholder)), ElementsAre("tool: [image omitted]"));
  EXPECT_THAT(transcript(via_messages(messages, Media::Placeholder)),
              ElementsAre("tool1: Error: [image omitted]\n[file omitted]\nT\nD"));
}

TEST(Dialects, TheBillingHeaderGoesAndNothingElse) {
  const auto system = [](const std::string& text) {
    return transcript(via_chat(R"("messages":[{"role":"system","content":")" + text + R"("},
                                              {"role":"user","content":"Q"}])"))
        .front();
  };
  EXPECT_EQ(system(R"(x-anthropic-billing-header: cc_version=2.1; cch=1f;\n\na=b c)"), "system: a=b c");
  EXPECT_EQ(system("x-anthropic-billing-header: cc_version=2.1; cch=1f;You code."), "system: You code.");
  EXPECT_EQ(system("x-anthropic-billing-header: cch=1f"), "user: Q");
  EXPECT_EQ(system("Explain x-anthropic-billing-header: a=b;"), "system: Explain x-anthropic-billing-header: a=b;");
}

TEST(Dialects, ALastAssistantMessageCanBeContinued) {
  const std::string turns = R"([{"role":"user","content":"Q"},{"role":"assistant","content":"A")";
  const auto continues = [](const Request& request) { return chat_in(request).continue_final_message; };
  EXPECT_FALSE(continues(via_chat(R"("messages":)" + turns + "}]")));
  EXPECT_TRUE(continues(via_chat(R"("continue_final_message":true,"messages":)" + turns + "}]")));
  EXPECT_FALSE(continues(via_responses(R"("input":)" + turns + "}]")));
  EXPECT_TRUE(continues(via_responses(R"("input":)" + turns + R"(,"status":"incomplete"}])")));
  EXPECT_FALSE(
      continues(via_responses(R"("input":)" + turns + R"(,"status":"incomplete"},)" + turns.substr(1) + "}]")));
  EXPECT_TRUE(continues(via_messages(R"("messages":)" + turns + "}]")));
  EXPECT_REFUSED(via_chat(after_hi(R"("continue_final_message":true)")), "needs the last message to be an assistant's");
}

TEST(Dialects, NamespacesAndCustomToolsBecomePlainFunctions) {
  EXPECT_THAT(transcript(via_responses(R"("tools":[{"type":"namespace","name":"mcp__git","tools":[
      {"type":"function","name":"log"}]}],"input":[{"type":"additional_tools","tools":[{"type":"custom","name":"sql",
      "format":{"type":"grammar","syntax":"regex","definition":"a|b"}}]},
      {"type":"function_call","call_id":"1","namespace":"mcp__git","name":"log","arguments":"{}"},
      {"type":"custom_tool_call","call_id":"2","name":"sql","input":"\"a"}])")),
              ElementsAre("offer mcp__git__log - ",
                          R"(offer sql - {"type":"object","properties":{"input":{"type":"string",)"
                          R"("pattern":"^(?:a|b)$"}},"required":["input"]})",
                          R"(assistant:  1=mcp__git__log{} 2=sql{"input":"\"a"})"));
  EXPECT_REFUSED(via_responses(after_hi(R"("tools":[{"type":"namespace","name":")" + std::string(129, 'n') + "\"}]")),
                 "tools[0].name: is longer than the limit");
}

TEST(Dialects, ANamespaceIsDescribedOnce) {
  EXPECT_THAT(transcript(via_responses(R"("input":"Q","tools":[{"type":"namespace","name":"e","description":"None"},
      {"type":"namespace","name":"git","description":"Git","tools":[{"type":"web_search"},
        {"type":"function","name":"log","description":"Log"},{"type":"function","name":"add"}]}])")),
              ElementsAre("offer git__log Git\nLog ", "offer git__add - ", "user: Q"));
}

TEST(Dialects, AResultsStatusCanSayThatItFailed) {
  EXPECT_THAT(transcript(via_messages(R"("messages":[{"role":"user","content":[
      {"type":"tool_result","tool_use_id":"1","status":"failed","content":"A"},
      {"type":"tool_result","tool_use_id":"2","status":"completed","content":"B"}]}])")),
              ElementsAre("tool1: Error: A", "tool2: B"));
}

TEST(Dialects, ASystemMessageCanExpireAtTheNextUserMessage) {
  EXPECT_THAT(transcript(via_messages(R"("messages":[{"role":"user","content":"Q"},
      {"role":"system","content":"Kept","clear_at":"never"},
      {"role":"system","content":"Old","clear_at":"next_user_message"},
      {"role":"assistant","content":"A"},{"role":"user","content":"R"},
      {"role":"system","content":"New","clear_at":"next_user_message"}])")),
              ElementsAre("user: Q", "system: Kept", "assistant: A", "user: R", "system: New"));
}

TEST(Dialects, StateOnTheServerIsRefused) {
  EXPECT_REFUSED(via_messages(after_hi(R"("compaction":{})")), "compaction");
  EXPECT_REFUSED(via_messages(after_hi(R"("mcp_servers":[{"name":"m"}])")), "mcp_servers");
  EXPECT_REFUSED(via_responses(after_hi(R"("previous_response_id":"r")")), "send the whole conversation");
  EXPECT_REFUSED(via_responses(R"("input":[{"id":"msg_1"}])"), "send the whole conversation");
  EXPECT_REFUSED(via_responses(after_hi(R"("background":true)")), "background");
  EXPECT_REFUSED(via_messages(after_hi(R"("container":"c")")), "container");
}

}  // namespace
}  // namespace tickwise::server
