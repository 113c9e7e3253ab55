#include "server/openai/writers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <utility>

#include "base/utf8.h"
#include "server/responses.h"

// The JSON is written as text, token by token: a tree would have to be serialised in one long turn of the I/O thread.
namespace tickwise::server::openai {
namespace {

void append_item(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

// JSON has no infinity. OpenAI's value for "very unlikely" stands in.
float finite(float logprob) {
  return std::isfinite(logprob) ? logprob : -9999.0F;
}

std::string chat_logprob_fields(const Logprob& logprob) {
  std::string bytes;
  for (const char byte : logprob.bytes) append_item(bytes, std::to_string(static_cast<unsigned char>(byte)));
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", json_string(logprob.bytes), finite(logprob.logprob),
                     bytes);
}

// These are keys of a map, so parts of characters must not all turn into U+FFFD.
std::string completion_token(std::string_view bytes) {
  if (is_valid_utf8(bytes)) return json_string(bytes);
  std::string escaped = "bytes:";
  for (const char byte : bytes) escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return json_string(escaped);
}

// One choice's logprobs, in its endpoint's shape.
class LogprobLists {
 public:
  explicit LogprobLists(Endpoint endpoint) : endpoint_(endpoint) {}

  void add(const TokenLogprobs& token) { endpoint_ == Endpoint::Chat ? add_to_chat(token) : add_to_completion(token); }

  // The JSON of what was added since the last call.
  std::string take() {
    if (endpoint_ == Endpoint::Chat) {
      return fmt::format(R"({{"content":[{}],"refusal":null}})", std::exchange(tokens_, {}));
    }
    return fmt::format(R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
                       std::exchange(tokens_, {}), std::exchange(values_, {}), std::exchange(tops_, {}),
                       std::exchange(offsets_, {}));
  }

  std::size_t bytes() const { return tokens_.size() + values_.size() + tops_.size() + offsets_.size(); }

 private:
  void add_to_chat(const TokenLogprobs& token) {
    std::string top;
    for (const Logprob& other : token.top) append_item(top, "{" + chat_logprob_fields(other) + "}");
    append_item(tokens_, fmt::format(R"({{{},"top_logprobs":[{}]}})", chat_logprob_fields(token.chosen), top));
  }

  void add_to_completion(const TokenLogprobs& token) {
    append_item(tokens_, completion_token(token.chosen.bytes));
    append_item(values_, fmt::format("{}", finite(token.chosen.logprob)));
    append_item(offsets_, std::to_string(characters_));
    characters_ +=
        std::ranges::count_if(assembler_.push(token.chosen.bytes), [](char byte) { return (byte & 0xC0) != 0x80; });

    // The chosen token is always there. Where two tokens read the same, the likelier one keeps the key.
    std::string top;
    std::vector<std::string_view> seen;
    const auto add_entry = [&](const Logprob& entry) {
      if (std::ranges::find(seen, entry.bytes) != seen.end()) return;
      seen.emplace_back(entry.bytes);
      append_item(top, fmt::format("{}:{}", completion_token(entry.bytes), finite(entry.logprob)));
    };
    for (const Logprob& other : token.top) add_entry(other);
    add_entry(token.chosen);
    append_item(tops_, "{" + top + "}");
  }

  Endpoint endpoint_;
  std::string tokens_;
  std::string values_;
  std::string tops_;
  std::string offsets_;
  Utf8Assembler assembler_;
  std::size_t characters_ = 0;
};

// A choice that was cancelled or failed gets no finish reason: the request's error follows instead.
std::string_view finish_reason_json(std::optional<FinishReason> reason) {
  return reason == FinishReason::Stop ? R"("stop")" : reason == FinishReason::Length ? R"("length")" : "null";
}

std::string usage_field(const Usage& usage) {
  return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}})",
                     usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens + usage.completion_tokens,
                     usage.cached_tokens);
}

std::string event(std::string_view data) {
  return fmt::format("data: {}\n\n", data);
}

class Writer : public AnswerWriter {
 public:
  Writer(const AnswerShape& shape, std::string_view id, std::string_view model)
      : shape_(shape), choices_(shape.choices, Choice{.logprobs = LogprobLists(shape.endpoint)}) {
    const std::string_view object = !is_chat()     ? "text_completion"
                                    : shape.stream ? "chat.completion.chunk"
                                                   : "chat.completion";
    identity_ = fmt::format(R"("id":"{}","object":"{}","created":{},"model":{})", id, object, std::time(nullptr),
                            json_string(model));
  }

