#include "runtime/opened_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "compute/limits.h"

namespace tickwise {
namespace {

// Each type's share of the parameters, largest first.
std::string tensor_type_shares(const Program& program) {
  std::map<TensorType, double> values;
  double total = 0;
  for (const Matrix* matrix : distinct_matrices(program)) {
    const double count = static_cast<double>(matrix->rows()) * matrix->columns();
    values[matrix->type] += count;
    total += count;
  }
  std::vector<std::pair<TensorType, double>> shares(values.begin(), values.end());
  std::ranges::stable_sort(shares, std::greater(), &std::pair<TensorType, double>::second);
  std::string text;
  for (const auto& [type, count] : shares) {
    text += fmt::format("{}{} {}%", text.empty() ? "" : ", ", type_info(type).name, std::lround(100 * count / total));
  }
  return text;
}

DevicePlan device_plan_of(const ModelPlan& plan, const Device& device, int index) {
  const std::vector<Assignment>& assignments = plan.placed.assignments;
  const Assignment& own = assignments.front();
  const auto held_of = [&](const std::vector<int>& pieces) {
    return static_cast<int>(std::ranges::count(pieces, index));
  };
  const auto first = std::ranges::find(own.layers, index);
  const DeviceShare& share = plan.placed.shares[index];
  const int pages = plan.allotment.pages;
  DevicePlan held{.first_layer = first == own.layers.end() ? 0 : static_cast<int>(first - own.layers.begin()),
                  .layers = held_of(own.layers),
                  .expert_layers = held_of(own.experts),
                  .output = own.output == index,
                  .draft_layers = assignments.size() > 1 ? held_of(assignments.back().layers) : 0,
                  .memory = {.weights = share.held.weights,
                             .kv_pool = pages * share.held.per_page,
                             .scratch = share.held.scratch + pages * share.scratch_per_page,
                             .state_slots = plan.allotment.state_slots * share.held.per_state_slot}};
  if (index == kHost) {
    held.id = "cpu";
    held.name = processor_name().value_or("unknown");
    held.memory.weights += plan.placed.demand.weights;
    held.memory.tokenizer = plan.placed.demand.tokenizer;
  } else {
    held.id = device.gpu(index).id;
    held.name = device.gpu(index).name;
    held.shares_host_memory = device.gpu(index).type != GpuType::Discrete;
  }
  return held;
}

}  // namespace

OpenedModel::OpenedModel(const std::filesystem::path& path, const ModelOptions& options)
    : files(open_model_files(path)),
      model(build_model(files, {options.quantize, options.max_context, options.task, options.pooling})) {}

OpenedModel open_draft_model(const std::filesystem::path& path, const ModelOptions& target) {
  OpenedModel draft(path, {.quantize = target.quantize, .max_context = target.max_context});
  if (const Task task = draft.model.purpose.task; task != Task::Generate) {
    refuse("{}: a draft model must generate text, but this one's task is to {}", path.string(), name_of(task));
  }
  return draft;
}

std::optional<int> context_asked_of(const Model& model, const ModelOptions& options) {
  if (!options.max_context || model.purpose.task == Task::Generate) return options.max_context;
  return std::min(*options.max_context, model.trained_context);
}

BackendOptions batch_limits(const Model& model, const ModelOptions& options, const EngineOptions& engine) {
  // Products are at full speed well before 1,024 rows. Logits are the largest scratch: keep them to 64 MiB.
  constexpr int kStepTokens = 1024;
  constexpr int kLogitValues = 16 << 20;
  BackendOptions limits{.max_tokens = engine.max_step_tokens.value_or(kStepTokens), .kv_type = options.kv_type};
  if (model.program.is_encoder()) {
    limits.max_tokens = std::max(limits.max_tokens, context_asked_of(model, options).value_or(model.trained_context));
  }
  limits.max_logit_rows = limits.max_tokens;
  if (model.purpose.task == Task::Generate) {
    limits.max_logit_rows = std::min(limits.max_tokens, std::clamp(kLogitValues / model.program.vocabulary(), 16, 256));
    if (engine.speculate != Speculation::Off) limits.max_tentative = kMaxTentativeTokens;
  }
  return limits;
}

std::vector<bool> rings_of(const Program& program, const BackendOptions& limits) {
  std::vector<bool> rings(program.states.size());
  for (std::size_t state = 0; state < rings.size(); ++state)
    rings[state] = ring_pages(program.states[state], limits) > 0;
  return rings;
}

void add_needs(ModelNeeds& needs, Program program, BackendOptions limits) {
  const MemoryDemand& demand = needs.demand;
  const int context = demand.max_context.value_or(demand.own_context);
  if (const std::optional<int> positions = program.position_limit()) {
    // The warm-up fills a page.
    if (*positions < kPageTokens)
      refuse("model {}: {} learned positions are fewer than the {} that are needed", quote(demand.name), *positions,
             kPageTokens);
    if (*positions < context) {
      refuse("model {}: {} learned positions cannot serve a context of {} tokens; set --max-context to at most {}",
             quote(demand.name), *positions, context, *positions);
    }
  }
  // Scratch may grow with the longest sequence that the pool can hold.
  limits.pages = program.is_encoder() ? 0 : divide_up(context, kPageTokens);
  limits.state_slots = needs_state_slots(program, limits) ? 1 : 0;
  needs.passes.push_back({std::move(program), limits});
}

ModelInfo describe(const Model& model, const ModelPlan& plan, const Device& device) {
  const Allotment& allotment = plan.allotment;
  std::vector<DevicePlan> placement;
  std::uint64_t page_bytes = 0;
  for (int index = kHost; index <= device.gpu_count(); ++index) {
    if (plan.placed.uses(index)) placement.push_back(device_plan_of(plan, device, index));
    page_bytes += plan.placed.shares[index].held.per_page;
  }
  const ProgramCost cost = cost_of(model.program);
  const bool embeds = model.purpose.task == Task::Embed;
  return {.name = plan.placed.demand.name,
          .architecture = model.architecture,
          .tensor_types = tensor_type_shares(model.program),
          .parameters = cost.parameters,
          .layers = model.layers,
          .vocabulary = model.program.vocabulary(),
          .max_context = allotment.context,
          .kv_tokens = std::int64_t{allotment.pages} * kPageTokens,
          .task = model.purpose.task,
          .pooling = embeds ? std::optional(model.purpose.pooling) : std::nullopt,
          .embedding_dimensions = embeds ? model.program.output_width() : 0,
          .state_slots = allotment.state_slots,
          .memory = placement.front().memory,
          .placement = placement,
          .placement_reason = plan.placed.reason,
          .operations_per_token = cost.operations_per_token,
          .operations_per_sample = cost.operations_per_logit_row,
          .operations_per_attended = cost.operations_per_attended,
          .weight_bytes_per_token = cost.weight_bytes,
          .kv_bytes_per_token = static_cast<std::int64_t>(page_bytes / kPageTokens)};
}

}  // namespace tickwise
