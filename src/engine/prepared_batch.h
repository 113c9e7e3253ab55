#pragma once

#include <cstdint>

#include "engine/prepared_request.h"

namespace tickwise {

struct BatchLimits {
  std::uint64_t bytes = UINT64_MAX;  // That one request's inputs and answer may hold.
  int threads = 1;                   // That may tokenise a large batch, the caller's included.
};

// Both run on the caller's thread. A refusal names the first input that is at fault.
PreparedRequest prepare_request(const EmbeddingRequest& request, const ServedModel& model, const BatchLimits& limits);
PreparedRequest prepare_request(const RerankRequest& request, const ServedModel& model, const BatchLimits& limits);

}  // namespace tickwise
