#include "text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace tickwise {

int StopMatcher::Search::advance(int from, char byte) const {
  while (from > 0 && stop[from] != byte) from = border[from];
  return stop[from] == byte ? from + 1 : 0;
}

StopMatcher::StopMatcher(std::span<const std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    Search& search = searches_.emplace_back(Search{stop, std::vector<int>(stop.size() + 1)});
    for (std::size_t i = 1; i < stop.size(); ++i) search.border[i + 1] = search.advance(search.border[i], stop[i]);
  }
}

std::string StopMatcher::push(std::string_view bytes) {
  if (stopped()) return {};
  for (const char byte : bytes) {
    held_ += byte;
    std::size_t longest_stop = 0;
    for (Search& search : searches_) {
      search.matched = search.advance(search.matched, byte);
      if (std::cmp_equal(search.matched, search.stop.size())) longest_stop = std::max(longest_stop, search.stop.size());
    }
    if (longest_stop > 0) {
      found_ = held_.substr(held_.size() - longest_stop);
      held_.resize(held_.size() - longest_stop);
      return finish();
    }
  }
  int undecided = 0;
  for (const Search& search : searches_) undecided = std::max(undecided, search.matched);
  std::string released = held_.substr(0, held_.size() - undecided);
  held_.erase(0, released.size());
  return released;
}

std::string StopMatcher::finish() {
  for (Search& search : searches_) search.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace tickwise
