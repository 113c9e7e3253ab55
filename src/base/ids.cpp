#include "base/ids.h"

#include <random>

namespace tickwise {

std::uint64_t random_bits() {
  thread_local std::random_device device("/dev/urandom");
  return static_cast<std::uint64_t>(device()) << 32 | device();
}

}  // namespace tickwise
