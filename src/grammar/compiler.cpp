#include "grammar/compiler.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "grammar/effort.h"

namespace tickwise::grammar {
namespace {

constexpr std::int64_t kMaxGrowth = 4'000'000;
constexpr std::size_t kMaxCachedGrammars = 256;
// Not for ever, since a grammar may have been too slow only for a busy machine.
constexpr std::chrono::minutes kRefusalLifetime(1);

// Every text of the syntaxes that the format uses.
std::string markup_of(const AnswerFormat& format) {
  std::string markup = format.before_text;
  if (format.start != AnswerFormat::Start::Answering) {
    markup.append(format.thinking->open).append(format.thinking->close).append(format.thinking->after_close);
  }
  if (format.triggers.empty()) return markup;
  const CallSyntax& calls = *format.calls;
  for (const CallSyntax::Opener& opener : calls.openers) markup.append(opener.marker).append(opener.rest);
  for (const std::string_view text : calls.after_name) markup += text;
  return markup.append(calls.example).append(calls.after_arguments).append(calls.separator).append(calls.closer);
}

void add_markers(Grammar& grammar, const AnswerFormat& format) {
  grammar.text_markers = format.banned;
  std::vector<std::string> all = format.banned;
  for (const AnswerFormat::Trigger& trigger : format.triggers) {
    all.push_back(trigger.marker);
    if (format.calls_follow_text()) grammar.text_markers.push_back(trigger.marker);
  }
  if (format.thinking != nullptr) {
    all.emplace_back(format.thinking->open);
    all.emplace_back(format.thinking->close);
  }
  grammar.longest_marker = format.before_text.size();
  for (const std::string& marker : all) grammar.longest_marker = std::max(grammar.longest_marker, marker.size());
  grammar.holding_markers = grammar.vocabulary->containing(all);
  const std::string markup = markup_of(format);
  for (const Token token : grammar.vocabulary->markers()) {
    if (markup.find(grammar.vocabulary->bytes(token)) == std::string::npos) grammar.unused_markers.push_back(token);
  }
}

}  // namespace

Compiler::Compiler(std::shared_ptr<const Tokenizer> tokenizer, const CompilerLimits& limits)
    : tokenizer_(std::move(tokenizer)), limits_(limits) {}

Compiler::Compiled Compiler::compile(const Source& source) {
  Cached entry{source.key()};
  const std::string field = source.field();
  std::unique_lock lock(mutex_);
  // Under the lock, so that it uses up nobody's patience.
  if (!vocabulary_) vocabulary_ = std::make_shared<const Vocabulary>(tokenizer_);
  if (auto grammar = await(lock, entry.key, field)) return {std::move(grammar)};
  running_ = entry.key;
  running_since_ = Time::clock::now();
  ++attempts_;
  lock.unlock();

  std::exception_ptr failure;
  try {
    entry.grammar = make(source);
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  running_.reset();
  finished_.notify_all();
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Error& error) {
    entry.refusal = {field, error.field(), error.what(), Time::clock::now() + kRefusalLifetime};
    if (error.status() == Status::InvalidArgument) keep(std::move(entry));
    throw;
  }
  Compiled compiled{entry.grammar, true};
  keep(std::move(entry));
  return compiled;
}

int Compiler::attempts() {
  const std::lock_guard lock(mutex_);
  return attempts_;
}

std::shared_ptr<const Grammar> Compiler::await(std::unique_lock<std::mutex>& lock, const std::string& key,
                                               const std::string& field) {
  const Time arrived = Time::clock::now();
  while (true) {
    if (auto grammar = find(key, field); grammar || !running_) return grammar;
    const Time now = Time::clock::now();
    if (*running_ == key) {
      finished_.wait(lock);
    } else if (const Time patient_until = std::min(arrived, running_since_) + limits_.patience; now < patient_until) {
      finished_.wait_until(lock, patient_until);
    } else if (long_waiters_ < limits_.long_waiters && now < arrived + limits_.time) {
      ++long_waiters_;
      finished_.wait_until(lock, arrived + limits_.time);
      --long_waiters_;
    } else {
      throw Error(Status::ResourceExhausted, field + ": other grammars are being compiled; try again shortly", field);
    }
  }
}

std::shared_ptr<const Grammar> Compiler::make(const Source& source) {
  Grammar grammar{.vocabulary = vocabulary_, .holds_answer = source.holds_answer()};
  add_markers(grammar, source.format);
  const std::string field = source.field();
  try {
    const Effort effort(
        {.growth = kMaxGrowth, .bytes = limits_.grammar_bytes, .deadline = Clock::now() + limits_.time});
    const std::string ebnf = write_rules(source);
    if (!ebnf.empty()) grammar.rules = std::make_unique<const CompiledRules>(*vocabulary_, ebnf);
  } catch (const Failure& cause) {
    refuse_field(field, "the grammar {}; fewer alternatives or smaller repeats may help", cause.what());
  }
  grammar.bytes = grammar.rules ? grammar.rules->bytes() : 0;
  return std::make_shared<const Grammar>(std::move(grammar));
}

std::shared_ptr<const Grammar> Compiler::find(const std::string& key, const std::string& field) {
  const Time now = Time::clock::now();
  const auto found = std::ranges::find_if(cache_, [&](const Cached& entry) {
    return entry.key == key && (entry.grammar || (entry.refusal.source_field == field && now < entry.refusal.expires));
  });
  if (found == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, found);
  if (!found->grammar) throw Error(Status::InvalidArgument, found->refusal.message, found->refusal.field);
  return found->grammar;
}

void Compiler::keep(Cached entry) {
  const auto bytes_of = [](const Cached& each) { return each.key.size() + (each.grammar ? each.grammar->bytes : 0); };
  cached_bytes_ += bytes_of(cache_.emplace_front(std::move(entry)));
  while (cache_.size() > 1 && (cached_bytes_ > limits_.cache_bytes || cache_.size() > kMaxCachedGrammars)) {
    cached_bytes_ -= bytes_of(cache_.back());
    cache_.pop_back();
  }
}

}  // namespace tickwise::grammar
