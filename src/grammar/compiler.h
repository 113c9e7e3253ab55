#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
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
  // Callers wait for other grammars until they, or the compile that is running, have taken this long.
  std::chrono::milliseconds patience = std::chrono::seconds(2);
  // So many may then wait on, for up to `time`. With the one that compiles, they leave the server a worker.
  int long_waiters = 2;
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

  // Every refusal names a field. A grammar that is in the cache never waits for one that is being compiled, and
  // callers with the same one share its compile. Others wait within the limits, and then get ResourceExhausted.
  Compiled compile(const Source& source);
  // How often it has begun to compile.
  int attempts();

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Refusal {
    std::string source_field;  // Which the message depends on, and the key does not.
    std::string field;
    std::string message;
    Time expires;
  };

  struct Cached {
    std::string key;
    std::shared_ptr<const Grammar> grammar;  // Null for a refusal.
    Refusal refusal;
  };

  // These three need the lock. The first throws a refusal that was kept, and the second returns null when it is
  // the caller's turn.
  std::shared_ptr<const Grammar> find(const std::string& key, const std::string& field);
  std::shared_ptr<const Grammar> await(std::unique_lock<std::mutex>& lock, const std::string& key,
                                       const std::string& field);
  void keep(Cached entry);
  std::shared_ptr<const Grammar> make(const Source& source);

  const std::shared_ptr<const Tokenizer> tokenizer_;
  const CompilerLimits limits_;

  std::mutex mutex_;
  std::condition_variable finished_;
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::optional<std::string> running_;  // The key that is being compiled.
  Time running_since_;
  int long_waiters_ = 0;
  int attempts_ = 0;
  std::list<Cached> cache_;  // The most recently used first.
  std::size_t cached_bytes_ = 0;
};

}  // namespace tickwise::grammar
