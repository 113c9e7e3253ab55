#pragma once

#include <cstdint>
#include <string>

#include "tickwise/receipt.h"

namespace tickwise::telemetry {

// A response's id in a fixed size.
struct RequestKey {
  std::uint64_t bits = 0;
  RequestType type = RequestType::Chat;

  std::string id() const;
};

}  // namespace tickwise::telemetry
