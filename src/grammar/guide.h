#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/compiler.h"

namespace tickwise::grammar {

// What following one answer may cost. Work is counted in an Effort's steps and not timed, so that a request fails
// always or never.
struct Budget {
  std::int64_t reserve;    // The steps that it starts with, and the most that it can save up.
  std::int64_t per_token;  // What each token adds to them.
  std::size_t history;     // As in EffortLimits.

  // For each of a request's choices.
  static Budget share(const Grammar& grammar, int choices);
};

// Follows one answer through its thinking, its text and its calls, and says which tokens may come next. It finds the
// markers as AnswerParser does: by their spelling, whichever tokens spell them. One thread at a time may use it.
// Its methods may throw Failure, and then it is of no further use. Only the tokens that it accepts can make it fail or
// use its budget: where looking ahead fails, it recovers and looks ahead no more.
class Guide {
 public:
  struct Mask {
    TokenBits allowed;       // Empty allows all.
    bool must_end = false;   // Only end tokens are allowed.
    std::int64_t steps = 0;  // That it took to build.

    bool allows(Token token) const { return allowed.empty() || (allowed[token / 32] >> (token % 32) & 1) != 0; }
  };

  // All but the budget outlive it.
  Guide(const Grammar& grammar, const AnswerFormat& format, std::span<const Token> end_tokens, const Budget& budget);

  // For the next token.
  const Mask& mask();
  // Builds that mask now, and those that follow each of the guesses, as far as they are allowed.
  void prepare(std::span<const Token> guesses);
  void accept(Token token);
  bool ended() const { return place_.stage == Stage::Ended; }
  // The start of the text that must come next. May be empty.
  std::string forced_text();

 private:
  // Start is free and may open the thinking. Opening is held to the rules, and a marker may yet change that.
  enum class Stage { Start, Thinking, Text, Opening, Held, Ended };

  struct Place {
    Stage stage = Stage::Text;
    std::string tail;  // The last bytes, in which a marker may have begun.
    std::shared_ptr<Matcher> matcher;
    Entry entry = Entry::Start;
  };

  class Bookmark;

  // Runs `work` within the steps, and returns how many it took.
  template <class Work>
  std::int64_t within(std::int64_t steps, const Work& work) const;
  std::int64_t steps_at_hand() const;
  bool may_look_ahead() const;
  void recover(const Bookmark& bookmark);

  bool is_end(Token token) const;
  // These return false for what is not allowed, and then leave the place undefined.
  bool take(Token token);
  bool read(std::string_view bytes);
  bool read_start(std::string_view bytes);
  bool read_thinking(std::string_view bytes);
  bool read_text(std::string_view bytes);
  bool read_opening(std::string_view bytes);
  bool enter(Entry entry, std::string_view bytes);
  bool enter_free(Stage stage, std::string_view bytes);

  std::span<const std::string> watched_markers() const;
  Mask build_mask();
  Mask build_held_mask();
  Mask build_free_mask();

  const Grammar& grammar_;
  const AnswerFormat& format_;
  std::span<const Token> end_tokens_;
  std::string thinking_close_;
  Budget budget_;
  std::int64_t steps_left_;
  std::int64_t reading_steps_ = 0;  // What reading the accepted tokens again would take.
  bool look_ahead_failed_ = false;
  Place place_;
  std::deque<Mask> masks_;     // For the next token, and after each guess.
  std::deque<Token> guesses_;  // One fewer.
};

// Tokens whose bytes are the text's, or as much of its start as the tokenizer will spell without additions of its own.
std::vector<Token> tokens_spelling(const Tokenizer& tokenizer, std::string_view text);

}  // namespace tickwise::grammar
