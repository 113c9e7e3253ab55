#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>

#include "server/anthropic/writer.h"
#include "server/embedded_files.h"
#include "server/openai/chat_writer.h"
#include "server/openai/responses_writer.h"
#include "server/route.h"

namespace tickwise::server {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Each kind of block follows another within one delta, too.
std::vector<Delta> thought_text_and_two_calls() {
  return {{.reasoning = "Hm"},
          {.text = "On", .reasoning = "m."},
          {.text = " it", .tool_calls = {{0, "c0", "git__log", R"({"z":)"}}},
          {.tool_calls = {{0, "", "", "1.50}"}, {1, "c1", "patch", ""}}},
          {.finish_reason = FinishReason::ToolCalls, .tool_calls = {{1, "", "", R"({"input":"a\nb"})"}}}};
}

std::vector<Delta> call_cut_short() {
  return {{.finish_reason = FinishReason::Length, .tool_calls = {{0, "c0", "f", R"({"a":"x)"}}}};
}

std::vector<json::value> data_of(std::string_view stream) {
  std::vector<json::value> events;
  for (std::size_t start = 0; (start = stream.find("data: {", start)) != std::string_view::npos;) {
    start += 6;
    events.push_back(parse_json(stream.substr(start, stream.find("\n\n", start) - start)));
  }
  return events;
}

std::string types_of(const std::vector<json::value>& events) {
  std::string types;
  for (const json::value& event : events) {
    const std::string_view type = event.at("type").as_string();
    append_item(types, type.starts_with("response.") ? type.substr(9) : type);
  }
  return types;
}

class DialectWriter : public ::testing::Test {
 protected:
  std::string write(const std::unique_ptr<AnswerWriter>& writer, const std::vector<Delta>& deltas) {
    std::string bytes;
    for (const Delta& delta : deltas) bytes += writer->add(delta);
    const Usage usage{.prompt_tokens = 10, .cached_tokens = 4, .completion_tokens = 7, .reasoning_tokens = 3};
    return bytes + writer->finish(usage, timeline_->receipt());
  }

  static std::unique_ptr<AnswerWriter> responses(bool stream) {
    return openai::make_responses_writer(
        {stream, R"("store":false)", {{"git__log", {"git", "log", false}}, {"patch", {"", "patch", true}}}}, "r-1",
        "m");
  }

  std::unique_ptr<AnswerWriter> messages(bool stream, int max_tokens = 7) {
    return anthropic::make_message_writer({.max_tokens = max_tokens, .timeline = timeline_}, stream);
  }

  telemetry::Telemetry telemetry_;
  std::shared_ptr<telemetry::Timeline> timeline_ = telemetry_.begin({});
};

TEST_F(DialectWriter, ChatJoinsThePiecesOfEachCall) {
  const json::value whole = parse_json(write(openai::make_chat_writer({}, "r", "m"), thought_text_and_two_calls()));
  EXPECT_EQ(whole.at("choices").at(0), parse_json(R"({"index":0,"logprobs":null,"finish_reason":"tool_calls",
      "message":{"role":"assistant","content":"On it","refusal":null,"reasoning":"Hmm.","reasoning_content":"Hmm.",
      "tool_calls":[{"id":"c0","type":"function","function":{"name":"git__log","arguments":"{\"z\":1.50}"}},
      {"id":"c1","type":"function","function":{"name":"patch","arguments":"{\"input\":\"a\\nb\"}"}}]}})"));
  EXPECT_EQ(whole.at("usage").at("completion_tokens_details").at("reasoning_tokens"), 3);
  EXPECT_THAT(write(openai::make_chat_writer({}, "r", "m"), call_cut_short()), HasSubstr(R"("content":null)"));
}

TEST_F(DialectWriter, ChatStreamsACallsIdAndNameOnce) {
  const auto chunks =
      data_of(write(openai::make_chat_writer({.stream = true}, "r", "m"), thought_text_and_two_calls()));
  ASSERT_EQ(chunks.size(), 6U);
  EXPECT_EQ(chunks[3].at("choices").at(0).at("delta"), parse_json(R"({"tool_calls":[
      {"index":0,"function":{"arguments":"1.50}"}},
      {"index":1,"id":"c1","type":"function","function":{"name":"patch","arguments":""}}]})"));
  EXPECT_TRUE(chunks[4].at("choices").at(0).at("finish_reason").is_null());
  EXPECT_EQ(chunks[5].at("choices").at(0).at("finish_reason"), "tool_calls");
}

TEST_F(DialectWriter, AResponseGivesToolsBackAsTheyWereDeclared) {
  const json::value whole = parse_json(write(responses(false), thought_text_and_two_calls()));
  EXPECT_EQ(whole.at("output"), parse_json(R"([
      {"id":"rs_1_0","type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"Hmm."}],
       "status":"completed"},
      {"id":"msg_1_1","type":"message","role":"assistant","status":"completed",
       "content":[{"type":"output_text","text":"On it","annotations":[],"logprobs":[]}]},
      {"id":"fc_1_2","type":"function_call","call_id":"c0","namespace":"git","name":"log","arguments":"{\"z\":1.50}",
       "status":"completed"},
      {"id":"ctc_1_3","type":"custom_tool_call","call_id":"c1","name":"patch","input":"a\nb","status":"completed"}])"));

  const auto events = data_of(write(responses(true), thought_text_and_two_calls()));
  EXPECT_EQ(types_of(events),
            "created,in_progress,"
            "output_item.added,content_part.added,reasoning_text.delta,reasoning_text.delta,reasoning_text.done,"
            "content_part.done,output_item.done,"
            "output_item.added,content_part.added,output_text.delta,output_text.delta,output_text.done,"
            "content_part.done,output_item.done,"
            "output_item.added,function_call_arguments.delta,function_call_arguments.delta,"
            "function_call_arguments.done,output_item.done,"
            "output_item.added,custom_tool_call_input.delta,custom_tool_call_input.done,output_item.done,completed");
  for (std::size_t index = 0; index < events.size(); ++index) EXPECT_EQ(events[index].at("sequence_number"), index);
  EXPECT_EQ(events.back().at("response").at("output"), whole.at("output"));
}

TEST_F(DialectWriter, AResponseHasLogprobsOnlyForItsText) {
  const auto token = [](const char* bytes) { return std::vector<TokenLogprobs>{{{1, bytes, -1}, {}}}; };
  const std::string whole = write(responses(false), {{.logprobs = token("thought"), .reasoning = "thought"},
                                                     {.logprobs = token("held")},
                                                     {.text = "held back", .logprobs = token(" back")}});
  EXPECT_THAT(whole, ::testing::AllOf(HasSubstr(R"("logprobs":[{"token":"held")"), HasSubstr(R"("token":" back")"),
                                      Not(HasSubstr(R"("token":"thought")"))));
}

TEST_F(DialectWriter, AResponsesLogprobsStartWithItsText) {
  const auto kept = [&](const std::vector<std::string>& tokens, const std::string& text) {
    std::vector<Delta> deltas(tokens.size());
    for (std::size_t index = 0; index < tokens.size(); ++index) deltas[index].logprobs = {{{1, tokens[index], -1}, {}}};
    deltas.back().text = text;
    const json::value whole = parse_json(write(responses(false), deltas));
    std::string list;
    for (const json::value& token : whole.at_pointer("/output/0/content/0/logprobs").as_array()) {
      append_item(list, token.at("token").as_string());
    }
    return list;
  };
  EXPECT_EQ(kept({"</think>", "\n\n", "think"}, "think"), "think");
  EXPECT_EQ(kept({"<|channel|>", "final", "", "a", "b<"}, "ab"), "a,b<");
  EXPECT_EQ(kept({"</think>", "\nHi"}, "Hi"), "\nHi");
  EXPECT_EQ(kept({"a", "a"}, "a"), "a,a");  // The second may begin a stop string.
}

TEST_F(DialectWriter, AMessageKeepsTheModelsOwnArguments) {
  const std::string whole = write(messages(false), thought_text_and_two_calls());
  EXPECT_THAT(whole, HasSubstr(R"("content":[{"type":"thinking","thinking":"Hmm.","signature":""},)"
                               R"({"type":"text","text":"On it"},)"
                               R"({"type":"tool_use","id":"c0","name":"git__log","input":{"z":1.50}},)"));
  EXPECT_THAT(whole, HasSubstr(R"("stop_reason":"tool_use")"));
  EXPECT_EQ(parse_json(whole).at("usage"), parse_json(R"({"input_tokens":6,"cache_creation_input_tokens":0,
      "cache_read_input_tokens":4,"output_tokens":7,"output_tokens_details":{"thinking_tokens":3}})"));

  const std::string two = "content_block_start,content_block_delta,content_block_delta,content_block_stop,";
  EXPECT_EQ(types_of(data_of(write(messages(true), thought_text_and_two_calls()))),
            "message_start," + two + two + two +
                "content_block_start,content_block_delta,content_block_stop,message_delta,message_stop");
}

TEST_F(DialectWriter, AMessageSaysWhyItStopped) {
  EXPECT_THAT(write(messages(false), {{.finish_reason = FinishReason::Stop}}),
              HasSubstr(R"("content":[{"type":"text","text":""}],"stop_reason":"end_turn","stop_sequence":null)"));
  EXPECT_THAT(write(messages(false), {{.finish_reason = FinishReason::Stop, .stop_string = "END"}}),
              HasSubstr(R"("stop_reason":"stop_sequence","stop_sequence":"END")"));
  EXPECT_THAT(write(messages(false, 100), {{.finish_reason = FinishReason::Length}}),
              HasSubstr(R"("stop_reason":"model_context_window_exceeded")"));
}

TEST_F(DialectWriter, ACallCutShortLeavesValidJsonThatSaysSo) {
  const json::value message = parse_json(write(messages(false), call_cut_short()));
  EXPECT_EQ(message.at("stop_reason"), "max_tokens");
  EXPECT_EQ(message.at("content").at(0).at("input"), json::value(json::object()));
  const json::value response = data_of(write(responses(true), call_cut_short())).back();
  EXPECT_EQ(response.at("type"), "response.incomplete");
  EXPECT_EQ(response.at("response").at("output").at(0).at("status"), "incomplete");
}

TEST_F(DialectWriter, ASilentStreamSendsEventsThatItsClientsCount) {
  EXPECT_EQ(messages(true)->heartbeat(), "event: ping\ndata: {\"type\":\"ping\"}\n\n");
  const auto writer = responses(true);
  EXPECT_EQ(types_of(data_of(writer->heartbeat())), "created,in_progress");
  EXPECT_EQ(types_of(data_of(writer->heartbeat())), "in_progress");
  EXPECT_EQ(types_of(data_of(writer->add({.text = "a"}))), "output_item.added,content_part.added,output_text.delta");
  const auto expect_empty_delta = [&](std::string_view type) {
    const auto events = data_of(writer->heartbeat());
    ASSERT_EQ(types_of(events), type);
    EXPECT_EQ(events[0].at("delta"), "");
  };
  expect_empty_delta("output_text.delta");
  writer->add({.tool_calls = {{0, "c0", "patch", R"({"input":"a)"}}});
  expect_empty_delta("custom_tool_call_input.delta");
}

TEST_F(DialectWriter, AnErrorInMidStreamHasItsDialectsShape) {
  const Error late(Status::DeadlineExceeded, "too late");
  const auto writer = responses(true);
  writer->add({.text = "a"});
  const auto events = data_of(writer->stream_error(late, *timeline_));
  ASSERT_EQ(types_of(events), "error,failed");
  EXPECT_EQ(events[0].at("error").at("code"), "deadline_exceeded");
  EXPECT_EQ(events[1].at("response").at("output").at(0).at("status"), "incomplete");
  EXPECT_EQ(events[1].at("response").at("stats").at("outcome"), "DEADLINE_EXCEEDED");
  EXPECT_THAT(messages(true)->stream_error(late, *timeline_),
              ::testing::StartsWith("event: error\n"
                                    R"(data: {"type":"error","error":{"type":"timeout_error","message":"too late")"));
}

TEST(OpenApi, ListsExactlyTheServedRoutes) {
  std::set<std::string> served;
  for (const Route* route : all_routes()) {
    std::string path(route->path);
    if (path.ends_with('*')) path.replace(path.size() - 1, 1, "{id}");
    served.insert(fmt::format("{} {} {}", http::lower_case(route->method), path, route->access == Access::Public));
  }
  std::set<std::string> listed;
  const json::value document = parse_json(openapi_files().front().content);
  for (const auto& path : document.at("paths").as_object()) {
    for (const auto& operation : path.value().as_object()) {
      listed.insert(fmt::format("{} {} {}", std::string_view(operation.key()), std::string_view(path.key()),
                                operation.value().as_object().contains("security")));
    }
  }
  EXPECT_EQ(listed, served);
}

}  // namespace
}  // namespace tickwise::server
