#pragma once

#include <cstdint>

namespace tickwise {

using Token = std::int32_t;

}  // namespace tickwise
