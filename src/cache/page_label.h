#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/ids.h"
#include "tickwise/request.h"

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

// What a page holds: the state of `count` tokens that follow the prefix `parent`.
struct PageLabel {
  PageKey key;  // next_key(parent, tokens())
  PageKey parent;
  std::int32_t count = 0;
  std::array<Token, kPageTokens> slots{};  // Zero from `count` on.

  std::span<const Token> tokens() const { return {slots.data(), static_cast<std::size_t>(count)}; }
  // How many leading tokens it has in common with these.
  int agreement(std::span<const Token> others) const;
  // Whether it starts with these tokens and has more.
  bool continues(std::span<const Token> start) const;
  bool operator==(const PageLabel&) const = default;
};

// Takes 1 to kPageTokens tokens.
PageLabel make_label(const PageKey& parent, std::span<const Token> tokens);

}  // namespace tickwise
