#include "compute/placement.h"

#include <hwloc.h>

#include <algorithm>
#include <climits>
#include <vector>

namespace tickwise {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// Of the processors that the process may use. Null when it cannot be read.
Topology read_topology() {
  hwloc_topology_t made = nullptr;
  if (hwloc_topology_init(&made) != 0) return {nullptr, hwloc_topology_destroy};
  Topology topology(made, hwloc_topology_destroy);
  if (hwloc_topology_load(made) != 0) return {nullptr, hwloc_topology_destroy};
  const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_get_cpubind(made, allowed.get(), HWLOC_CPUBIND_PROCESS) != 0 ||
      hwloc_topology_restrict(made, allowed.get(), HWLOC_RESTRICT_FLAG_REMOVE_CPULESS) != 0) {
    topology.reset();
  }
  return topology;
}

bool is_flat(hwloc_topology_t topology) {
  const auto count = [topology](hwloc_obj_type_t type) { return hwloc_get_nbobjs_by_type(topology, type); };
  return count(HWLOC_OBJ_NUMANODE) <= 1 && count(HWLOC_OBJ_L3CACHE) <= 1 &&
         count(HWLOC_OBJ_PU) <= count(HWLOC_OBJ_CORE);
}

class TopologyPlacement final : public Placement {
 public:
  TopologyPlacement(Topology topology, int threads) : topology_(std::move(topology)), cpus_(threads) {
    hwloc_obj_t root = hwloc_get_root_obj(topology_.get());
    // With fewer threads than cores, each gets several to move among.
    hwloc_distrib(topology_.get(), &root, 1, cpus_.data(), threads, INT_MAX, 0);
    for (hwloc_const_cpuset_t cpus : cpus_) {
      hwloc_obj_t node = hwloc_get_next_obj_covering_cpuset_by_type(topology_.get(), cpus, HWLOC_OBJ_NUMANODE, nullptr);
      if (node != nullptr && std::find(nodes_.begin(), nodes_.end(), node) == nodes_.end()) nodes_.push_back(node);
    }
  }

  ~TopologyPlacement() override {
    for (hwloc_cpuset_t cpus : cpus_) hwloc_bitmap_free(cpus);
  }

  int nodes() const override { return std::max(1, static_cast<int>(nodes_.size())); }

  void bind_thread(int thread) const override {
    hwloc_set_cpubind(topology_.get(), cpus_[thread], HWLOC_CPUBIND_THREAD);
  }

  void bind_memory(std::span<std::byte> memory, int node) const override {
    if (nodes_.size() < 2) return;
    // Without the strict flag this is a preference, so a full node spills to another.
    hwloc_set_area_membind(topology_.get(), memory.data(), memory.size(), nodes_[node]->nodeset, HWLOC_MEMBIND_BIND,
                           HWLOC_MEMBIND_BYNODESET);
  }

 private:
  Topology topology_;
  std::vector<hwloc_cpuset_t> cpus_;  // For each thread.
  std::vector<hwloc_obj_t> nodes_;
};

}  // namespace

std::unique_ptr<Placement> place_by_topology(int threads) {
  Topology topology = read_topology();
  if (!topology || is_flat(topology.get())) return std::make_unique<Placement>();
  return std::make_unique<TopologyPlacement>(std::move(topology), threads);
}

}  // namespace tickwise
