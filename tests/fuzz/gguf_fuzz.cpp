#include <cstdint>
#include <span>

#include "formats/gguf.h"
#include "read_tensors.h"
#include "tickwise/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    tickwise::read_tensors(tickwise::parse_gguf(std::as_bytes(std::span(data, size))).tensors);
  } catch (const tickwise::Error&) {
    return 0;
  }
  return 0;
}
