#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

struct pcre2_real_code_8;

namespace tickwise {

// A pattern in the syntax of tokenizer.json (Oniguruma's), run by PCRE2.
class Regex {
 public:
  explicit Regex(std::string_view pattern);
  static Regex literal(std::string_view text);

  // Working memory for one thread.
  class Matcher {
   public:
    explicit Matcher(const Regex& regex);
    ~Matcher();
    Matcher(const Matcher&) = delete;
    Matcher& operator=(const Matcher&) = delete;

    // The matches in `text`, which is valid UTF-8, from left to right. Valid until the next call.
    const std::vector<MarkedText::Range>& find_all(std::string_view text);

   private:
    struct State;
    std::unique_ptr<State> state_;
    std::vector<MarkedText::Range> matches_;
  };

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace tickwise
