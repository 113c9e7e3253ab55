#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace tickwise {

// How a request or an operation ended.
enum class Status {
  Ok,
  Cancelled,
  Unknown,  // A fault of ours or of the machine, not of the input.
  InvalidArgument,
  DeadlineExceeded,
  ResourceExhausted,
  Unauthenticated,
  Unavailable,
  Unimplemented,
};

// "OK", "INVALID_ARGUMENT" and so on.
std::string_view status_name(Status status);

// The one exception type that Tickwise throws on purpose. `what()` is a single line that names the cause.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message, std::string field = {}, std::string code = {})
      : std::runtime_error(message), status_(status), field_(std::move(field)), code_(std::move(code)) {}

  Status status() const { return status_; }
  // The request field at fault, such as "top_p". May be empty.
  const std::string& field() const { return field_; }
  // A stable name that programs can match, such as "context_length_exceeded" or "model_not_found". May be empty.
  const std::string& code() const { return code_; }

 private:
  Status status_;
  std::string field_;
  std::string code_;
};

}  // namespace tickwise
