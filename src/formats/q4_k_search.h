#pragma once

#include "formats/blocks.h"

namespace tickwise {

// A block close to these 256 values, by a squared error that counts large values more.
BlockQ4_K search_q4_k(const float* values);

}  // namespace tickwise
