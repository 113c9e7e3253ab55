#pragma once

#include <string>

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

}  // namespace tickwise::test
