#include "formats/tensor_layout.h"

#include <algorithm>

#include "base/error.h"

namespace tickwise {
namespace {

// Far above any real file, and low enough that sums of two and products with a type's size fit 64 bits.
constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 56;

}  // namespace

std::optional<TensorType> tensor_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kTensorTypes, name, &TensorTypeInfo::name);
  return found == std::end(kTensorTypes) || found->type == TensorType::INT4 ? std::nullopt : std::optional(found->type);
}

void refuse_tensor_type(std::string_view tensor, std::string_view type) {
  std::string known;
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (tensor_type_named(info.name)) known.append(known.empty() ? "" : ", ").append(info.name);
  }
  refuse("tensor {} has the type {}, which is not supported (supported: {})", quote(tensor), quote(type), known);
}

std::uint64_t count_values(std::string_view name, std::span<const std::int64_t> shape) {
  std::uint64_t values = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(values, size, &values) || values > kMaxSize) {
      refuse("tensor {} has an impossibly large shape", quote(name));
    }
  }
  return values;
}

std::uint64_t tensor_bytes(std::string_view name, TensorType type, std::span<const std::int64_t> shape) {
  const std::uint64_t values = count_values(name, shape);
  const TensorTypeInfo& info = type_info(type);
  const std::int64_t columns = shape.empty() ? 1 : shape.back();
  if (columns % info.block_values != 0) {
    refuse("tensor {} has rows of {} values, which is not a multiple of the {} in a {} block", quote(name), columns,
           info.block_values, info.name);
  }
  return values / info.block_values * info.block_bytes;
}

void check_extents(std::vector<Extent> extents, std::uint64_t data_bytes) {
  std::ranges::sort(extents, {}, [](const Extent& extent) { return std::pair(extent.offset, extent.size); });
  std::uint64_t end = 0;
  std::string_view previous;
  for (const Extent& extent : extents) {
    if (extent.offset > kMaxSize) refuse("tensor {} has an impossibly large offset", quote(extent.name));
    if (extent.offset < end) refuse("tensors {} and {} overlap", quote(previous), quote(extent.name));
    end = extent.offset + extent.size;
    previous = extent.name;
  }
  if (end > data_bytes) {
    refuse("the file is truncated: its tensors need {} bytes and only {} are there; download it again", end,
           data_bytes);
  }
}

}  // namespace tickwise
