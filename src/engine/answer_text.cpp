#include "engine/answer_text.h"

#include <utility>

namespace tickwise {
namespace {

// Where the answer continues a text, or a constraint has matched it, the first space belongs to it.
bool drops_first_space(const PreparedRequest& request) {
  const AnswerFormat& format = request.format;
  return request.is_chat && !format.continues_text && !format.continues_thinking && !format.constrained &&
         request.text->tokenizer().strips_leading_space();
}

}  // namespace

AnswerText::AnswerText(const PreparedRequest& request)
    : request_(&request), parser_(request.format), stops_(request.stop), drop_space_(drops_first_space(request)) {}

AnswerPiece AnswerText::push(Token token) {
  ++tokens_;
  AnswerPiece piece;
  const bool was_thinking = thinking();
  const Tokenizer& tokenizer = request_->text->tokenizer();
  std::string_view bytes = tokenizer.bytes(token);
  if (!stopped() && !request_->ends_answer(token) && (!tokenizer.is_control(token) || parser_.reads_marker(bytes))) {
    if (std::exchange(drop_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);
    parser_.push(bytes, piece);
    cut_at_stop(piece, !piece.calls.empty());
  }
  count_reasoning(was_thinking);
  return piece;
}

void AnswerText::finish(AnswerPiece& piece) {
  const std::string earlier = std::exchange(piece.text, {});
  if (!stopped()) parser_.finish(piece);
  cut_at_stop(piece, true);
  piece.text.insert(0, earlier);
}

bool AnswerText::must_close_thinking() const {
  const std::optional<int> budget = request_->format.thinking_budget;
  return thinking() && budget && reasoning_tokens_ >= *budget;
}

void AnswerText::count_reasoning(bool was_thinking) {
  ++undecided_tokens_;
  if (was_thinking || thinking()) reasoning_tokens_ += undecided_tokens_;
  if (was_thinking || !parser_.undecided()) undecided_tokens_ = 0;
}

void AnswerText::cut_at_stop(AnswerPiece& piece, bool text_has_ended) {
  if (tokens_ > request_->min_tokens) piece.text = stops_.push(piece.text);
  if (text_has_ended) piece.text += stops_.finish();
  piece.text = characters_.push(piece.text);
  if (text_has_ended) piece.text += characters_.finish();
  if (stopped()) piece.calls.clear();
}

}  // namespace tickwise
