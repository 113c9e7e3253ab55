#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "grammar/answer_rules.h"
#include "grammar/matcher.h"

namespace tickwise::grammar {

// What a Guide needs besides its request's AnswerFormat. Immutable.
struct Grammar {
  std::shared_ptr<const Vocabulary> vocabulary;
  std::unique_ptr<const CompiledRules> rules;  // Null where markers are only banned.
  bool holds_answer = false;                   // As in Source.
  std::vector<std::string> text_markers;       // Those that free text must not hold, or that end it.
  std::size_t longest_marker = 0;              // Of these, of the triggers' and of the thinking's.
  std::vector<Token> holding_markers;          // The tokens that have a whole one within them.
  std::vector<Token> unused_markers;           // Control tokens of other syntaxes.
  std::size_t bytes = 0;                       // An estimate of what it holds on the heap.
};

struct CompilerLimits {
  std::chrono::milliseconds time = std::chrono::seconds(10);
  std::size_t grammar_bytes = std::size_t{64} << 20;
  std::size_t cache_bytes = std::size_t{64} << 20;
};

// Compiles the grammars of one model on its callers' threads, one at a time, and keeps those that were last used.
class Compiler {
 public:
  struct Compiled {
    std::shared_ptr<const Grammar> grammar;
    bool is_new = false;
  };

  // The vocabulary is indexed when it is first needed.
  explicit Compiler(std::shared_ptr<const Tokenizer> tokenizer, const CompilerLimits& limits = {});

  // Every refusal names a field. A grammar that is in the cache never waits for one that is being compiled.
  Compiled compile(const Source& source);

 private:
  struct Cached {
    std::string key;
    std::shared_ptr<const Grammar> grammar;
  };

  std::shared_ptr<const Grammar> find(const std::string& key);
  void keep(std::string key, std::shared_ptr<const Grammar> grammar);
  std::shared_ptr<const Grammar> make(const Source& source);

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const CompilerLimits limits_;

  std::mutex compile_mutex_;
  std::shared_ptr<const Vocabulary> vocabulary_;

  std::mutex cache_mutex_;
  std::list<Cached> cache_;  // The most recently used first.
  std::size_t cached_bytes_ = 0;
};

}  // namespace tickwise::grammar
