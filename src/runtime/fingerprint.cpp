#include "runtime/fingerprint.h"

#include <xxhash.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <iterator>

#include "base/error.h"

namespace tickwise {

std::string model_fingerprint(const ModelFiles& files, Quantization quantize, bool long_rope, KvType kv_type, Isa isa,
                              const std::vector<bool>& rings, std::string_view placement) {
  std::string summary = fmt::format("{} {} {} {} {}", kNumericsVersion, static_cast<int>(quantize), long_rope,
                                    static_cast<int>(kv_type), isa_name(isa));
  for (std::size_t state = 0; state < rings.size(); ++state) {
    if (rings[state]) fmt::format_to(std::back_inserter(summary), " ring {}", state);
  }
  summary += placement;
  // A GGUF file holds its own configuration.
  if (files.format == ModelFormat::HuggingFace) summary += json::serialize(files.metadata);
  constexpr std::size_t kPieceBytes = std::size_t{8} << 20;
  for (const auto& file : files.weight_files) {
    for (std::span<const std::byte> rest = file->bytes(); !rest.empty();) {
      const std::span<const std::byte> piece = rest.first(std::min(rest.size(), kPieceBytes));
      const XXH128_hash_t hash = XXH3_128bits(piece.data(), piece.size());
      fmt::format_to(std::back_inserter(summary), " {:x}.{:x}", hash.high64, hash.low64);
      file->release(piece);
      rest = rest.subspan(piece.size());
    }
    file->release(file->bytes());  // The kernel also maps the neighbours of a page that is read.
  }
  const XXH128_hash_t hash = XXH3_128bits(summary.data(), summary.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string placement_summary(const Device& device, std::span<const int> op_devices) {
  std::string summary;
  for (std::size_t op = 0; op < op_devices.size(); ++op) {
    if (op_devices[op] == kHost) continue;
    const GpuInfo& gpu = device.gpu(op_devices[op]);
    fmt::format_to(std::back_inserter(summary), " op {} on {} {} {}", op, op_devices[op], gpu.kind(), gpu.name);
  }
  return summary.empty() ? summary : summary + " by " + device.gpu_driver().version();
}

}  // namespace tickwise
