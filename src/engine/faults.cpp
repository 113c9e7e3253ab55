#include "engine/faults.h"

#include <fmt/format.h>

#include "base/log.h"
#include "program/gpu.h"

namespace tickwise {
namespace {

const Error* with_code(const std::exception& cause, std::string_view code) {
  const auto* error = dynamic_cast<const Error*>(&cause);
  return error != nullptr && error->code() == code ? error : nullptr;
}

}  // namespace

const Error* as_device_loss(const std::exception& cause) {
  return with_code(cause, kDeviceLost);
}

Error engine_fault(const std::exception& cause) {
  // A retry may find the memory.
  Error error = with_code(cause, kDeviceOutOfMemory) != nullptr
                    ? Error(Status::Unavailable, cause.what(), {}, kDeviceOutOfMemory)
                    : Error(Status::Unknown, fmt::format("the engine failed: {}", cause.what()));
  log_line(LogLevel::Error, error.what());
  return error;
}

}  // namespace tickwise
