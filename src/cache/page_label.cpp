#include "cache/page_label.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "base/error.h"

namespace tickwise {
namespace {

PageKey digest(const void* bytes, std::size_t size) {
  // Fetched once: looking the algorithm up by name costs more than hashing a page's tokens.
  static const EVP_MD* const sha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  if (EVP_Digest(bytes, size, sum.data(), nullptr, sha256, nullptr) != 1) {
    fail(Status::Unknown, "OpenSSL cannot compute SHA-256");
  }
  PageKey key;
  std::memcpy(key.words.data(), sum.data(), sizeof(key.words));
  return key;
}

}  // namespace

PageKey root_key(std::string_view model_fingerprint, std::string_view cache_group, std::string_view cache_salt) {
  // The lengths keep ("ab", "c") apart from ("a", "bc").
  const std::string text =
      fmt::format("tickwise prefix root {} {} {}:{}{}{}", model_fingerprint.size(), cache_group.size(),
                  cache_salt.size(), model_fingerprint, cache_group, cache_salt);
  return digest(text.data(), text.size());
}

PageKey next_key(const PageKey& parent, std::span<const Token> tokens) {
  std::array<std::byte, sizeof(PageKey) + kPageTokens * sizeof(Token)> bytes{};
  std::memcpy(bytes.data(), parent.words.data(), sizeof(PageKey));
  std::ranges::copy(std::as_bytes(tokens), bytes.begin() + sizeof(PageKey));
  return digest(bytes.data(), sizeof(PageKey) + tokens.size_bytes());
}

int PageLabel::agreement(std::span<const Token> others) const {
  return static_cast<int>(std::ranges::mismatch(others, tokens()).in1 - others.begin());
}

bool PageLabel::continues(std::span<const Token> start) const {
  return !is_state() && count > std::ssize(start) && agreement(start) == std::ssize(start);
}

PageLabel make_label(const PageKey& parent, std::span<const Token> tokens) {
  PageLabel label{.key = next_key(parent, tokens), .parent = parent, .count = static_cast<int>(tokens.size())};
  std::ranges::copy(tokens, label.slots.begin());
  return label;
}

PageLabel make_state_label(const PageKey& parent, std::span<const Token> tail) {
  std::array<Token, kPageTokens> marked{kStateMark + static_cast<Token>(tail.size())};
  std::ranges::copy(tail, marked.begin() + 1);
  return make_label(parent, std::span(marked).first(1 + tail.size()));
}

}  // namespace tickwise
