#pragma once

#include <cstdint>

namespace tickwise {

// A page of the KV cache holds this many consecutive positions of one sequence, for every layer.
inline constexpr int kPageTokens = 32;

using PageId = std::int32_t;

// 64 bits from the system's entropy source, for request ids and fresh seeds.
std::uint64_t random_bits();

}  // namespace tickwise
