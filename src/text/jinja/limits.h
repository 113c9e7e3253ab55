#pragma once

#include <cstddef>
#include <cstdint>

namespace tickwise::jinja {

// These bound the recursion of the parser, of the interpreter and of destructors.
inline constexpr int kMaxSyntaxDepth = 100;
inline constexpr int kMaxEvaluationDepth = 1000;
inline constexpr int kMaxValueDepth = 128;

inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr std::uint64_t kMaxRangeSize = 100'000;  // As in Jinja2's sandbox.

// What one rendering may use.
struct Limits {
  // A step is one expression or one item visited, 8 characters examined, or 64 bytes copied.
  std::uint64_t steps = 50'000'000;
  std::size_t string_bytes = std::size_t{128} << 20;  // Of any one string, the output included.
  std::size_t memory_bytes = std::size_t{512} << 20;  // Of all values alive at one time.
};

}  // namespace tickwise::jinja
