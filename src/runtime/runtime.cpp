#include "runtime/runtime.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/ids.h"
#include "base/log.h"
#include "compute/limits.h"
#include "grammar/compiler.h"
#include "hub/hub.h"
#include "runtime/fingerprint.h"
#include "runtime/model_name.h"
#include "runtime/model_notes.h"
#include "runtime/opened_model.h"
#include "runtime/option_checks.h"

namespace tickwise {
namespace {

// What disk snapshots keep in memory while they wait to be written.
constexpr std::uint64_t kMaxUnwrittenSnapshotBytes = std::uint64_t{128} << 20;

EngineOptions validated(EngineOptions options) {
  validate_options(options);
  return options;
}

// The allocator keeps what parsing a vocabulary has freed, tens of MiB, unless it is told otherwise.
void return_freed_heap() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

// The longest context that the options allow, or 0 for a model that must have no rings: the cache finds a prefix by its
// pages, so some layer has to live in them.
int ring_context_of(const Model& model, const ModelOptions& options) {
  if (std::ranges::all_of(model.program.states, &KvState::window)) return 0;
  const int context = context_asked_of(model, options).value_or(model.trained_context);
  return static_cast<int>(std::min<std::int64_t>(context, options.kv_tokens.value_or(context)));
}

bool is_on_disk(const ModelOptions& model) {
  std::error_code ignored;
  return std::filesystem::exists(model.source, ignored) &&
         (model.draft.empty() || std::filesystem::exists(model.draft, ignored));
}

// The memory that GPUs add to the host's.
std::uint64_t discrete_bytes(const Device& device) {
  std::uint64_t bytes = 0;
  for (const GpuInfo& gpu : device.choice().gpus) bytes += gpu.type == GpuType::Discrete ? gpu.free_bytes : 0;
  return bytes;
}

void log_placement(const ModelInfo& info, const ModelOptions& options, const Device& device) {
  if (device.gpu_driver().kinds().empty()) return;  // This build has no choice to make.
  const bool fell_back = device.gpu_count() > 0 && options.gpu_layers != 0 && info.placement.size() == 1;
  write_log(fell_back ? LogLevel::Warning : LogLevel::Info, "model {}: {}", quote(info.name), info.placement_reason);
}

}  // namespace

std::uint64_t memory_budget_of(const EngineOptions& options) {
  return options.memory ? *options.memory : default_memory_budget();
}

bool takes_snapshots(CacheMode mode) {
  return mode == CacheMode::Snapshot || mode == CacheMode::LiveAndSnapshot;
}

bool keeps_snapshots_on_disk(const EngineOptions& options) {
  return takes_snapshots(options.cache_mode) && !options.cache_dir.empty();
}

Runtime::Runtime(EngineOptions options)
    : options_(validated(std::move(options))),
      device_(select_isa(), options_.threads ? *options_.threads : default_threads(allowed_cpus()), linked_gpu_driver(),
              choose_gpus(options_.device, linked_gpu_driver())),
      budget_(memory_budget_of(options_), device_.threads()),
      gpu_budget_(device_),
      text_memory_(std::make_shared<TextMemory>(budget_.for_requests())),
      entries_(options_.models.size()) {
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const ModelOptions& model = options_.models[index];
    entries_[index].promised = model.load_at_start;
    if (model.load_at_start) {
      measure(index);
    } else if (is_on_disk(model)) {
      try {
        measure(index);
      } catch (const Error& error) {
        write_log(LogLevel::Warning, "model {} will not load: {}", quote(model_name(model)), error.what());
      }
    }
  }
  set_aside_snapshot_memory();
}

void Runtime::measure(std::size_t index) {
  const ModelOptions& options = options_.models[index];
  Entry& entry = entries_[index];
  entry.path = locate_model(options.source, options_.download_progress);
  const Model model = OpenedModel(entry.path, options).model;
  const bool drafts =
      !options.draft.empty() && options_.speculate != Speculation::Off && model.purpose.task == Task::Generate;
  entry.draft_path = drafts ? locate_model(options.draft, options_.download_progress) : std::filesystem::path();

  entry.ring_context = ring_context_of(model, options);
  entry.on_host = place_on_host(needs_of(index, model), device_, device_.choice().reason);
  // Each ring is counted whole, so a small budget serves more short sequences from shared pages.
  MemoryDemand demand = entry.on_host->host_demand(device_);
  if (options.gpu_layers != 0) demand.weights -= std::min(demand.weights, discrete_bytes(device_));
  if (demand.per_state_slot > 0 && !options.state_slots && !budget_.has_room_for_states(demand)) {
    entry.ring_context = 0;
    entry.on_host = place_on_host(needs_of(index, model), device_, device_.choice().reason);
  }
}

