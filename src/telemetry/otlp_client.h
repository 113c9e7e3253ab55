#pragma once

#include <functional>
#include <memory>
#include <string>

#include "telemetry/otlp_settings.h"

namespace tickwise::telemetry {

// Posts protobuf messages, and keeps its connections between them. One thread at a time calls it.
class OtlpClient {
 public:
  struct Result {
    std::string failure;  // Empty on success.
    bool may_retry = false;
  };

  OtlpClient();

  // Asks `give_up` many times a second while it waits.
  Result post(const OtlpTarget& target, const std::string& body, const std::function<bool()>& give_up);

 private:
  std::shared_ptr<void> transfers_;  // libcurl's multi handle.
};

}  // namespace tickwise::telemetry
