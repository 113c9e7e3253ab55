#include "text/infill.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "text/input_encoding.h"

namespace tickwise {
namespace {

// Prefix, suffix, middle.
template <class Value>
using InfillMarkers = std::array<Value, 3>;

constexpr InfillMarkers<std::string_view> kInfillKeys[] = {{"fim_pre", "fim_suf", "fim_mid"},
                                                           {"prefix", "suffix", "middle"}};
constexpr std::string_view kInfillEndKeys[] = {"fim_pad", "fim_rep", "fim_sep"};

constexpr InfillMarkers<std::string_view> kInfillSpellings[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},  // Qwen
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},        // StarCoder, Granite
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},  // DeepSeek
    {" <PRE>", " <SUF>", " <MID>"},                          // Code Llama
    {"<PRE>", "<SUF>", "<MID>"},
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    {"<|prefix|>", "<|suffix|>", "<|middle|>"},                 // Falcon-H1
};
constexpr std::string_view kInfillEndSpellings[] = {
    "<|fim_pad|>",  "<fim_pad>",  "<fim-pad>",  "<|repo_name|>",      "<repo_name>", "<reponame>",
    "<|file_sep|>", "<file_sep>", "<filename>", "<|file_separator|>", " <EOT>",      "<EOT>",
};

using TokenBySpelling = std::map<std::string_view, Token>;

TokenBySpelling bracketed_tokens(const Tokenizer& tokenizer) {
  TokenBySpelling tokens;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes.ends_with('>') && (bytes.starts_with('<') || bytes.starts_with(" <"))) tokens.emplace(bytes, token);
  }
  return tokens;
}

template <class Finder>
std::optional<InfillMarkers<Token>> find_markers(std::span<const InfillMarkers<std::string_view>> families,
                                                 const Finder& find) {
  for (const auto& names : families) {
    const std::optional<Token> prefix = find(names[0]);
    const std::optional<Token> suffix = find(names[1]);
    const std::optional<Token> middle = find(names[2]);
    if (!prefix || !suffix || !middle || prefix == suffix || prefix == middle || suffix == middle) continue;
    return InfillMarkers<Token>{*prefix, *suffix, *middle};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Infill> Infill::find(const json::object& metadata, const Tokenizer& tokenizer) {
  const TokenBySpelling bracketed = bracketed_tokens(tokenizer);
  const auto by_spelling = [&](std::string_view spelling) -> std::optional<Token> {
    const auto found = bracketed.find(spelling);
    return found != bracketed.end() ? std::optional(found->second) : std::nullopt;
  };
  const auto by_key = [&](std::string_view name) -> std::optional<Token> {
    const json::value* value = metadata.if_contains(fmt::format("tokenizer.ggml.{}_token_id", name));
    if (value == nullptr) return std::nullopt;
    json::error_code error;
    const auto token = value->to_number<Token>(error);
    return !error && token >= 0 && token < tokenizer.size() ? std::optional(token) : std::nullopt;
  };
  std::optional<InfillMarkers<Token>> markers = find_markers(kInfillKeys, by_key);
  if (!markers) markers = find_markers(kInfillSpellings, by_spelling);
  if (!markers) return std::nullopt;

  Infill infill(tokenizer);
  infill.prefix_ = (*markers)[0];
  infill.suffix_ = (*markers)[1];
  infill.middle_ = (*markers)[2];
  std::vector<Token>& ends = infill.end_tokens_;
  ends.assign(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end());
  ends.insert(ends.end(), markers->begin(), markers->end());
  for (const std::string_view key : kInfillEndKeys) {
    if (const std::optional<Token> token = by_key(key)) ends.push_back(*token);
  }
  for (const std::string_view spelling : kInfillEndSpellings) {
    if (const std::optional<Token> token = by_spelling(spelling)) ends.push_back(*token);
  }
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  return infill;
}

std::vector<Token> Infill::encode_after(std::string_view text) const {
  if (!tokenizer_->strips_leading_space()) return encode_plain(*tokenizer_, text);
  // Such a tokenizer puts a space before a text, so another text goes first and takes it.
  constexpr std::string_view kLead = "\x01";
  const std::vector<Token> lead = encode_plain(*tokenizer_, kLead);
  const std::vector<Token> both = encode_plain(*tokenizer_, std::string(kLead).append(text));
  const auto [in_lead, in_both] = std::ranges::mismatch(lead, both);
  return in_lead == lead.end() ? std::vector(in_both, both.end()) : encode_plain(*tokenizer_, text);
}

std::vector<Token> Infill::encode(std::string_view before, std::string_view after, bool add_special_tokens) const {
  std::vector<Token> tokens = add_special_tokens ? tokenizer_->enclosure().prefix : std::vector<Token>();
  const auto append = [&](const std::vector<Token>& more) { tokens.insert(tokens.end(), more.begin(), more.end()); };
  tokens.push_back(prefix_);
  append(tokenizer_->encode({.text = std::string(before)}, false));
  tokens.push_back(suffix_);
  for (const Token token : encode_after(after)) {
    if (token != prefix_ && token != suffix_ && token != middle_) {
      tokens.push_back(token);
      continue;
    }
    // To some tokenizers a marker is an ordinary word. Its two parts are not.
    const std::string_view spelling = tokenizer_->bytes(token);
    const std::size_t cut = spelling.empty() ? 0 : spelling.size() - 1;
    append(encode_after(spelling.substr(0, cut)));
    append(encode_after(spelling.substr(cut)));
  }
  tokens.push_back(middle_);
  return tokens;
}

std::vector<Token> Infill::shortened(std::span<const Token> tokens, std::size_t limit) const {
  const auto opening = std::ranges::find(tokens, prefix_) + 1;
  const auto gap = std::find(tokens.rbegin(), tokens.rend(), suffix_).base();
  const std::size_t before = gap - 1 - opening;
  const std::size_t after = tokens.end() - 1 - gap;
  const std::size_t room = limit - std::min(limit, tokens.size() - before - after);
  const std::size_t kept_before = std::min(before, room - std::min(after, room / 4));
  const std::size_t kept_after = std::min(after, room - kept_before);
  std::vector<Token> kept(tokens.begin(), opening);
  kept.insert(kept.end(), gap - 1 - kept_before, gap + kept_after);
  kept.push_back(middle_);
  return kept;
}

}  // namespace tickwise
