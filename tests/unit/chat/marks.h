#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "text/marked_text.h"

namespace tickwise::test {

// The text with each untrusted range between « and ».
inline std::string show_marks(const MarkedText& marked) {
  std::string shown;
  std::size_t done = 0;
  for (const auto& [begin, end] : marked.untrusted) {
    shown += marked.text.substr(done, begin - done) + "«" + marked.text.substr(begin, end - begin) + "»";
    done = end;
  }
  return shown + marked.text.substr(done);
}

// The text without its untrusted ranges.
inline std::string trusted_part(const MarkedText& marked) {
  std::string trusted;
  std::size_t done = 0;
  for (const auto& [begin, end] : marked.untrusted) {
    trusted += marked.text.substr(done, begin - done);
    done = end;
  }
  return trusted + marked.text.substr(done);
}

// How the fixtures record a prompt.
inline std::string fnv1a(std::string_view text) {
  std::uint64_t value = 0xCBF29CE484222325;
  for (const char byte : text) value = (value ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return fmt::format("{:016x}", value);
}

}  // namespace tickwise::test