BackendOptions Runtime::limits_of(std::size_t index, const Model& model) const {
  BackendOptions limits = batch_limits(model, options_.models[index], options_);
  limits.max_context = entries_[index].ring_context;
  return limits;
}

ModelNeeds Runtime::needs_of(std::size_t index, const Model& model) const {
  const ModelOptions& options = options_.models[index];
  ModelNeeds needs{.demand = {.name = model_name(options),
                              .weights = model.score_head ? model.score_head->dense.size() * sizeof(float) : 0,
                              .tokenizer = model.program.vocabulary() * kTokenizerBytesPerToken,
                              .own_context = model.trained_context,
                              .max_context = context_asked_of(model, options),
                              .kv_tokens = options.kv_tokens,
                              .state_slots = options.state_slots},
                   .gpu_layers = options.gpu_layers};
  add_needs(needs, model.program, limits_of(index, model));
  if (const std::filesystem::path& path = entries_[index].draft_path; !path.empty()) {
    const Model draft = open_draft_model(path, options).model;
    add_needs(needs, draft.program, batch_limits(draft, options, options_));
  }
  return needs;
}

ModelNeeds Runtime::needs_of(std::size_t index) const {
  return needs_of(index, OpenedModel(entries_[index].path, options_.models[index]).model);
}

ModelInfo Runtime::info_of(std::size_t index, const Model& model, const ModelPlan& plan) const {
  const ModelOptions& options = options_.models[index];
  ModelInfo info = describe(model, plan, device_);
  info.notes = model_notes(model, options, limits_of(index, model), plan.allotment);
  if (options.gpu_layers > 0 && device_.gpu_count() == 0)
    info.notes.emplace_back("No GPU is selected, so --gpu-layers is not used.");
  return info;
}

std::vector<std::optional<PlacedModel>> Runtime::place_waiting(std::optional<std::size_t> next, GpuBytes room) const {
  std::vector<std::optional<PlacedModel>> placed(entries_.size());
  std::vector<std::size_t> soon;
  std::vector<std::size_t> later;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].loaded && index != next) continue;
    placed[index] = entries_[index].on_host;
    if (placed[index]) (entries_[index].promised || index == next ? soon : later).push_back(index);
  }
  const auto place = [&](std::span<const std::size_t> indices) {
    if (device_.gpu_count() == 0) return;
    std::vector<ModelNeeds> needs;
    for (const std::size_t index : indices) needs.push_back(needs_of(index));
    std::vector<PlacedModel> models = place_models(needs, device_, room);
    for (std::size_t i = 0; i < indices.size(); ++i) placed[indices[i]] = std::move(models[i]);
  };
  place(soon);
  for (const std::size_t index : later) {
    try {
      place({&index, 1});
    } catch (const Error&) {
      placed[index] = entries_[index].on_host;  // It is told the cause when its own turn comes.
    }
    placed[index]->demand.optional = true;
  }
  return placed;
}

template <class Use>
auto Runtime::with_plan(std::size_t index, const Use& use) {
  const GpuBytes room = gpu_budget_.room();
  const std::vector<std::optional<PlacedModel>> placed = place_waiting(index, room);
  const PlacedModel& own = *placed[index];
  // For want of better, a model that has not been downloaded is taken to be like this one.
  PlacedModel unknown = own;
  unknown.demand.optional = true;
  std::vector<PlacedModel> others;
  for (std::size_t other = 0; other < entries_.size(); ++other) {
    if (other != index && !entries_[other].loaded) others.push_back(placed[other].value_or(unknown));
  }
  std::optional<ModelPlan> fallback;
  try {
    return use(allot_across_devices(own, others, device_, budget_, room));
  } catch (const Error& error) {
    if (!own.uses_gpus() || insists_on_gpus(device_, options_.models[index].gpu_layers) || !is_gpu_refusal(error))
      throw;
    PlacedModel on_host = *entries_[index].on_host;
    on_host.reason = fallback_reason(error);
    try {
      fallback = allot_across_devices(std::move(on_host), others, device_, budget_, room);
    } catch (const Error&) {
      throw Error(error);  // The first cause is the one to cure.
    }
  }
  return use(*fallback);
}

void Runtime::set_aside_snapshot_memory() {
  if (!takes_snapshots(options_.cache_mode)) return;
  std::vector<MemoryDemand> promised;
  std::uint64_t largest_state = 0;
  for (const std::optional<PlacedModel>& placed : place_waiting(std::nullopt, gpu_budget_.room())) {
    if (!placed) continue;
    if (!placed->demand.optional) promised.push_back(placed->host_demand(device_));
    std::uint64_t state = 0;
    for (const DeviceShare& share : placed->shares) state += share.held.per_state_slot;
    largest_state = std::max(largest_state, state);
  }
  const std::uint64_t share = budget_.default_for_snapshots(promised);
  // However small its buffer, the disk store holds a state that it writes and one that it reads.
  const std::uint64_t buffer = std::max(std::min(share, kMaxUnwrittenSnapshotBytes), 2 * largest_state);
  budget_.set_aside_for_snapshots(keeps_snapshots_on_disk(options_) ? buffer : options_.cache_size.value_or(share));
}

