#pragma once

#include <exception>

#include "tickwise/error.h"

namespace tickwise {

// Null unless the exception says that a GPU is gone, with its pages and states.
const Error* as_device_loss(const std::exception& cause);

// Logs an exception from within a step, and returns how the requests that it hit end. Whatever its own status, it is no
// fault of theirs.
Error engine_fault(const std::exception& cause);

}  // namespace tickwise
