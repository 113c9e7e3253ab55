#include "runtime/placed_model.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/ids.h"
#include "base/units.h"
#include "runtime/layer_planner.h"

namespace tickwise {
namespace {

void add_footprint(BackendFootprint& sum, const BackendFootprint& term) {
  sum.weights += term.weights;
  sum.per_page += term.per_page;
  sum.scratch += term.scratch;
  sum.per_state_slot += term.per_state_slot;
}

void add_to_gpu(DeviceShare& share, const GpuFootprint& footprint) {
  add_footprint(share.held, footprint.device);
  share.scratch_per_page += footprint.scratch_per_page;
  share.most_pages = std::min(share.most_pages, footprint.most_pages);
  share.most_state_slots = std::min(share.most_state_slots, footprint.most_state_slots);
}

void add_pass(PlacedModel& placed, const ModelNeeds::Pass& pass, Assignment assignment, const Device& device) {
  const std::vector<int> op_devices = op_devices_of(pass.program, assignment);
  DeviceShare& host = placed.shares[kHost];
  add_footprint(host.held, device.host_footprint(pass.program, op_devices, pass.limits));
  for (int gpu = 1; gpu <= device.gpu_count(); ++gpu) {
    GpuFootprint footprint = device.gpu_footprint(pass.program, op_devices, gpu, pass.limits);
    add_to_gpu(placed.shares[gpu], footprint);
    host.scratch_per_page += std::exchange(footprint.host.per_page, 0);
    add_footprint(host.held, footprint.host);
  }
  placed.assignments.push_back(std::move(assignment));
}

MemoryDemand without_bytes(MemoryDemand demand) {
  demand.weights = demand.tokenizer = 0;
  return demand;
}

// Fits one model into given room, with a pool of a given size.
class ModelPlacer {
 public:
  ModelPlacer(const ModelNeeds& model, const Device& device, GpuBytes room, PoolSize pool)
      : model_(model),
        device_(device),
        room_(std::move(room)),
        pool_(pool),
        layers_(layers_of(model.passes.front().program)),
        most_layers_(std::min(model.gpu_layers.value_or(layers_.count), layers_.count)),
        placed_{.demand = model.demand, .shares = std::vector<DeviceShare>(room_.size())} {}

  // Nothing unless the GPUs hold a layer, and all that --gpu-layers asks for. Takes what they hold from `room`.
  std::optional<PlacedModel> place(GpuBytes& room) && {
    Assignment own = plan(model_.passes.front(), layers_, most_layers_);
    if (count_on_gpus(own.layers) < least_layers()) return std::nullopt;
    placed_.reason = fmt::format("{} {}", device_.choice().reason, explain(own));
    add_pass(placed_, model_.passes.front(), std::move(own), device_);
    for (const ModelNeeds::Pass& draft : std::span(model_.passes).subspan(1)) {
      const Layers layers = layers_of(draft.program);
      add_pass(placed_, draft, plan(draft, layers, layers.count), device_);
      if (const int held = count_on_gpus(placed_.assignments.back().layers); held < layers.count) {
        placed_.reason += fmt::format(" That leaves room for {} of its draft model's {} layers.", held, layers.count);
      }
    }
    for (int gpu = 1; gpu <= device_.gpu_count(); ++gpu)
      room[gpu] -= std::min(room[gpu], bytes_of(placed_.shares[gpu]));
    return std::move(placed_);
  }

  // The arithmetic of the least that would do, as if one GPU held it.
  [[noreturn]] void refuse_to_place() const {
    Assignment least = all_on_host(layers_);
    std::fill_n(least.layers.begin(), least_layers(), 1);
    const DeviceShare share = share_with(model_.passes.front(), least, 1);
    std::string text = fmt::format("{} of its {} layers would take {}{}", least_layers(), layers_.count,
                                   format_size(bytes_of(share)), pool_clause());
    if (!fits_buffers(share)) text += ", and more than the largest buffer for it (--kv-tokens, --state-slots)";
    for (int gpu = 1; gpu <= device_.gpu_count(); ++gpu) {
      text += fmt::format("; {} has room for {}", label_of(device_.gpu(gpu)), format_size(room_[gpu]));
    }
    throw Error(Status::ResourceExhausted,
                fmt::format("model {} does not fit in GPU memory{}: {}", quote(model_.demand.name),
                            model_.gpu_layers ? " (--gpu-layers)" : "", text),
                {}, kDeviceOutOfMemory);
  }

