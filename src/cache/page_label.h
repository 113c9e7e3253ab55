#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

#include "base/ids.h"
#include "tickwise/token.h"

namespace tickwise {

// Names a token prefix within one model and scope. It is a cut SHA-256 chain: clients choose the tokens and the salt,
// so with a weaker hash they could steer a chain into another caller's.
struct PageKey {
  std::array<std::uint64_t, 2> words{};
  auto operator<=>(const PageKey&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct PageKeyHash {
  std::size_t operator()(const PageKey& key) const { return key.words[0]; }
};

// The key of the empty prefix.
PageKey root_key(std::string_view model_fingerprint, std::string_view cache_group, std::string_view cache_salt);

// The key of the prefix `parent` followed by one page's tokens.
PageKey next_key(const PageKey& parent, std::span<const Token> tokens);

// The label of a sequence's state starts with this plus the number of tokens that follow. No vocabulary is that large,
// so such labels sort after those of pages, match no text, and never start with one another.
inline constexpr Token kStateMark = std::numeric_limits<Token>::max() - (kPageTokens - 1);

// What a page holds: the keys and values of `count` tokens that follow the prefix `parent`. Or what a state slot holds.
struct PageLabel {
  PageKey key;  // next_key(parent, tokens())
  PageKey parent;
  std::int32_t count = 0;
  std::array<Token, kPageTokens> slots{};  // Zero from `count` on.

  std::span<const Token> tokens() const { return {slots.data(), static_cast<std::size_t>(count)}; }
  bool is_state() const { return slots[0] >= kStateMark; }
  // How many leading tokens it has in common with these.
  int agreement(std::span<const Token> others) const;
  // Whether it is a page that starts with these tokens and has more.
  bool continues(std::span<const Token> start) const;
  bool operator==(const PageLabel&) const = default;
};

// Takes 1 to kPageTokens tokens.
PageLabel make_label(const PageKey& parent, std::span<const Token> tokens);
// Of the state after the whole pages `parent` and then `tail`, which is less than a page and may be empty.
PageLabel make_state_label(const PageKey& parent, std::span<const Token> tail);

}  // namespace tickwise
