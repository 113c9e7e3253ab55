#include "server/openai/completion_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/utf8.h"
#include "server/responses.h"

namespace tickwise::server::openai {
namespace {

// These are keys of a map, so parts of characters must not all turn into U+FFFD.
std::string completion_token(std::string_view bytes) {
  if (is_valid_utf8(bytes)) return json_string(bytes);
  std::string escaped = "bytes:";
  for (const char byte : bytes) escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return json_string(escaped);
}

std::ptrdiff_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// What an echo's first tokens spell before its text begins, such as BOS.
std::ptrdiff_t characters_before_text(const Delta& delta) {
  Utf8Assembler assembler;
  std::ptrdiff_t count = -count_characters(delta.text);
  for (const TokenLogprobs& token : delta.logprobs) count += count_characters(assembler.push(token.chosen.bytes));
  return std::max<std::ptrdiff_t>(count, 0);
}

class CompletionEncoder final : public ChoiceEncoder {
 public:
  explicit CompletionEncoder(const AnswerShape& shape)
      : logprobs_(shape.logprobs), stream_(shape.stream), at_prompt_start_(shape.echo) {}

  bool add(const Delta& delta) override {
    if (at_prompt_start_) characters_ = -characters_before_text(delta);
    text_ += delta.text;
    for (const TokenLogprobs& token : delta.logprobs) add_token(token);
    return held_bytes() > 0;
  }

  std::string take() override {
    const bool has_logprobs = logprobs_ && (!stream_ || held_bytes() > 0);
    return fmt::format(R"("text":{},"logprobs":{})", json_string(std::exchange(text_, {})),
                       has_logprobs ? take_logprobs() : "null");
  }

  std::size_t held_bytes() const override {
    return text_.size() + tokens_.size() + values_.size() + tops_.size() + offsets_.size();
  }

 private:
  std::string take_logprobs() {
    return fmt::format(R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
                       std::exchange(tokens_, {}), std::exchange(values_, {}), std::exchange(tops_, {}),
                       std::exchange(offsets_, {}));
  }

  void add_token(const TokenLogprobs& token) {
    append_item(tokens_, completion_token(token.chosen.bytes));
    append_item(offsets_, std::to_string(std::max<std::ptrdiff_t>(characters_, 0)));
    characters_ += count_characters(assembler_.push(token.chosen.bytes));
    if (std::exchange(at_prompt_start_, false)) {  // Nothing predicts this token.
      append_item(values_, "null");
      append_item(tops_, "null");
      return;
    }
    append_item(values_, fmt::format("{}", finite(token.chosen.logprob)));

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

  bool logprobs_;
  bool stream_;
  bool at_prompt_start_;
  std::string text_;
  std::string tokens_;
  std::string values_;
  std::string tops_;
  std::string offsets_;
  Utf8Assembler assembler_;
  std::ptrdiff_t characters_ = 0;
};

}  // namespace

std::unique_ptr<AnswerWriter> make_completion_writer(const AnswerShape& shape, std::string_view id,
                                                     std::string_view model) {
  std::vector<std::unique_ptr<ChoiceEncoder>> encoders(shape.choices);
  for (auto& encoder : encoders) encoder = std::make_unique<CompletionEncoder>(shape);
  return make_choices_writer(shape, "text_completion", id, model, std::move(encoders));
}

}  // namespace tickwise::server::openai