 private:
  // The cut that --gpu-layers comes down to, but at least the first.
  int least_layers() const {
    const int asked = *std::prev(std::ranges::upper_bound(layers_.cuts, most_layers_));
    return std::max(layers_.cuts[1], model_.gpu_layers ? asked : 0);
  }

  DeviceShare share_with(const ModelNeeds::Pass& pass, const Assignment& assignment, int gpu) const {
    DeviceShare share = placed_.shares[gpu];
    add_to_gpu(share, device_.gpu_footprint(pass.program, op_devices_of(pass.program, assignment), gpu, pass.limits));
    return share;
  }

  std::uint64_t bytes_of(const DeviceShare& share) const { return bytes_with(share.on_top_of({}), pool_); }

  bool fits_buffers(const DeviceShare& share) const {
    return (share.held.per_page == 0 || pool_.pages <= share.most_pages) &&
           (share.held.per_state_slot == 0 || pool_.state_slots <= share.most_state_slots);
  }

  Assignment plan(const ModelNeeds::Pass& pass, const Layers& layers, int most_layers) const {
    return plan_layers(layers, device_.gpu_count(), std::max(most_layers, layers.cuts[1]),
                       [&](const Assignment& assignment, int gpu) {
                         const DeviceShare share = share_with(pass, assignment, gpu);
                         return fits_buffers(share) && bytes_of(share) <= room_[gpu];
                       });
  }

  std::string explain(const Assignment& own) const {
    const int layers = count_on_gpus(own.layers);
    const int experts = count_on_gpus(own.experts);
    const bool lacks_experts = experts < std::ranges::count_if(
                                             layers_.with_experts, [&](int at) { return at < layers; });
    const bool lacks_output = layers == layers_.count && own.output == kHost;
    if (layers == layers_.count && !lacks_experts && !lacks_output && layers == most_layers_) return "All of it fits.";

    std::string text = fmt::format("{} of its {} layers are placed there", layers, layers_.count);
    if (model_.gpu_layers && layers == most_layers_) text += " (--gpu-layers)";
    if (model_.gpu_layers && layers != most_layers_) {
      text += fmt::format(", and not {}, because layers that share keys and values stay together", most_layers_);
    }
    if (lacks_experts) text += fmt::format(", with the routed experts of {}", experts);
    if (lacks_output) text += ", without the output";
    if (!lacks_experts && !lacks_output && model_.gpu_layers) return text + ".";
    return text + ": no more fits" + pool_clause() + ".";
  }

  std::string pool_clause() const {
    if (model_.passes.front().program.is_encoder()) return {};
    return fmt::format(" with a KV cache for {} tokens", pool_.pages * kPageTokens);
  }

