#include "grammar/compiler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "grammar/effort.h"

namespace tickwise::grammar {
namespace {

constexpr std::int64_t kMaxGrowth = 4'000'000;
constexpr std::size_t kMaxCachedGrammars = 256;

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
  std::string key = source.key();
  if (auto grammar = find(key)) return {std::move(grammar)};
  const std::lock_guard lock(compile_mutex_);
  // Requests that come together often share their grammar.
  if (auto grammar = find(key)) return {std::move(grammar)};
  std::shared_ptr<const Grammar> grammar = make(source);
  keep(std::move(key), grammar);
  return {std::move(grammar), true};
}

std::shared_ptr<const Grammar> Compiler::make(const Source& source) {
  if (!vocabulary_) vocabulary_ = std::make_shared<const Vocabulary>(tokenizer_);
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

std::shared_ptr<const Grammar> Compiler::find(const std::string& key) {
  const std::lock_guard lock(cache_mutex_);
  const auto found = std::ranges::find(cache_, key, &Cached::key);
  if (found == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, found);
  return found->grammar;
}

void Compiler::keep(std::string key, std::shared_ptr<const Grammar> grammar) {
  const auto bytes_of = [](const Cached& entry) { return entry.key.size() + entry.grammar->bytes; };
  const std::lock_guard lock(cache_mutex_);
  cached_bytes_ += bytes_of(cache_.emplace_front(Cached{std::move(key), std::move(grammar)}));
  while (cache_.size() > 1 && (cached_bytes_ > limits_.cache_bytes || cache_.size() > kMaxCachedGrammars)) {
    cached_bytes_ -= bytes_of(cache_.back());
    cache_.pop_back();
  }
}

}  // namespace tickwise::grammar
