#pragma once

#include <cstdint>

namespace tickwise {

constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;
constexpr std::uint64_t kGiB = 1024 * kMiB;

}  // namespace tickwise
