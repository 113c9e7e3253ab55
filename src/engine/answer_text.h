#pragma once

#include <optional>
#include <string>

#include "base/utf8.h"
#include "engine/prepared_request.h"
#include "text/answer/answer_parser.h"
#include "text/stop_strings.h"

namespace tickwise {

// Turns one choice's tokens into its reasoning, text and tool calls, all valid UTF-8. The text has no control tokens,
// and the answer ends before the text's first stop string.
class AnswerText {
 public:
  explicit AnswerText(const PreparedRequest& request);

  // Returns what this token makes certain.
  AnswerPiece push(Token token);
  // Adds what was held back.
  void finish(AnswerPiece& piece);

  bool stopped() const { return stops_.stopped(); }
  std::optional<std::string> stop_string() const { return stops_.stop_string(); }
  bool ends_with_whole_call() const { return !stopped() && parser_.ends_with_whole_call(); }
  bool thinking() const { return parser_.thinking(); }
  // Whether the model is still thinking although its budget is spent.
  bool must_close_thinking() const;
  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  void count_reasoning(bool was_thinking);
  void cut_at_stop(AnswerPiece& piece, bool text_has_ended);

  const PreparedRequest* request_;
  AnswerParser parser_;
  StopMatcher stops_;
  Utf8Assembler characters_;
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int undecided_tokens_ = 0;  // They are reasoning if they open it.
  bool drop_space_;
};

}  // namespace tickwise
