#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tickwise {

// Cuts generated text before its first stop string, in time linear in the text. The first is the one that is
// complete first, and of those the longest, so the result does not depend on how the text is split into pieces.
class StopMatcher {
 public:
  // Ignores empty strings.
  explicit StopMatcher(std::span<const std::string> stops);

  // Takes the next bytes and returns those that are now known to lie before any stop string.
  // Holds back what may still become one. Returns nothing once stopped.
  std::string push(std::string_view bytes);
  bool stopped() const { return found_.has_value(); }
  const std::optional<std::string>& stop_string() const { return found_; }

  // What was held back, for a text that ends for another reason.
  std::string finish();

 private:
  // The state of a Knuth-Morris-Pratt search.
  struct Search {
    std::string stop;
    std::vector<int> border;  // [n]: the longest proper prefix of the first n bytes that is also their suffix.
    int matched = 0;

    int advance(int from, char byte) const;
  };

  std::vector<Search> searches_;
  std::string held_;
  std::optional<std::string> found_;
};

}  // namespace tickwise
