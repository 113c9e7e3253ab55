#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "tickwise/error.h"

namespace tickwise {

// Throws Status::InvalidArgument: the input is at fault.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Status::InvalidArgument, fmt::format(format, std::forward<Args>(args)...));
}

// The same for one field of a request. The message starts with the field's name.
template <class... Args>
[[noreturn]] void refuse_field(std::string_view field, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Status::InvalidArgument, fmt::format("{}: {}", field, fmt::format(format, std::forward<Args>(args)...)),
              std::string(field));
}

template <class... Args>
[[noreturn]] void fail(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

// Outside text made fit for a one-line message: in quotes, valid UTF-8, control characters escaped, cut when long.
std::string quote(std::string_view text);

}  // namespace tickwise
