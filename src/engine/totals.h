#pragma once

#include "tickwise/options.h"
#include "tickwise/stats.h"

namespace tickwise {

// The engine keeps no counts of its own: these are the ones that /stats and /metrics show.
EngineStats totals_of(const telemetry::Telemetry& telemetry);

}  // namespace tickwise
