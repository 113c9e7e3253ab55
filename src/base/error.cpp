#include "base/error.h"

#include "base/utf8.h"

namespace tickwise {

std::string_view status_name(Status status) {
  switch (status) {
    case Status::Ok:
      return "OK";
    case Status::Cancelled:
      return "CANCELLED";
    case Status::Unknown:
      return "UNKNOWN";
    case Status::InvalidArgument:
      return "INVALID_ARGUMENT";
    case Status::DeadlineExceeded:
      return "DEADLINE_EXCEEDED";
    case Status::ResourceExhausted:
      return "RESOURCE_EXHAUSTED";
    case Status::Unauthenticated:
      return "UNAUTHENTICATED";
    case Status::Unavailable:
      return "UNAVAILABLE";
    case Status::Unimplemented:
      return "UNIMPLEMENTED";
  }
  return "UNKNOWN";
}

std::string quote(std::string_view text) {
  constexpr std::size_t kMaxBytes = 120;
  return fmt::format("'{}{}'", printable(text.substr(0, kMaxBytes)), text.size() > kMaxBytes ? "..." : "");
}

}  // namespace tickwise
