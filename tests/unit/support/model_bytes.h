#pragma once

#include <cstdint>
#include <filesystem>
#include <random>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"
#include "support/files.h"

// For tests that write or damage model files.
namespace tickwise::test {

inline std::filesystem::path tiny_model(std::string_view name) {
  return fixture("models/" + std::string(name));
}

inline std::string read_bytes(const std::filesystem::path& path) {
  return std::string(MappedFile(path).text());
}

// A copy of a folder of tests/fixtures/models that a test may change.
struct ModelCopy : TempDir {
  explicit ModelCopy(std::string_view name) { std::filesystem::copy(tiny_model(name), path()); }
};

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// Overwrites a few places among the first `header_bytes`, mostly with the numbers that break size arithmetic.
inline std::string corrupted(std::string bytes, std::size_t header_bytes, std::mt19937& random) {
  constexpr std::uint64_t kEdges[] = {0, 1, 16, 0x7FFFFFFF, 0xFFFFFFFF, 1ULL << 32, 1ULL << 63, ~0ULL, ~0ULL - 31};
  for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
    std::string patch = bytes_of(kEdges[random() % std::size(kEdges)]);
    patch.resize(std::size_t{1} << random() % 4);
    if (random() % 2 == 0) patch = static_cast<char>(random() % 2 == 0 ? random() : '0' + random() % 10);
    bytes.replace(random() % (header_bytes - patch.size()), patch.size(), patch);
  }
  return bytes;
}

}  // namespace tickwise::test
