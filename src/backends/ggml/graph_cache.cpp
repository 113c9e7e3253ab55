#include "backends/ggml/graph_cache.h"

#include <algorithm>
#include <utility>

namespace tickwise::ggml {

void GraphCache::drop_moved() {
  if (std::exchange(generation_, scratch_.generation()) == scratch_.generation()) return;
  entries_.clear();
  bytes_ = 0;
}

GraphCache::Found GraphCache::find(int stretch, const std::vector<int>& shape,
                                   const std::function<std::unique_ptr<Graph>()>& build) {
  drop_moved();
  if (const auto kept = entries_.find(std::tie(stretch, shape)); kept != entries_.end()) {
    kept->second.last_use = ++uses_;
    return {*kept->second.graph, true};
  }
  std::unique_ptr<Graph> graph = build();
  scratch_.place(graph->nodes());
  drop_moved();
  bytes_ += graph->host_bytes();
  while (bytes_ > most_bytes_ && !entries_.empty()) {
    const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.last_use; });
    bytes_ -= oldest->second.graph->host_bytes();
    entries_.erase(oldest);
  }
  const Entry& entry = entries_[{stretch, shape}] = {std::move(graph), ++uses_};
  return {*entry.graph, false};
}

}  // namespace tickwise::ggml
