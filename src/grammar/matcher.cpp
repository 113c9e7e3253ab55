#include "grammar/matcher.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <utility>

#include "grammar/text_rules.h"
#include "text/answer/syntax.h"

namespace tickwise::grammar {

struct Vocabulary::Index {
  xgrammar::TokenizerInfo info;
};

Vocabulary::Vocabulary(std::shared_ptr<const Tokenizer> tokenizer) : tokenizer_(std::move(tokenizer)) {
  std::vector<std::string> spellings(tokenizer_->size());
  const std::span<const Token> ends = tokenizer_->end_tokens();
  for (Token token = 0; token < tokenizer_->size(); ++token) {
    const bool is_control = tokenizer_->is_control(token);
    if (std::ranges::count(ends, token) > 0 || (is_control && !is_answer_marker(tokenizer_->bytes(token)))) continue;
    spellings[token] = tokenizer_->bytes(token);
    if (is_control) markers_.push_back(token);
  }
  index_ = std::make_unique<Index>(
      Index{xgrammar::TokenizerInfo(spellings, xgrammar::VocabType::RAW, std::nullopt, std::vector<std::int32_t>())});
}

Vocabulary::~Vocabulary() = default;

std::string_view Vocabulary::bytes(Token token) const {
  return index_->info.GetDecodedVocab().at(token);
}

std::vector<Token> Vocabulary::starting_with(std::string_view text) const {
  const auto& sorted = index_->info.GetSortedDecodedVocab();
  auto entry = std::partition_point(sorted.begin(), sorted.end(), [&](const auto& each) { return each.second < text; });
  std::vector<Token> tokens;
  for (; entry != sorted.end() && entry->second.starts_with(text); ++entry) tokens.push_back(entry->first);
  return tokens;
}

std::vector<Token> Vocabulary::containing(std::span<const std::string> texts) const {
  std::size_t shortest = SIZE_MAX;
  for (const std::string& text : texts) shortest = std::min(shortest, text.size());
  std::vector<Token> tokens;
  for (const auto& entry : index_->info.GetSortedDecodedVocab()) {
    const auto is_within = [&](const std::string& text) { return entry.second.find(text) != std::string::npos; };
    if (entry.second.size() >= shortest && std::ranges::any_of(texts, is_within)) tokens.push_back(entry.first);
  }
  return tokens;
}

struct CompiledRules::Tables {
  xgrammar::CompiledGrammar grammar;
};

// On this thread alone, where the Effort counts, and without XGrammar's own caches.
CompiledRules::CompiledRules(const Vocabulary& vocabulary, const std::string& ebnf)
    : tables_(std::make_unique<Tables>(
          Tables{xgrammar::GrammarCompiler(vocabulary.index_->info, 1, false).CompileGrammar(ebnf, "root")})) {}

CompiledRules::~CompiledRules() = default;

std::size_t CompiledRules::bytes() const {
  return tables_->grammar.MemorySizeBytes();
}

struct Matcher::Parser {
  xgrammar::GrammarMatcher matcher;
};

Matcher::Matcher(const CompiledRules& rules)
    : rules_(rules),
      parser_(std::make_unique<Parser>(Parser{xgrammar::GrammarMatcher(rules.tables_->grammar)})),
      vocabulary_(rules.tables_->grammar.GetTokenizerInfo().GetVocabSize()) {}

Matcher::~Matcher() = default;

bool Matcher::accept(std::string_view bytes) {
  if (!parser_->matcher.AcceptString(std::string(bytes))) return false;
  pieces_.emplace_back(bytes);
  return true;
}

void Matcher::go_back_to(int pieces) {
  if (pieces >= this->pieces()) return;
  parser_->matcher.Rollback(this->pieces() - pieces);
  pieces_.resize(pieces);
}

void Matcher::rebuild_at(int pieces) {
  pieces_.resize(pieces);
  parser_->matcher = xgrammar::GrammarMatcher(rules_.tables_->grammar);
  for (const std::string& piece : pieces_) parser_->matcher.AcceptString(piece);
}

TokenBits Matcher::next_tokens() {
  TokenBits bits(xgrammar::GetBitmaskSize(vocabulary_));
  auto words = static_cast<std::int64_t>(bits.size());
  DLTensor tensor{
      .data = bits.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  parser_->matcher.FillNextTokenBitmask(&tensor);
  if (const int used = vocabulary_ % 32; used > 0) bits.back() &= (1U << used) - 1;
  return bits;
}

bool Matcher::is_complete() const {
  return parser_->matcher.IsCompleted();
}

std::string Matcher::forced_text() {
  return parser_->matcher.FindJumpForwardString();
}

bool Matcher::has_overlong_text() const {
  return std::ranges::any_of(parser_->matcher.GetCaptures(),
                             [](const auto& capture) { return is_overlong(capture.first, capture.second); });
}

}  // namespace tickwise::grammar
