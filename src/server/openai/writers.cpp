#include "server/openai/writers.h"

#include <fmt/core.h>

#include <cmath>
#include <ctime>
#include <utility>

#include "server/responses.h"

namespace tickwise::server::openai {
namespace {

std::string logprob_fields(const Logprob& logprob) {
  std::string bytes;
  for (const char byte : logprob.bytes) append_item(bytes, std::to_string(static_cast<unsigned char>(byte)));
  return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", json_string(logprob.bytes), finite(logprob.logprob),
                     bytes);
}

// A choice that was cancelled or failed gets no finish reason: the request's error follows instead.
std::string_view finish_reason_name(std::optional<FinishReason> reason) {
  if (reason == FinishReason::ToolCalls) return "tool_calls";
  return reason == FinishReason::Stop ? "stop" : reason == FinishReason::Length ? "length" : "";
}

std::string usage_field(const Usage& usage) {
  return fmt::format(R"(,"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}},)"
                     R"("completion_tokens_details":{{"reasoning_tokens":{}}}}})",
                     usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens + usage.completion_tokens,
                     usage.cached_tokens, usage.reasoning_tokens);
}

std::string data_event(std::string_view data) {
  return fmt::format("data: {}\n\n", data);
}

class ChoicesWriter : public AnswerWriter {
 public:
  ChoicesWriter(AnswerShape shape, std::string identity, std::vector<std::unique_ptr<ChoiceEncoder>> encoders)
      : shape_(std::move(shape)), identity_(std::move(identity)) {
    for (auto& encoder : encoders) choices_.push_back({.encoder = std::move(encoder)});
  }

  bool streams() const override { return shape_.stream; }
  std::string stream_error(const Error& error, telemetry::Timeline& timeline) override {
    return data_event(error_response(error, &timeline).body);
  }

 protected:
  struct Choice {
    std::unique_ptr<ChoiceEncoder> encoder;
    std::string_view finish_reason;
  };

  std::string envelope(std::string_view choices, std::string_view more_fields) const {
    return fmt::format(R"({{{},"choices":[{}]{}}})", identity_, choices, more_fields);
  }

  // The members that say how the request went.
  std::string closing_fields(const Usage& usage, const Receipt& receipt) const {
    std::string list;
    for (const auto& timeline : shape_.prompt_timelines) append_item(list, to_json(timeline->receipt()));
    return truncation_field(usage) + stats_field(receipt) + (list.empty() ? "" : R"(,"prompt_stats":[)" + list + "]");
  }

  std::string take_choice(int index) {
    Choice& choice = choices_[index];
    return fmt::format(R"({{"index":{},{},"finish_reason":{}}})", index, choice.encoder->take(),
                       string_or_null(choice.finish_reason));
  }

  AnswerShape shape_;
  std::vector<Choice> choices_;

 private:
  std::string identity_;
};

class WholeWriter final : public ChoicesWriter {
 public:
  using ChoicesWriter::ChoicesWriter;

  std::string add(const Delta& delta) override {
    Choice& choice = choices_.at(delta.choice);
    held_bytes_ -= choice.encoder->held_bytes();
    choice.encoder->add(delta);
    held_bytes_ += choice.encoder->held_bytes();
    choice.finish_reason = finish_reason_name(delta.finish_reason);
    return {};
  }

  std::size_t held_bytes() const override { return held_bytes_; }

  std::string finish(const Usage& usage, const Receipt& receipt) override {
    std::string list;
    for (int index = 0; index < shape_.choices; ++index) append_item(list, take_choice(index));
    return envelope(list, usage_field(usage) + closing_fields(usage, receipt));
  }

 private:
  std::size_t held_bytes_ = 0;
};

class StreamWriter final : public ChoicesWriter {
 public:
  using ChoicesWriter::ChoicesWriter;

  std::string add(const Delta& delta) override {
    Choice& choice = choices_.at(delta.choice);
    std::string events = choice.encoder->add(delta) ? chunk(delta.choice, "") : "";
    choice.finish_reason = finish_reason_name(delta.finish_reason);
    if (choice.finish_reason.empty()) return events;
    // The last choice's closing chunk waits for the final event, which says how the whole request went.
    last_finished_ = delta.choice;
    if (++finished_ < shape_.choices) events += chunk(delta.choice, "");
    return events;
  }

  std::string finish(const Usage& usage, const Receipt& receipt) override {
    std::string events = chunk(last_finished_, closing_fields(usage, receipt));
    if (shape_.include_usage) events += data_event(envelope("", usage_field(usage)));
    return events + data_event("[DONE]");
  }

 private:
  std::string chunk(int index, std::string more_fields) {
    if (shape_.include_usage) more_fields += R"(,"usage":null)";
    return data_event(envelope(take_choice(index), more_fields));
  }

  int finished_ = 0;
  int last_finished_ = 0;
};

}  // namespace

std::unique_ptr<AnswerWriter> make_choices_writer(const AnswerShape& shape, std::string_view object,
                                                  std::string_view id, std::string_view model,
                                                  std::vector<std::unique_ptr<ChoiceEncoder>> encoders) {
  std::string identity = fmt::format(R"("id":"{}","object":"{}","created":{},"model":{})", id, object,
                                     std::time(nullptr), json_string(model));
  if (shape.stream) return std::make_unique<StreamWriter>(shape, std::move(identity), std::move(encoders));
  return std::make_unique<WholeWriter>(shape, std::move(identity), std::move(encoders));
}

float finite(float logprob) {
  return std::isfinite(logprob) ? logprob : -9999.0F;
}

std::string token_logprobs_json(const TokenLogprobs& token) {
  std::string top;
  for (const Logprob& other : token.top) append_item(top, "{" + logprob_fields(other) + "}");
  return fmt::format(R"({{{},"top_logprobs":[{}]}})", logprob_fields(token.chosen), top);
}

}  // namespace tickwise::server::openai
