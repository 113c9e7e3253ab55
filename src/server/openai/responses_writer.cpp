#include "server/openai/responses_writer.h"

#include <fmt/core.h>

#include <ctime>
#include <map>
#include <utility>
#include <vector>

#include "server/block_writer.h"
#include "server/openai/writers.h"
#include "server/responses.h"

namespace tickwise::server::openai {
namespace {

// The error twice: flat, as the API's reference has it, and nested, which is what makes the official client raise.
std::string error_event_members(const http::Refusal& refusal, std::string_view field) {
  return fmt::format(R"("code":{},"message":{},"param":{},{})", string_or_null(refusal.code),
                     json_string(refusal.message), string_or_null(field), openai_error(refusal, field));
}

std::string response_usage(const Usage& usage) {
  return fmt::format(R"({{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{},"cache_write_tokens":0}},)"
                     R"("output_tokens":{},"output_tokens_details":{{"reasoning_tokens":{}}},"total_tokens":{}}})",
                     usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens, usage.reasoning_tokens,
                     usage.prompt_tokens + usage.completion_tokens);
}

// As a JSON string. A call that was cut short has none.
std::string custom_input(const Block& call) {
  try {
    return json_string(Fields(parse_json(call.text)).required_string(kCustomInput));
  } catch (const Error&) {
    return R"("")";
  }
}

// The logprobs of the tokens whose text has not come out yet.
class WaitingLogprobs {
 public:
  void add(const TokenLogprobs& token) {
    if (!items_.empty()) items_ += ',';
    starts_.push_back({text_.size(), items_.size()});
    text_ += token.chosen.bytes;
    items_ += token_logprobs_json(token);
  }

  // Drops the tokens before those that spell `start`, the first piece of a text: they are markers, such as </think>.
  void drop_before(std::string_view start) {
    const std::size_t found = text_.rfind(start);
    if (found == std::string::npos || starts_.size() < 2) return;
    // What follows the piece is held back, and may repeat it.
    if (starts_[1].text > 0 && start.starts_with(std::string_view(text_).substr(0, starts_[1].text))) return;
    for (const Start& token : starts_) {
      if (token.text <= found) dropped_ = token.item;
    }
  }

  std::string_view items() const { return std::string_view(items_).substr(dropped_); }

 private:
  struct Start {
    std::size_t text;
    std::size_t item;
  };

  std::string text_;
  std::string items_;
  std::vector<Start> starts_;  // Of each token, in those two.
  std::size_t dropped_ = 0;    // Bytes of items_.
};

class ResponsesWriter final : public BlockWriter {
 public:
  ResponsesWriter(ResponseShape shape, std::string_view id, std::string_view model)
      : BlockWriter(shape.stream),
        shape_(std::move(shape)),
        key_(id.substr(id.rfind('-') + 1)),
        identity_(fmt::format(R"("id":"{}","object":"response","created_at":{},"model":{})", id, std::time(nullptr),
                              json_string(model))) {}

  // Only text has logprobs. Those of a token whose text is held back wait for it.
  std::string add(const Delta& delta) override {
    for (const TokenLogprobs& token : delta.logprobs) waiting_.add(token);
    std::string events = BlockWriter::add(delta);
    if (!delta.text.empty() || !delta.reasoning.empty() || !delta.tool_calls.empty()) waiting_ = {};
    return events;
  }

  std::size_t held_bytes() const override {
    return BlockWriter::held_bytes() + logprob_bytes_ + waiting_.items().size();
  }

  // An agent gives up on a stream without events, and does not count comments. A long prompt takes minutes, and so may
  // a custom tool's input or a preemption.
  std::string heartbeat() override {
    if (!blocks().empty()) return delta_event(blocks().back(), "", "");
    std::string events = begin();
    return events.empty() ? progress_event("response.in_progress") : events;
  }

