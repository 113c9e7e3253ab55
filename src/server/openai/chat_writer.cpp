#include "server/openai/chat_writer.h"

#include <fmt/core.h>

#include <utility>

#include "server/responses.h"

namespace tickwise::server::openai {
namespace {

// Clients are split over the name, so it goes out under both.
std::string reasoning_fields(std::string_view reasoning) {
  return fmt::format(R"("reasoning":{0},"reasoning_content":{0})", json_string(reasoning));
}

// Clients join the strings of a call's pieces, so the id and the name come only once.
std::string call_fields(const ToolCallDelta& call) {
  const std::string arguments = json_string(call.arguments);
  if (call.id.empty()) return fmt::format(R"("function":{{"arguments":{}}})", arguments);
  return fmt::format(R"("id":{},"type":"function","function":{{"name":{},"arguments":{}}})", json_string(call.id),
                     json_string(call.name), arguments);
}

class ChatEncoder final : public ChoiceEncoder {
 public:
  explicit ChatEncoder(const AnswerShape& shape) : shape_(shape) {}

  bool add(const Delta& delta) override {
    reasoning_ += delta.reasoning;
    text_ += delta.text;
    for (const ToolCallDelta& piece : delta.tool_calls) {
      call_bytes_ += piece.id.size() + piece.name.size() + piece.arguments.size();
      if (!calls_.empty() && calls_.back().index == piece.index) {
        calls_.back().arguments += piece.arguments;
      } else {
        calls_.push_back(piece);
      }
    }
    for (const TokenLogprobs& token : delta.logprobs) append_item(logprobs_, token_logprobs_json(token));
    return held_bytes() > 0;
  }

  std::string take() override {
    const bool has_logprobs = shape_.logprobs && (!shape_.stream || held_bytes() > 0);
    std::string fields = shape_.stream ? delta_field() : message_field();
    fields += has_logprobs ? fmt::format(R"(,"logprobs":{{"content":[{}],"refusal":null}})", logprobs_)
                           : R"(,"logprobs":null)";
    reasoning_.clear();
    text_.clear();
    calls_.clear();
    logprobs_.clear();
    call_bytes_ = 0;
    return fields;
  }

  std::size_t held_bytes() const override {
    return 2 * reasoning_.size() + text_.size() + call_bytes_ + logprobs_.size();
  }

 private:
  std::string message_field() const {
    const bool only_calls = text_.empty() && !calls_.empty();
    std::string fields =
        fmt::format(R"("role":"assistant","content":{},"refusal":null)", only_calls ? "null" : json_string(text_));
    append_reasoning_and_calls(fields);
    return R"("message":{)" + fields + "}";
  }

  std::string delta_field() {
    const bool first = !std::exchange(role_sent_, true);
    std::string fields = first ? R"("role":"assistant")" : "";
    // A chunk without content keeps the joined content null, as in the whole message of an answer that only calls.
    const bool is_content = reasoning_.empty() && calls_.empty() && (first || !logprobs_.empty());
    if (!text_.empty() || is_content) append_item(fields, R"("content":)" + json_string(text_));
    append_reasoning_and_calls(fields);
    return R"("delta":{)" + fields + "}";
  }

  void append_reasoning_and_calls(std::string& fields) const {
    if (!reasoning_.empty()) append_item(fields, reasoning_fields(reasoning_));
    std::string list;
    for (const ToolCallDelta& call : calls_) {
      const std::string index = shape_.stream ? fmt::format(R"("index":{},)", call.index) : "";
      append_item(list, fmt::format("{{{}{}}}", index, call_fields(call)));
    }
    if (!list.empty()) append_item(fields, fmt::format(R"("tool_calls":[{}])", list));
  }

  AnswerShape shape_;
  std::string reasoning_;
  std::string text_;
  std::vector<ToolCallDelta> calls_;  // The pieces of each call, joined.
  std::size_t call_bytes_ = 0;
  std::string logprobs_;
  bool role_sent_ = false;
};

}  // namespace

std::unique_ptr<AnswerWriter> make_chat_writer(const AnswerShape& shape, std::string_view id, std::string_view model) {
  std::vector<std::unique_ptr<ChoiceEncoder>> encoders(shape.choices);
  for (auto& encoder : encoders) encoder = std::make_unique<ChatEncoder>(shape);
  return make_choices_writer(shape, shape.stream ? "chat.completion.chunk" : "chat.completion", id, model,
                             std::move(encoders));
}

}  // namespace tickwise::server::openai
