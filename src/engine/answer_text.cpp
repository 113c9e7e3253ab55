#include "engine/answer_text.h"

namespace tickwise {

// A raw completion continues its prompt, so there the first space belongs to the text.
AnswerText::AnswerText(const PreparedRequest& request)
    : request_(&request),
      stops_(request.stop),
      drop_space_(request.is_chat && request.text->tokenizer().strips_leading_space()) {}

std::string AnswerText::push(Token token) {
  const bool may_stop = ++tokens_ > request_->min_tokens;
  const Tokenizer& tokenizer = request_->text->tokenizer();
  if (tokenizer.is_control(token) || request_->ends_answer(token)) return {};
  std::string_view bytes = tokenizer.bytes(token);
  if (drop_space_ && bytes.starts_with(' ')) bytes.remove_prefix(1);
  drop_space_ = false;
  return may_stop ? characters_.push(stops_.push(bytes)) : characters_.push(bytes);
}

std::string AnswerText::finish() {
  const std::string text = characters_.push(stops_.finish());
  return text + characters_.finish();
}

}  // namespace tickwise
