#include "runtime/gpu_budget.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/ids.h"

namespace tickwise {

std::uint64_t gpu_reserve(std::uint64_t total_bytes) {
  return std::clamp(total_bytes / 16, std::uint64_t{256} << 20, std::uint64_t{1} << 30);
}

ModelPlan allot_across_devices(PlacedModel model, std::span<const PlacedModel> others, const Device& device,
                               const MemoryBudget& host, const GpuBytes& room) {
  const auto demand_on = [&](const PlacedModel& placed, int index) {
    return index == kHost ? placed.host_demand(device) : placed.gpu_demand(index);
  };
  const auto allot_on = [&](int index, const MemoryDemand& own) {
    std::vector<MemoryDemand> rest;
    for (const PlacedModel& other : others) rest.push_back(demand_on(other, index));
    return index == kHost ? host.allot(own, rest) : MemoryBudget::without_reserve(room[index]).allot(own, rest);
  };
  const auto lower = [](int& least, int value) { least = least == 0 ? value : std::min(least, value); };

  PoolSize pool;
  std::vector<Allotment> alone(room.size());
  for (int index = kHost; index <= device.gpu_count(); ++index) {
    if (!model.uses(index)) continue;
    alone[index] = allot_on(index, demand_on(model, index));
    const int slots = std::min(alone[index].state_slots, model.shares[index].most_state_slots);
    if (slots > 0) lower(pool.state_slots, slots);
  }
  for (int index = kHost; index <= device.gpu_count(); ++index) {
    MemoryDemand own = demand_on(model, index);
    if (own.per_page == 0) continue;
    // What it cannot spend on slots may go to the pool.
    own.state_slots = pool.state_slots;
    if (alone[index].state_slots > pool.state_slots) alone[index] = allot_on(index, own);
    lower(pool.pages, std::min(alone[index].pages, model.shares[index].most_pages));
  }

  GpuBytes gpu_bytes(room.size());
  for (int gpu = 1; gpu <= device.gpu_count(); ++gpu) gpu_bytes[gpu] = bytes_with(model.gpu_demand(gpu), pool);
  int context = model.demand.max_context.value_or(model.demand.own_context);
  if (pool.pages > 0)
    context = static_cast<int>(std::min<std::int64_t>(context, std::int64_t{pool.pages} * kPageTokens));
  const Allotment allotment{pool.pages, context, bytes_with(model.host_demand(device), pool), pool.state_slots};
  return {std::move(model), allotment, std::move(gpu_bytes)};
}

GpuBytes GpuBudget::room() {
  GpuBytes room(taken_.size());
  if (device_.gpu_count() == 0) return room;
  const std::vector<GpuInfo> now = device_.gpu_driver().survey().gpus;
  for (int gpu = 1; gpu <= device_.gpu_count(); ++gpu) {
    const auto found = std::ranges::find(now, device_.gpu(gpu).id, &GpuInfo::id);
    if (found == now.end()) continue;
    if (taken_[gpu] == 0) free_when_empty_[gpu] = found->free_bytes;
    // A back end may not have allocated all of its scratch yet, and some drivers report no use at all.
    const std::uint64_t unpromised = free_when_empty_[gpu] - std::min(free_when_empty_[gpu], taken_[gpu]);
    const std::uint64_t free = std::min(found->free_bytes, unpromised);
    room[gpu] = free - std::min(free, gpu_reserve(found->total_bytes));
  }
  return room;
}

void GpuBudget::take(const GpuBytes& bytes) {
  std::ranges::transform(taken_, bytes, taken_.begin(), std::plus());
}

void GpuBudget::give_back(const GpuBytes& bytes) {
  std::ranges::transform(taken_, bytes, taken_.begin(), std::minus());
}

}  // namespace tickwise
