#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

// All that we use of XGrammar. Its headers stay in matcher.cpp.
namespace tickwise::grammar {

// Token t is bit t % 32 of word t / 32.
using TokenBits = std::vector<std::uint32_t>;

// A model's tokens, as grammars see them: by their bytes. End tokens have none, and of the control tokens only those
// that mark thinking or calls do.
class Vocabulary {
 public:
  explicit Vocabulary(std::shared_ptr<const Tokenizer> tokenizer);
  ~Vocabulary();

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  std::string_view bytes(Token token) const;
  // The control tokens that have bytes.
  std::span<const Token> markers() const { return markers_; }
  std::vector<Token> starting_with(std::string_view text) const;
  std::vector<Token> containing(std::span<const std::string> texts) const;

 private:
  friend class CompiledRules;
  struct Index;

  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<Token> markers_;
  std::unique_ptr<Index> index_;
};

// Immutable, so any number of threads may use one.
class CompiledRules {
 public:
  // It takes as long as the thread's Effort lets it.
  CompiledRules(const Vocabulary& vocabulary, const std::string& ebnf);
  ~CompiledRules();

  std::size_t bytes() const;

 private:
  friend class Matcher;
  struct Tables;

  std::unique_ptr<Tables> tables_;
};

// Follows a text through the rules. Each call throws Failure past the thread's Effort, and then only
// rebuild_at() makes the matcher usable again.
class Matcher {
 public:
  // The rules outlive it.
  explicit Matcher(const CompiledRules& rules);
  ~Matcher();

  // Takes all of the bytes as one piece, or none. They are not empty.
  bool accept(std::string_view bytes);
  int pieces() const { return static_cast<int>(pieces_.size()); }
  void go_back_to(int pieces);
  // The same, by reading those pieces again.
  void rebuild_at(int pieces);

  // The tokens whose bytes may come next.
  TokenBits next_tokens();
  bool is_complete() const;
  // The start of the text that must come next. May be empty.
  std::string forced_text();
  // Whether a string has passed a greatest length that the rules could not hold it to.
  bool has_overlong_text() const;

 private:
  struct Parser;

  const CompiledRules& rules_;
  std::unique_ptr<Parser> parser_;
  int vocabulary_;
  std::vector<std::string> pieces_;
};

}  // namespace tickwise::grammar