  std::string stream_error(const Error& error, telemetry::Timeline& timeline) override {
    const std::string body = error_response(error, &timeline, error_event_members).body;
    std::string events = event("error", std::string_view(body).substr(1, body.size() - 2));
    const std::string ending =
        fmt::format(R"("error":{{"code":"{}","message":{}}},"incomplete_details":null,"usage":null{})",
                    error.status() == Status::ResourceExhausted ? "rate_limit_exceeded" : "server_error",
                    json_string(error.what()), stats_field(timeline.receipt()));
    return events + event("response.failed", R"("response":)" + response("failed", ending));
  }

 private:
  void on_extended(const Block& block) override {
    if (block.kind != Block::Kind::Text || waiting_.items().empty()) return;
    if (!logprobs_.contains(block.index)) waiting_.drop_before(block.text);
    append_item(logprobs_[block.index], waiting_.items());
    logprob_bytes_ += waiting_.items().size();
  }

  std::string begin_events() override {
    std::string events = progress_event("response.created");
    return events + progress_event("response.in_progress");
  }

  std::string open_events(const Block& block) override {
    std::string events = item_event("response.output_item.added", block, item(block, "in_progress", false));
    if (block.kind == Block::Kind::Call) return events;
    return events + content_event("response.content_part.added", block, R"("part":)" + part(block, false));
  }

  std::string extend_events(const Block& block, std::string_view piece) override {
    // A custom tool's input is known once its JSON is whole.
    if (block.kind == Block::Kind::Call && tool_of(block).custom) return "";
    return delta_event(block, piece, waiting_.items());
  }

  std::string delta_event(const Block& block, std::string_view piece, std::string_view logprobs) {
    const std::string delta = R"("delta":)" + json_string(piece);
    if (block.kind == Block::Kind::Reasoning) return content_event("response.reasoning_text.delta", block, delta);
    if (block.kind == Block::Kind::Text) {
      return content_event("response.output_text.delta", block, fmt::format(R"({},"logprobs":[{}])", delta, logprobs));
    }
    return block_event(
        tool_of(block).custom ? "response.custom_tool_call_input.delta" : "response.function_call_arguments.delta",
        block, delta);
  }

  std::string close_events(const Block& block) override {
    std::string events = block.kind == Block::Kind::Call ? close_call(block) : close_content(block);
    return events + item_event("response.output_item.done", block, item(block, status_of(block), true));
  }

  std::string conclude(const Usage& usage, const Receipt& receipt) override {
    const bool cut_short = finish_reason() == FinishReason::Length && !blocks().empty();
    const std::string_view status = cut_short ? "incomplete" : "completed";
    std::string whole =
        response(status, fmt::format(R"("error":null,"incomplete_details":{},"usage":{}{}{})",
                                     cut_short ? R"({"reason":"max_output_tokens"})" : "null", response_usage(usage),
                                     truncation_field(usage), stats_field(receipt)));
    if (!streams()) return whole;
    return event(fmt::format("response.{}", status), R"("response":)" + whole);
  }

  std::string close_content(const Block& block) {
    const std::string text = R"("text":)" + json_string(block.text);
    std::string events = block.kind == Block::Kind::Reasoning
                             ? content_event("response.reasoning_text.done", block, text)
                             : content_event("response.output_text.done", block,
                                             fmt::format(R"({},"logprobs":[{}])", text, logprobs_of(block)));
    return events + content_event("response.content_part.done", block, R"("part":)" + part(block, true));
  }

  std::string close_call(const Block& block) {
    const DeclaredTool tool = tool_of(block);
    if (!tool.custom) {
      return block_event("response.function_call_arguments.done", block,
                         fmt::format(R"("name":{},"arguments":{})", json_string(tool.name), json_string(block.text)));
    }
    const std::string input = custom_input(block);
    std::string events = block_event("response.custom_tool_call_input.delta", block, R"("delta":)" + input);
    return events + block_event("response.custom_tool_call_input.done", block, R"("input":)" + input);
  }

  std::string response(std::string_view status, std::string_view ending) const {
    std::string output;
    for (const Block& block : blocks()) {
      const bool failed_within = status == "failed" && block.index + 1 == blocks().size();
      append_item(output, item(block, failed_within ? "incomplete" : status_of(block), true));
    }
    return fmt::format(R"({{{},"status":"{}","output":[{}],{},{}}})", identity_, status, output, shape_.settings,
                       ending);
  }

