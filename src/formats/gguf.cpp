#include "formats/gguf.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/memory.h"
#include "formats/fields.h"
#include "formats/tensor_layout.h"

namespace tickwise {
namespace {

static_assert(std::endian::native == std::endian::little, "Model files are read in place.");

// A one-byte value takes 24 bytes in memory, so the file's size is not limit enough.
// The largest real vocabularies need about 1.5 million values.
constexpr std::uint64_t kMaxValues = 8'000'000;
constexpr std::uint64_t kMaxEntries = 100'000;
constexpr std::uint64_t kMaxStringBytes = std::uint64_t{64} << 20;
constexpr int kMaxArrayDepth = 8;
constexpr std::uint32_t kMaxDimensions = 4;
constexpr int kDefaultAlignment = 32;

enum class ValueType : std::uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

// By ggml's type number. The gaps are types that it has dropped.
constexpr std::string_view kTypeNames[] = {
    "F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
    "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
    "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
    "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0",   "F8_E4M3"};

class HeaderReader {
 public:
  explicit HeaderReader(std::span<const std::byte> bytes) : bytes_(bytes) {}

  std::size_t position() const { return position_; }

  std::string_view take(std::uint64_t size) {
    need(size);
    position_ += size;
    return {reinterpret_cast<const char*>(bytes_.data()) + position_ - size, size};
  }

  template <class Number>
  Number read() {
    Number number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  // Of things that take at least a byte each.
  std::uint64_t read_count(std::string_view what, std::uint64_t limit) {
    const auto count = read<std::uint64_t>();
    if (count > limit) refuse("the header is damaged: it claims {} {}, and the limit is {}", count, what, limit);
    need(count);
    return count;
  }

  std::string_view read_string() { return take(read_count("bytes in a string", kMaxStringBytes)); }

  json::value read_value(ValueType type, int depth) {
    switch (type) {
      case ValueType::U8:
        return std::int64_t{read<std::uint8_t>()};
      case ValueType::I8:
        return std::int64_t{read<std::int8_t>()};
      case ValueType::U16:
        return std::int64_t{read<std::uint16_t>()};
      case ValueType::I16:
        return std::int64_t{read<std::int16_t>()};
      case ValueType::U32:
        return std::int64_t{read<std::uint32_t>()};
      case ValueType::I32:
        return std::int64_t{read<std::int32_t>()};
      case ValueType::U64: {
        const auto number = read<std::uint64_t>();
        if (number > std::numeric_limits<std::int64_t>::max()) return number;
        return static_cast<std::int64_t>(number);
      }
      case ValueType::I64:
        return read<std::int64_t>();
      case ValueType::F32:
        return double{read<float>()};
      case ValueType::F64:
        return read<double>();
      case ValueType::Bool:
        return read<std::uint8_t>() != 0;
      case ValueType::String:
        return json::string(read_string());
      case ValueType::Array:
        return read_array(depth + 1);
    }
    refuse("the header is damaged: {} is not a value type", static_cast<std::uint32_t>(type));
  }

 private:
  void need(std::uint64_t size) const {
    if (size > bytes_.size() - position_) {
      refuse("the file is truncated: it ends inside its header, after {} bytes; download it again", bytes_.size());
    }
  }

  json::array read_array(int depth) {
    if (depth > kMaxArrayDepth) refuse("arrays are nested deeper than the limit of {} levels", kMaxArrayDepth);
    const auto type = read<ValueType>();
    const std::uint64_t count = read_count("items in an array", kMaxValues);
    values_ += count;
    if (values_ > kMaxValues) refuse("the header holds more than the limit of {} values", kMaxValues);
    json::array array;
    array.reserve(count);
    for (std::uint64_t i = 0; i < count; ++i) array.push_back(read_value(type, depth));
    return array;
  }

  std::span<const std::byte> bytes_;
  std::size_t position_ = 0;
  std::uint64_t values_ = 0;
};

void read_signature(HeaderReader& reader) {
  if (reader.take(4) != "GGUF") refuse("not a GGUF file: it does not start with 'GGUF'");
  const auto version = reader.read<std::uint32_t>();
  if (version == 2U << 24 || version == 3U << 24) refuse("big-endian GGUF files are not supported");
  if (version != 2 && version != 3) refuse("GGUF version {} is not supported (supported: 2, 3)", version);
}

json::object read_metadata(HeaderReader& reader, std::uint64_t count) {
  json::object metadata;
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::string_view key = reader.read_string();
    if (!metadata.emplace(key, reader.read_value(reader.read<ValueType>(), 0)).second) {
      refuse("the key {} appears twice", quote(key));
    }
  }
  return metadata;
}

TensorType read_tensor_type(HeaderReader& reader, std::string_view tensor) {
  const auto number = reader.read<std::uint32_t>();
  const std::string_view name = number < std::size(kTypeNames) ? kTypeNames[number] : "";
  if (const std::optional<TensorType> type = tensor_type_named(name)) return *type;
  refuse_tensor_type(tensor, name.empty() ? fmt::format("number {}", number) : std::string(name));
}

std::vector<std::int64_t> read_shape(HeaderReader& reader, std::string_view tensor) {
  const auto dimensions = reader.read<std::uint32_t>();
  if (dimensions > kMaxDimensions) {
    refuse("tensor {} has {} dimensions, and the limit is {}", quote(tensor), dimensions, kMaxDimensions);
  }
  std::vector<std::int64_t> shape(dimensions);
  // GGUF lists the innermost first.
  std::generate(shape.rbegin(), shape.rend(), [&] { return reader.read<std::int64_t>(); });
  return shape;
}

}  // namespace

GgufContent parse_gguf(std::span<const std::byte> bytes) {
  HeaderReader reader(bytes);
  read_signature(reader);
  const std::uint64_t tensor_count = reader.read_count("tensors", kMaxEntries);
  GgufContent content{.metadata = read_metadata(reader, reader.read_count("keys", kMaxEntries))};
  const unsigned alignment =
      Fields(content.metadata).integer("general.alignment", 1, 1 << 30).value_or(kDefaultAlignment);
  if (!std::has_single_bit(alignment)) refuse("general.alignment must be a power of two, not {}", alignment);

  std::vector<Extent> extents;
  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    const std::string_view name = reader.read_string();
    Tensor& tensor = content.tensors.emplace_back(Tensor{.name = std::string(name)});
    tensor.shape = read_shape(reader, name);
    tensor.type = read_tensor_type(reader, name);
    const auto offset = reader.read<std::uint64_t>();
    if (offset % alignment != 0) refuse("tensor {} does not start at a multiple of {} bytes", quote(name), alignment);
    extents.push_back({name, offset, tensor_bytes(name, tensor.type, tensor.shape)});
  }

  // A file without tensors need not be padded.
  const auto data = bytes.subspan(std::min(round_up(reader.position(), alignment), bytes.size()));
  check_extents(extents, data.size());
  for (std::size_t i = 0; i < extents.size(); ++i) {
    content.tensors[i].bytes = data.subspan(extents[i].offset, extents[i].size);
  }
  return content;
}

}  // namespace tickwise
