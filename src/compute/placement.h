#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace tickwise {

// Where a pool's threads run, and which memory is near them. This one leaves both to the system.
// Placing is advice: where the system refuses it, nothing happens.
class Placement {
 public:
  virtual ~Placement() = default;

  // The threads fall into this many groups of neighbouring numbers, one for each NUMA node that has any.
  virtual int nodes() const { return 1; }
  // Keeps the calling thread on the cores of thread number `thread`.
  virtual void bind_thread(int /*thread*/) const {}
  // Asks that memory that is not yet touched come from a group's node.
  virtual void bind_memory(std::span<std::byte> /*memory*/, int /*node*/) const {}
};

// Spreads the threads over the NUMA nodes, caches and cores that the process may use, so that no two share a core
// while another is free. A machine whose cores are all alike is left to the system.
std::unique_ptr<Placement> place_by_topology(int threads);

}  // namespace tickwise
