#include "text/answer/call_ids.h"

#include <cstdint>

#include "base/ids.h"

namespace tickwise {
namespace {

constexpr std::string_view kIdCharacters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

std::string id_of_bits(std::uint64_t bits) {
  std::string id;
  for (; id.size() < kShortIdLength; bits /= kIdCharacters.size()) id += kIdCharacters[bits % kIdCharacters.size()];
  return id;
}

}  // namespace

std::string new_call_id(bool is_short) {
  const std::string id = id_of_bits(random_bits());
  return is_short ? id : "call_" + id + id_of_bits(random_bits());
}

std::string short_call_id(std::string_view id) {
  if (id.size() == kShortIdLength && id.find_first_not_of(kIdCharacters) == id.npos) return std::string(id);
  std::uint64_t hash = 0xCBF29CE484222325;  // FNV-1a.
  for (const char byte : id) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return id_of_bits(hash);
}

}  // namespace tickwise