  const ModelNeeds& model_;
  const Device& device_;
  const GpuBytes room_;
  const PoolSize pool_;
  const Layers layers_;
  const int most_layers_;
  PlacedModel placed_;
};

// The first `bytes` of the room, in the order of the GPUs.
GpuBytes first_bytes_of(GpuBytes room, std::uint64_t bytes) {
  for (std::uint64_t& own : room) {
    own = std::min(own, bytes);
    bytes -= own;
  }
  return room;
}

// `models` counts this one and those that are placed after it.
PlacedModel place_on_gpus(const ModelNeeds& model, const Device& device, GpuBytes& room, std::size_t models) {
  const GpuBytes share = first_bytes_of(room, std::reduce(room.begin(), room.end()) / models);
  std::vector<std::pair<GpuBytes, PoolSize>> attempts = {{share, useful_pool(model.demand)}};
  // Only a model that has no other way passes its share, or gives up a useful context.
  if (insists_on_gpus(device, model.gpu_layers)) {
    if (model.gpu_layers) attempts.emplace_back(room, useful_pool(model.demand));
    attempts.emplace_back(share, least_pool(model.demand));
    attempts.emplace_back(room, least_pool(model.demand));
  }
  for (const auto& [bytes, pool] : attempts) {
    if (std::optional<PlacedModel> placed = ModelPlacer(model, device, bytes, pool).place(room))
      return *std::move(placed);
  }
  ModelPlacer(model, device, attempts.back().first, attempts.back().second).refuse_to_place();
}

PlacedModel place_model(const ModelNeeds& model, const Device& device, GpuBytes& room, std::size_t models) {
  if (device.gpu_count() == 0) return place_on_host(model, device, device.choice().reason);
  if (model.gpu_layers == 0) return place_on_host(model, device, "--gpu-layers 0 asks for the CPU.");
  try {
    return place_on_gpus(model, device, room, models);
  } catch (const Error& error) {
    if (insists_on_gpus(device, model.gpu_layers) || !is_gpu_refusal(error)) throw;
    return place_on_host(model, device, fallback_reason(error));
  }
}

// Those that --gpu-layers fixes come first, because they cannot give way.
std::pair<bool, std::int64_t> turn_of(const ModelNeeds& model) {
  const ProgramCost cost = cost_of(model.passes.front().program);
  return {!model.gpu_layers, cost.weight_bytes + cost.idle_expert_bytes};
}

}  // namespace

MemoryDemand DeviceShare::on_top_of(MemoryDemand demand) const {
  demand.weights += held.weights;
  demand.scratch += held.scratch;
  demand.per_page += held.per_page + scratch_per_page;
  demand.per_state_slot += held.per_state_slot;
  return demand;
}

bool PlacedModel::uses(int device) const {
  return device == kHost || std::ranges::any_of(assignments, [&](const Assignment& assignment) {
           return assignment.output == device || std::ranges::count(assignment.layers, device) > 0 ||
                  std::ranges::count(assignment.experts, device) > 0;
         });
}

MemoryDemand PlacedModel::gpu_demand(int device) const {
  return shares[device].on_top_of(without_bytes(demand));
}

MemoryDemand PlacedModel::host_demand(const Device& device) const {
  MemoryDemand sum = shares[kHost].on_top_of(demand);
  for (int gpu = 1; gpu <= device.gpu_count(); ++gpu) {
    if (device.gpu(gpu).type != GpuType::Discrete) sum = shares[gpu].on_top_of(std::move(sum));
  }
  return sum;
}

bool insists_on_gpus(const Device& device, std::optional<int> gpu_layers) {
  return device.choice().named || gpu_layers > 0;
}

bool is_gpu_refusal(const Error& error) {
  return error.status() == Status::ResourceExhausted || error.status() == Status::Unimplemented ||
         error.code() == kDeviceLost || error.code() == kDeviceOutOfMemory;
}

std::string fallback_reason(const Error& error) {
  return fmt::format("The CPU is used in place of a GPU: {}.", error.what());
}

PlacedModel place_on_host(const ModelNeeds& model, const Device& device, std::string reason) {
  PlacedModel placed{model.demand, {}, std::vector<DeviceShare>(device.gpu_count() + 1), std::move(reason)};
  for (const ModelNeeds::Pass& pass : model.passes)
    add_pass(placed, pass, all_on_host(layers_of(pass.program)), device);
  return placed;
}

std::vector<PlacedModel> place_models(std::span<const ModelNeeds> models, const Device& device, GpuBytes& room) {
  std::vector<std::size_t> order(models.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return turn_of(models[index]); });
  std::vector<PlacedModel> placed(models.size());
  std::size_t left = models.size();
  for (const std::size_t index : order) placed[index] = place_model(models[index], device, room, left--);
  return placed;
}

}  // namespace tickwise
