#pragma once

#include <xxhash.h>

#include <cstdint>
#include <string_view>
#include <unordered_map>

namespace tickwise::cli {

// Stands for a text of any length, so that a batch holds a fixed number of bytes for each line.
struct Digest {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  bool operator==(const Digest&) const = default;

  struct Hash {
    std::size_t operator()(const Digest& digest) const noexcept { return digest.low; }
  };
};

// Outputs store these, so the function is part of their format.
inline Digest digest_of(std::string_view text, std::uint64_t seed = 0) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(text.data(), text.size(), seed);
  return {hash.high64, hash.low64};
}

template <class Value>
using DigestMap = std::unordered_map<Digest, Value, Digest::Hash>;

}  // namespace tickwise::cli