  bool streams() const override { return shape_.stream; }
  std::string stream_error(const Error& error, telemetry::Timeline& timeline) const override {
    return event(error_response(error, &timeline).body);
  }

 protected:
  struct Choice {
    LogprobLists logprobs;
    std::string text;  // Only when it is not streamed.
    std::optional<FinishReason> finish_reason;
    bool role_sent = false;
  };

  bool is_chat() const { return shape_.endpoint == Endpoint::Chat; }

  std::string envelope(std::string_view choices, std::string_view more_fields) const {
    return fmt::format(R"({{{},"choices":[{}]{}}})", identity_, choices, more_fields);
  }

  static std::string choice_json(int index, std::string_view content_field, std::string_view logprobs,
                                 std::optional<FinishReason> reason) {
    return fmt::format(R"({{"index":{},{},"logprobs":{},"finish_reason":{}}})", index, content_field, logprobs,
                       finish_reason_json(reason));
  }

  AnswerShape shape_;
  std::vector<Choice> choices_;

 private:
  std::string identity_;
};

class WholeWriter final : public Writer {
 public:
  using Writer::Writer;

  std::string add(const Delta& delta) override {
    Choice& choice = choices_.at(delta.choice);
    choice.text += delta.text;
    for (const TokenLogprobs& token : delta.logprobs) choice.logprobs.add(token);
    choice.finish_reason = delta.finish_reason;
    return {};
  }

  std::size_t held_bytes() const override {
    std::size_t bytes = 0;
    for (const Choice& choice : choices_) bytes += choice.text.size() + choice.logprobs.bytes();
    return bytes;
  }

  std::string finish(const Usage& usage, const Receipt& receipt) override {
    std::string list;
    for (int index = 0; index < shape_.choices; ++index) {
      Choice& choice = choices_[index];
      const std::string text = json_string(choice.text);
      const std::string content =
          is_chat() ? fmt::format(R"("message":{{"role":"assistant","content":{},"refusal":null}})", text)
                    : R"("text":)" + text;
      append_item(list,
                  choice_json(index, content, shape_.logprobs ? choice.logprobs.take() : "null", choice.finish_reason));
    }
    return envelope(list, usage_field(usage) + truncation_field(usage) + stats_field(receipt));
  }
};

class StreamWriter final : public Writer {
 public:
  using Writer::Writer;

  std::string add(const Delta& delta) override {
    Choice& choice = choices_.at(delta.choice);
    std::string events;
    if (!delta.text.empty() || !delta.logprobs.empty()) {
      for (const TokenLogprobs& token : delta.logprobs) choice.logprobs.add(token);
      events = chunk(delta.choice, delta.text, shape_.logprobs ? choice.logprobs.take() : "null", "");
    }
    if (delta.finish_reason != FinishReason::Stop && delta.finish_reason != FinishReason::Length) return events;
    choice.finish_reason = delta.finish_reason;
    // The last choice's closing chunk waits for the final event, which says how the whole request went.
    last_finished_ = delta.choice;
    if (++finished_ < shape_.choices) events += chunk(delta.choice, "", "null", "");
    return events;
  }

  std::string finish(const Usage& usage, const Receipt& receipt) override {
    std::string events = chunk(last_finished_, "", "null", truncation_field(usage) + stats_field(receipt));
    if (shape_.include_usage) events += event(envelope("", usage_field(usage)));
    return events + event("[DONE]");
  }

 private:
  std::string chunk(int index, std::string_view text, std::string_view logprobs, std::string more_fields) {
    Choice& choice = choices_[index];
    std::string content = R"("text":)" + json_string(text);
    if (is_chat()) {
      const bool first = !std::exchange(choice.role_sent, true);
      std::string fields = first ? R"("role":"assistant")" : "";
      if (first || !choice.finish_reason) append_item(fields, R"("content":)" + json_string(text));
      content = R"("delta":{)" + fields + "}";
    }
    if (shape_.include_usage) more_fields += R"(,"usage":null)";
    return event(envelope(choice_json(index, content, logprobs, choice.finish_reason), more_fields));
  }

  int finished_ = 0;
  int last_finished_ = 0;
};

}  // namespace

std::unique_ptr<AnswerWriter> make_writer(const AnswerShape& shape, std::string_view id, std::string_view model) {
  if (shape.stream) return std::make_unique<StreamWriter>(shape, id, model);
  return std::make_unique<WholeWriter>(shape, id, model);
}

}  // namespace tickwise::server::openai
