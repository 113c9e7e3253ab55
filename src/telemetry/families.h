#pragma once

#include "telemetry/encoder.h"
#include "telemetry/metrics.h"

namespace tickwise::telemetry {

// Every tickwise_* family of /metrics.
void encode_families(const Metrics& metrics, Encoder& encoder);
// The vllm:* gauges that routers read.
void encode_vllm_gauges(const Metrics& metrics, Encoder& encoder);
// The usual process_* families.
void encode_process(Encoder& encoder);

}  // namespace tickwise::telemetry
