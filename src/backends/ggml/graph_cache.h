#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "backends/ggml/graph.h"
#include "backends/ggml/scratch.h"

namespace tickwise::ggml {

// Graphs by stretch and shape of batch. Past a limit on their host memory, those that were used longest ago go.
class GraphCache {
 public:
  struct Found {
    const Graph& graph;  // Valid until the next call.
    bool was_kept;
  };

  GraphCache(Scratch& scratch, std::size_t most_bytes) : scratch_(scratch), most_bytes_(most_bytes) {}

  // Inside Stream::guard. The graph has its scratch.
  Found find(int stretch, const std::vector<int>& shape, const std::function<std::unique_ptr<Graph>()>& build);
  std::size_t bytes() const { return bytes_; }

 private:
  struct Entry {
    std::unique_ptr<Graph> graph;
    std::uint64_t last_use = 0;
  };

  void drop_moved();

  Scratch& scratch_;
  std::size_t most_bytes_;
  std::map<std::tuple<int, std::vector<int>>, Entry, std::less<>> entries_;
  std::size_t bytes_ = 0;
  std::uint64_t uses_ = 0;
  std::uint64_t generation_ = 0;  // Of the scratch that the graphs lie in.
};

}  // namespace tickwise::ggml
