#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tickwise {

// Mistral's templates refuse any id but one of so many letters and digits.
inline constexpr std::size_t kShortIdLength = 9;

// Random, so unique.
std::string new_call_id(bool is_short);

// A short id stays as it is. Any other always gives the same one.
std::string short_call_id(std::string_view id);

}  // namespace tickwise