  // Unless it is `filled`, an item or a part is as it was when it opened.
  std::string item(const Block& block, std::string_view status, bool filled) const {
    const std::string members =
        block.kind == Block::Kind::Call
            ? call_members(block, filled)
            : fmt::format(R"({},"content":[{}])",
                          block.kind == Block::Kind::Text ? R"("type":"message","role":"assistant")"
                                                          : R"("type":"reasoning","summary":[])",
                          filled ? part(block, true) : "");
    return fmt::format(R"({{"id":"{}",{},"status":"{}"}})", item_id(block), members, status);
  }

  std::string part(const Block& block, bool filled) const {
    const std::string text = filled ? json_string(block.text) : R"("")";
    if (block.kind == Block::Kind::Reasoning) return fmt::format(R"({{"type":"reasoning_text","text":{}}})", text);
    return fmt::format(R"({{"type":"output_text","text":{},"annotations":[],"logprobs":[{}]}})", text,
                       filled ? logprobs_of(block) : "");
  }

  std::string call_members(const Block& block, bool filled) const {
    const DeclaredTool tool = tool_of(block);
    const std::string text = !filled ? R"("")" : tool.custom ? custom_input(block) : json_string(block.text);
    return fmt::format(R"("type":"{}","call_id":{},{}"name":{},"{}":{})",
                       tool.custom ? "custom_tool_call" : "function_call", json_string(block.call_id),
                       tool.space.empty() ? "" : fmt::format(R"("namespace":{},)", json_string(tool.space)),
                       json_string(tool.name), tool.custom ? "input" : "arguments", text);
  }

  std::string item_id(const Block& block) const {
    const std::string_view prefix = block.kind == Block::Kind::Reasoning ? "rs"
                                    : block.kind == Block::Kind::Text    ? "msg"
                                    : tool_of(block).custom              ? "ctc"
                                                                         : "fc";
    return fmt::format("{}_{}_{}", prefix, key_, block.index);
  }

  DeclaredTool tool_of(const Block& call) const {
    const auto found = shape_.tools.find(call.name);
    return found != shape_.tools.end() ? found->second : DeclaredTool{.name = call.name};
  }

  std::string_view logprobs_of(const Block& block) const {
    const auto found = logprobs_.find(block.index);
    return found != logprobs_.end() ? std::string_view(found->second) : "";
  }

  static std::string_view status_of(const Block& block) { return block.cut_short ? "incomplete" : "completed"; }

  // Events are numbered as they are made, so no expression may make two.
  std::string event(std::string_view type, std::string_view members) {
    return typed_event(type, fmt::format(R"(,"sequence_number":{},{})", sequence_++, members));
  }
  std::string progress_event(std::string_view type) {
    return event(type,
                 R"("response":)" + response("in_progress", R"("error":null,"incomplete_details":null,"usage":null)"));
  }
  std::string item_event(std::string_view type, const Block& block, std::string_view item_json) {
    return event(type, fmt::format(R"("output_index":{},"item":{})", block.index, item_json));
  }
  std::string block_event(std::string_view type, const Block& block, std::string_view members) {
    return event(type, fmt::format(R"("item_id":"{}","output_index":{},{})", item_id(block), block.index, members));
  }
  std::string content_event(std::string_view type, const Block& block, std::string_view members) {
    return block_event(type, block, fmt::format(R"("content_index":0,{})", members));
  }

  ResponseShape shape_;
  std::string key_;  // The unique part of the response's id.
  std::string identity_;
  int sequence_ = 0;
  WaitingLogprobs waiting_;
  std::map<std::size_t, std::string> logprobs_;  // By the index of their block.
  std::size_t logprob_bytes_ = 0;
};

}  // namespace

std::unique_ptr<AnswerWriter> make_responses_writer(ResponseShape shape, std::string_view id, std::string_view model) {
  return std::make_unique<ResponsesWriter>(std::move(shape), id, model);
}

}  // namespace tickwise::server::openai
