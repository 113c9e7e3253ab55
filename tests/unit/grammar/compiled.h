#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "grammar/guide.h"
#include "support/errors.h"
#include "support/files.h"

namespace tickwise::test {

inline std::shared_ptr<const Tokenizer> tiny_tokenizer() {
  static const std::shared_ptr<const Tokenizer> kTokenizer =
      load_tokenizer(open_model_files(fixture("models/tiny-llama")));
  return kTokenizer;
}

// A constraint on a raw answer, compiled for the tiny vocabulary, which has every byte.
class Compiled {
 public:
  Compiled(Constraint::Kind kind, std::string text,
           const grammar::CompilerLimits& limits = {.time = std::chrono::minutes(5)})
      : grammar_(
            grammar::Compiler(tiny_tokenizer(), limits).compile({Constraint{kind, std::move(text)}, format_}).grammar) {
  }

  grammar::Guide guide(const grammar::Budget& budget) const {
    return {*grammar_, format_, tiny_tokenizer()->end_tokens(), budget};
  }
  grammar::Guide guide() const { return guide(grammar::Budget::share(*grammar_, 1)); }

  // Whether the masks let a model write this text and end.
  bool allows(std::string_view text) const {
    grammar::Guide answer = guide();
    for (const Token token : grammar::tokens_spelling(*tiny_tokenizer(), text)) {
      if (!answer.mask().allows(token)) return false;
      answer.accept(token);
    }
    return answer.mask().allows(tiny_tokenizer()->end_tokens().front());
  }

 private:
  AnswerFormat format_{.constrained = true};
  std::shared_ptr<const grammar::Grammar> grammar_;
};

inline Compiled schema(std::string text) {
  return {Constraint::Kind::JsonSchema, std::move(text)};
}

inline std::string times(int count, std::string_view text) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

}  // namespace tickwise::test
