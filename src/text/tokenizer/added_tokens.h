#pragma once

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"
#include "tickwise/token.h"

namespace tickwise {

// A token that is cut out of the text before the rest is split into words.
struct AddedToken {
  Token id = 0;
  std::string content;
  bool special = false;      // A control token.
  bool normalized = false;   // Looked for after normalisation rather than before.
  bool lstrip = false;       // Takes the white space before it.
  bool rstrip = false;       // Takes the white space after it.
  bool single_word = false;  // Does not match next to a letter or a digit.
  bool plain_text = false;   // Although it looks like a marker.

  // Whether it gives a prompt structure, so that untrusted text must not yield it. Files leave some of these, such as
  // "</think>", unmarked, because they belong in the output.
  bool is_marker() const;
};

// Whether a spelling is that of a tag, such as "<tool_call>" or "[INST]", rather than of a word or of white space.
bool looks_like_marker(std::string_view spelling);

class AddedTokenFinder {
 public:
  struct Match {
    MarkedText::Range range;  // With the white space that the token takes.
    Token token = 0;
  };

  AddedTokenFinder() = default;
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // The leftmost, then longest, matches in valid UTF-8. No marker matches where it has an untrusted byte.
  std::vector<Match> find_all(const MarkedText& text) const;

 private:
  // The longest token that starts `text`, of which the first `trusted` bytes are trusted. Null if there is none.
  const AddedToken* longest_at(std::string_view text, std::size_t trusted) const;

  std::vector<AddedToken> tokens_;  // Sorted by content, which serves as a trie. `special` stands for is_marker().
  std::bitset<256> first_bytes_;
};

}  // namespace tickwise
