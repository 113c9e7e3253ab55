#include "formats/safetensors.h"

#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "formats/fields.h"
#include "formats/tensor_layout.h"

namespace tickwise {
namespace {

// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

std::string_view header_text(std::span<const std::byte> bytes) {
  std::uint64_t size = 0;
  if (bytes.size() < sizeof size)
    refuse("the file is truncated: it has only {} bytes; download it again", bytes.size());
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size > kMaxHeaderBytes) {
    refuse("not a safetensors file: it claims a header of {} bytes, and the limit is {}", size, kMaxHeaderBytes);
  }
  if (size > bytes.size() - sizeof size) {
    refuse("the file is truncated: its header needs {} bytes and only {} are there; download it again", size,
           bytes.size() - sizeof size);
  }
  return {reinterpret_cast<const char*>(bytes.data()) + sizeof size, size};
}

struct Entry {
  std::string_view type;
  std::vector<std::int64_t> shape;
  Extent extent;
};

Entry read_entry(std::string_view name, const json::value& description) {
  if (!description.is_object()) refuse("expected an object");
  const Fields fields(description.get_object());
  const std::vector<std::int64_t> ends = fields.required_counts("data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1]) refuse("data_offsets must be a start and an end");
  return {fields.required_text("dtype"),
          fields.required_counts("shape"),
          {name, static_cast<std::uint64_t>(ends[0]), static_cast<std::uint64_t>(ends[1] - ends[0])}};
}

template <class Type>
TensorOf<Type> view_of(Entry& entry, Type type, int value_bytes, std::span<const std::byte> data) {
  const auto [name, offset, size] = entry.extent;
  if (const std::uint64_t needed = count_values(name, entry.shape) * value_bytes; needed != size) {
    refuse("tensor {} has {} bytes, but its shape and type need {}", quote(name), size, needed);
  }
  return {std::string(name), type, std::move(entry.shape), data.subspan(offset, size)};
}

}  // namespace

SafetensorsContent parse_safetensors(std::span<const std::byte> bytes) {
  const std::string_view text = header_text(bytes);
  const std::span<const std::byte> data = bytes.subspan(sizeof(std::uint64_t) + text.size());
  const json::value header = with_place("the header", [&] { return parse_json(text); });
  if (!header.is_object()) refuse("the header is not a JSON object");

  std::vector<Entry> entries;
  std::vector<Extent> extents;
  for (const json::key_value_pair& item : header.get_object()) {
    if (item.key() == "__metadata__") continue;
    entries.push_back(with_place("tensor " + quote(item.key()), [&] { return read_entry(item.key(), item.value()); }));
    extents.push_back(entries.back().extent);
  }
  check_extents(std::move(extents), data.size());

  SafetensorsContent content;
  std::uint64_t unclaimed = data.size();
  for (Entry& entry : entries) {
    unclaimed -= entry.extent.size;
    const std::optional<TensorType> type = tensor_type_named(entry.type);
    if (type && !is_quantized(*type)) {
      content.tensors.push_back(view_of(entry, *type, type_info(*type).block_bytes, data));
    } else if (entry.type == name_of(IntegerType::U8)) {
      content.integer_tensors.push_back(view_of(entry, IntegerType::U8, 1, data));
    } else if (entry.type == name_of(IntegerType::I32)) {
      content.integer_tensors.push_back(view_of(entry, IntegerType::I32, 4, data));
    } else {
      content.unsupported.emplace(entry.extent.name, entry.type);
    }
  }
  // The format forbids gaps. This also catches a name that the header lists twice.
  if (unclaimed != 0) refuse("{} bytes belong to no tensor", unclaimed);
  return content;
}

}  // namespace tickwise
