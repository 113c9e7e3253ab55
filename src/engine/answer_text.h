#pragma once

#include <string>

#include "base/utf8.h"
#include "engine/prepared_request.h"
#include "text/stop_strings.h"

namespace tickwise {

// Turns one choice's tokens into its text: valid UTF-8, without control tokens, cut before the first stop string.
class AnswerText {
 public:
  explicit AnswerText(const PreparedRequest& request);

  // Returns the text that this token makes certain.
  std::string push(Token token);
  bool stopped() const { return stops_.stopped(); }
  // What was held back.
  std::string finish();

 private:
  const PreparedRequest* request_;
  StopMatcher stops_;
  Utf8Assembler characters_;
  int tokens_ = 0;
  bool drop_space_;
};

}  // namespace tickwise
