#pragma once

#include "backends/ggml/device_part.h"
#include "backends/ggml/scratch.h"

namespace tickwise::ggml {

// Times products with the part's own matrices: of one token for the bytes, and of many for the operations.
// Inside Stream::guard. Zeros for a part without a dense matrix.
Peaks time_products(DevicePart& owner, Stream& stream, Scratch& scratch);

}  // namespace tickwise::ggml