ModelInfo Runtime::inspect(std::size_t index) {
  if (!entries_[index].promised) measure(index);
  const ModelOptions& options = options_.models[index];
  const OpenedModel opened(entries_[index].path, options);
  ModelInfo info = with_plan(index, [&](const ModelPlan& plan) { return info_of(index, opened.model, plan); });
  info.has_chat_template = ModelText(opened.files, options).has_chat_template();
  return info;
}

LoadedModel Runtime::load(std::size_t index) {
  Entry& entry = entries_[index];
  if (!entry.promised) measure(index);  // Its files may have changed since the start.
  LoadedModel model = with_plan(index, [&](const ModelPlan& plan) { return read(index, plan); });
  return_freed_heap();
  budget_.take(model.allotment);
  gpu_budget_.take(model.gpu_bytes);
  entry.loaded = true;
  entry.promised = false;
  return model;
}

LoadedModel Runtime::read(std::size_t index, const ModelPlan& plan) {
  const Allotment& allotment = plan.allotment;
  const std::vector<Assignment>& assignments = plan.placed.assignments;
  const ModelOptions& options = options_.models[index];
  const Entry& entry = entries_[index];
  LoadedModel loaded{.allotment = allotment, .gpu_bytes = plan.gpu_bytes};

  // All that needs the metadata comes first, so that it is gone before the weights become resident.
  Program program;
  {
    OpenedModel opened(entry.path, options);
    loaded.text = std::make_shared<const ModelText>(opened.files, options, text_memory_);
    loaded.grammars =
        std::make_shared<grammar::Compiler>(std::shared_ptr<const Tokenizer>(loaded.text, &loaded.text->tokenizer()));
    loaded.info = info_of(index, opened.model, plan);
    loaded.info.loaded = true;
    loaded.info.has_chat_template = loaded.text->has_chat_template();
    if (loaded.text->tokenizer().size() > loaded.info.vocabulary) {
      refuse("{}: the tokenizer has {} tokens, but the weights only {}", entry.path.string(),
             loaded.text->tokenizer().size(), loaded.info.vocabulary);
    }
    loaded.purpose = opened.model.purpose;
    loaded.score_head = std::move(opened.model.score_head);
    loaded.network.limits = limits_of(index, opened.model);
    loaded.fingerprint =
        keeps_snapshots_on_disk(options_) && !opened.model.program.is_encoder()
            ? model_fingerprint(opened.files, options.quantize, opened.model.long_rope, options.kv_type, device_.isa(),
                                rings_of(opened.model.program, loaded.network.limits),
                                placement_summary(device_, op_devices_of(opened.model.program, assignments.front())))
            : std::to_string(random_bits());
    if (allotment.context > opened.model.trained_context) {
      write_log(LogLevel::Warning, "model {} was trained for a context of {} tokens; answers past that may be poor",
                quote(loaded.info.name), opened.model.trained_context);
    }
    log_placement(loaded.info, options, device_);
    for (const std::string& note : loaded.info.notes) {
      write_log(LogLevel::Info, "model {}: {}", quote(loaded.info.name), note);
    }
    for (const auto& file : opened.files.weight_files) file->release(file->bytes());
    program = std::move(opened.model.program);
  }
  std::optional<Program> draft;
  if (!entry.draft_path.empty()) {
    OpenedModel opened = open_draft_model(entry.draft_path, options);
    loaded.draft = Network{.limits = batch_limits(opened.model, options, options_)};
    require_same_vocabulary(loaded.text->tokenizer(), *load_tokenizer(opened.files));
    draft = std::move(opened.model.program);
  }
  return_freed_heap();

  const auto complete = [&](Network& network, Program source, const Assignment& assignment) {
    network.cost = cost_of(source);
    network.vocabulary = source.vocabulary();
    network.output_width = source.output_width();
    network.is_encoder = source.is_encoder();
    network.limits.pages = allotment.pages;
    network.limits.state_slots = needs_state_slots(source, network.limits) ? allotment.state_slots : 0;
    const std::vector<int> op_devices = op_devices_of(source, assignment);
    network.backend = device_.make_backend(std::move(source), op_devices, network.limits);
  };
  complete(loaded.network, std::move(program), assignments.front());
  if (draft) complete(*loaded.draft, std::move(*draft), assignments.back());
  return loaded;
}

void Runtime::unload(std::size_t index, LoadedModel model) {
  budget_.give_back(model.allotment);
  gpu_budget_.give_back(model.gpu_bytes);
  entries_[index].loaded = false;
  model = {};
  return_freed_heap();
}

}  // namespace tickwise
