#pragma once

#include <string>

#include "tickwise/receipt.h"

namespace tickwise::telemetry {

// A short sentence that names where most of the time went, and the flag where there is a remedy.
std::string verdict_of(const Receipt& receipt);

}  // namespace tickwise::telemetry
