#pragma once

#include "tickwise/options.h"

namespace tickwise {

// Refuses options that are out of range or contradict each other. The message names the flag.
void validate_options(const EngineOptions& options);

}  // namespace tickwise
