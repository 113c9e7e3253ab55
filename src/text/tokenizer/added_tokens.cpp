#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/utf8.h"
#include "text/tokenizer/characters.h"

namespace tickwise {
bool looks_like_marker(std::string_view spelling) {
  constexpr std::array<std::string_view, 8> kBrackets = {"<", ">", "[", "]", "|", "\uFF5C", "\u25C1", "\u25B7"};
  return std::ranges::any_of(kBrackets, [&](std::string_view bracket) {
    return spelling.size() > bracket.size() && spelling.find(bracket) != spelling.npos;
  });
}

bool AddedToken::is_marker() const {
  return special || (!plain_text && looks_like_marker(content));
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  // A match of broken UTF-8 could cut a character in two.
  std::erase_if(tokens_,
                [](const AddedToken& token) { return token.content.empty() || !is_valid_utf8(token.content); });
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (AddedToken& token : tokens_) {
    token.special = token.is_marker();
    first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  }
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view text, std::size_t trusted) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (std::size_t i = 0; i < text.size() && !candidates.empty(); ++i) {
    const auto byte_of = [i](const AddedToken& token) {
      return i < token.content.size() ? static_cast<unsigned char>(token.content[i]) : -1;
    };
    // Not equal_range: Clang 14, which builds the fuzzers, rejects libstdc++ 12's subrange.
    const int byte = static_cast<unsigned char>(text[i]);
    candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_of),
                  std::ranges::upper_bound(candidates, byte, {}, byte_of)};
    if (!candidates.empty() && candidates[0].content.size() == i + 1 && (i < trusted || !candidates[0].special)) {
      longest = candidates.data();
    }
  }
  return longest;
}

std::vector<AddedTokenFinder::Match> AddedTokenFinder::find_all(const MarkedText& marked) const {
  const std::string_view text = marked.text;
  std::vector<Match> matches;
  auto untrusted = marked.untrusted.begin();
  std::size_t taken = 0;  // The end of the last match.
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = nullptr;
    if (first_bytes_[static_cast<unsigned char>(text[at])]) {
      while (untrusted != marked.untrusted.end() && untrusted->end <= at) ++untrusted;
      const std::size_t trusted_end = untrusted == marked.untrusted.end() ? text.size() : untrusted->begin;
      token = longest_at(text.substr(at), std::max(trusted_end, at) - at);
    }
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::size_t begin = at;
    at += token->content.size();
    if (token->single_word && (is_word_character(character_before(text, begin).code_point) ||
                               is_word_character(character_at(text, at).code_point))) {
      continue;
    }
    while (token->lstrip && begin > taken && is_space(character_before(text, begin).code_point)) {
      begin -= character_before(text, begin).size;
    }
    while (token->rstrip && is_space(character_at(text, at).code_point)) at += character_at(text, at).size;
    matches.push_back({{begin, at}, token->id});
    taken = at;
  }
  return matches;
}

}  // namespace tickwise
