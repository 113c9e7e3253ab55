#include "server/anthropic/writer.h"

#include <fmt/core.h>

#include <charconv>

#include "base/json.h"
#include "server/block_writer.h"

namespace tickwise::server::anthropic {
namespace {

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 408 || status == 504) return "timeout_error";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "overloaded_error";
  return status < 500 ? "invalid_request_error" : "api_error";
}

std::optional<long> number_after(std::string_view words, std::string_view text) {
  const std::size_t start = text.find(words);
  const std::size_t digit = start == std::string_view::npos ? start : text.find_first_of("0123456789", start);
  if (digit == std::string_view::npos) return std::nullopt;
  long number = 0;
  std::from_chars(text.data() + digit, text.data() + text.size(), number);
  return number;
}

// Claude Code compacts its conversation when it finds these words, and by as much as the two numbers say.
std::string overflow_message(const std::string& message) {
  const std::optional<long> context = number_after("context length is", message);
  const std::optional<long> tokens = number_after("the prompt has", message);
  if (!context || !tokens) return "prompt is too long: " + message;
  return fmt::format("prompt is too long: {} tokens > {} maximum ({})", *tokens, *context - 1, message);
}

// Here the cached tokens are not part of input_tokens.
std::string usage_json(const Usage& usage) {
  return fmt::format(R"({{"input_tokens":{},"cache_creation_input_tokens":0,"cache_read_input_tokens":{},)"
                     R"("output_tokens":{},"output_tokens_details":{{"thinking_tokens":{}}}}})",
                     usage.prompt_tokens - usage.cached_tokens, usage.cached_tokens, usage.completion_tokens,
                     usage.reasoning_tokens);
}

// The model's own text, so that keys and numbers stay as it wrote them. Broken JSON has no place in the answer.
std::string_view input_of(const Block& call) {
  try {
    return !call.cut_short || parse_json(call.text).is_object() ? std::string_view(call.text) : "{}";
  } catch (const Error&) {
    return "{}";
  }
}

// Unless it is `filled`, it is as it was when it opened.
std::string block_json(const Block& block, bool filled) {
  if (block.kind == Block::Kind::Call) {
    return fmt::format(R"({{"type":"tool_use","id":{},"name":{},"input":{}}})", json_string(block.call_id),
                       json_string(block.name), filled ? input_of(block) : "{}");
  }
  const std::string text = filled ? json_string(block.text) : R"("")";
  if (block.kind == Block::Kind::Text) return fmt::format(R"({{"type":"text","text":{}}})", text);
  return fmt::format(R"({{"type":"thinking","thinking":{},"signature":""}})", text);
}

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(const Request& request, bool stream)
      : BlockWriter(stream), timeline_(request.timeline), model_(request.model), max_tokens_(request.max_tokens) {}

  ErrorFormat error_format() const override { return anthropic_error; }
  std::string heartbeat() override { return typed_event("ping", {}); }
  std::string stream_error(const Error& error, telemetry::Timeline& timeline) override {
    return fmt::format("event: error\ndata: {}\n\n", error_response(error, &timeline, anthropic_error).body);
  }

 private:
  std::string begin_events() override {
    const Receipt so_far = timeline_->receipt();
    const Usage usage{.prompt_tokens = so_far.input_tokens, .cached_tokens = so_far.cached_tokens};
    return typed_event("message_start",
                       R"(,"message":)" + message({}, R"("stop_reason":null,"stop_sequence":null)", usage, {}));
  }

  std::string open_events(const Block& block) override {
    return typed_event("content_block_start",
                       fmt::format(R"(,"index":{},"content_block":{})", block.index, block_json(block, false)));
  }

  std::string extend_events(const Block& block, std::string_view piece) override {
    const std::string_view opening = block.kind == Block::Kind::Text   ? R"("text_delta","text")"
                                     : block.kind == Block::Kind::Call ? R"("input_json_delta","partial_json")"
                                                                       : R"("thinking_delta","thinking")";
    return typed_event("content_block_delta", fmt::format(R"(,"index":{},"delta":{{"type":{}:{}}})", block.index,
                                                          opening, json_string(piece)));
  }

  std::string close_events(const Block& block) override {
    return typed_event("content_block_stop", fmt::format(R"(,"index":{})", block.index));
  }

  std::string conclude(const Usage& usage, const Receipt& receipt) override {
    const std::string stop = fmt::format(R"("stop_reason":"{}","stop_sequence":{})", stop_reason(usage),
                                         string_or_null(stop_string().value_or("")));
    const std::string ours = truncation_field(usage) + stats_field(receipt);
    if (streams()) {
      return typed_event("message_delta",
                         fmt::format(R"(,"delta":{{{}}},"usage":{}{})", stop, usage_json(usage), ours)) +
             typed_event("message_stop", {});
    }
    std::string content;
    for (const Block& block : blocks()) append_item(content, block_json(block, true));
    return message(content, stop, usage, ours);
  }

  std::string_view stop_reason(const Usage& usage) const {
    if (finish_reason() == FinishReason::ToolCalls) return "tool_use";
    if (finish_reason() != FinishReason::Length) return stop_string() ? "stop_sequence" : "end_turn";
    return usage.completion_tokens == max_tokens_ ? "max_tokens" : "model_context_window_exceeded";
  }

  std::string message(std::string_view content, std::string_view stop, const Usage& usage,
                      std::string_view more_fields) const {
    return fmt::format(R"({{"id":"{}","type":"message","role":"assistant","model":{},"content":[{}],{},"usage":{}{}}})",
                       timeline_->id(), json_string(model_), content, stop, usage_json(usage), more_fields);
  }

  std::shared_ptr<telemetry::Timeline> timeline_;
  std::string model_;
  std::optional<int> max_tokens_;
};

}  // namespace

std::string anthropic_error(const http::Refusal& refusal, std::string_view /*field*/) {
  const bool overflows = refusal.code == "context_length_exceeded";
  return fmt::format(R"("type":"error","error":{{"type":"{}","message":{},"code":{}}})", error_type(refusal.status),
                     json_string(overflows ? overflow_message(refusal.message) : refusal.message),
                     string_or_null(refusal.code));
}

std::unique_ptr<AnswerWriter> make_message_writer(const Request& request, bool stream) {
  return std::make_unique<MessageWriter>(request, stream);
}

}  // namespace tickwise::server::anthropic
