#include "runtime/runtime.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/ids.h"
#include "base/log.h"
#include "compute/limits.h"
#include "hub/hub.h"
#include "runtime/fingerprint.h"
#include "runtime/model_name.h"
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

bool has_draft(const ModelOptions& model, const EngineOptions& engine) {
  return !model.draft.empty() && engine.speculate != Speculation::Off;
}

bool is_on_disk(const ModelOptions& model) {
  std::error_code ignored;
  return std::filesystem::exists(model.source, ignored) &&
         (model.draft.empty() || std::filesystem::exists(model.draft, ignored));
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
      device_(select_isa(), options_.threads ? *options_.threads : default_threads(allowed_cpus())),
      budget_(memory_budget_of(options_), device_.threads()),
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
  MemoryDemand demand{.name = model_name(options),
                      .tokenizer = model.program.vocabulary() * kTokenizerBytesPerToken,
                      .own_context = model.trained_context,
                      .max_context = options.max_context,
                      .kv_tokens = options.kv_tokens};
  const auto add = [&](const Program& program) {
    add_demand(demand, program, batch_limits(program, options.kv_type, options_.max_step_tokens), device_);
  };
  add(model.program);
  if (has_draft(options, options_)) {
    entry.draft_path = locate_model(options.draft, options_.download_progress);
    add(OpenedModel(entry.draft_path, options).model.program);
  }
  entry.demand = std::move(demand);
}

void Runtime::set_aside_snapshot_memory() {
  if (!takes_snapshots(options_.cache_mode)) return;
  std::vector<MemoryDemand> promised;
  for (const Entry& entry : entries_) {
    if (entry.promised) promised.push_back(*entry.demand);
  }
  const std::uint64_t share = budget_.default_for_snapshots(promised);
  budget_.set_aside_for_snapshots(keeps_snapshots_on_disk(options_) ? std::min(share, kMaxUnwrittenSnapshotBytes)
                                                                    : options_.cache_size.value_or(share));
}

Allotment Runtime::allot(std::size_t index) const {
  const MemoryDemand& own = *entries_[index].demand;
  std::vector<MemoryDemand> others;
  for (std::size_t other = 0; other < entries_.size(); ++other) {
    const Entry& entry = entries_[other];
    if (other == index || entry.loaded) continue;
    // For want of better, a model that has not been downloaded is taken to be like this one.
    others.push_back(entry.demand.value_or(own));
    others.back().optional = !entry.promised;
  }
  return budget_.allot(own, others);
}

ModelInfo Runtime::inspect(std::size_t index) {
  if (!entries_[index].promised) measure(index);
  const ModelOptions& options = options_.models[index];
  const OpenedModel opened(entries_[index].path, options);
  ModelInfo info = describe(opened.model, *entries_[index].demand, allot(index));
  info.has_chat_template = ModelText(opened.files, options).has_chat_template();
  return info;
}

LoadedModel Runtime::load(std::size_t index) {
  Entry& entry = entries_[index];
  if (!entry.promised) measure(index);  // Its files may have changed since the start.
  LoadedModel model = read(index, allot(index));
  return_freed_heap();
  budget_.take(model.allotment);
  entry.loaded = true;
  entry.promised = false;
  return model;
}

LoadedModel Runtime::read(std::size_t index, const Allotment& allotment) {
  const ModelOptions& options = options_.models[index];
  const Entry& entry = entries_[index];
  LoadedModel loaded{.allotment = allotment};

  // All that needs the metadata comes first, so that it is gone before the weights become resident.
  Program program;
  {
    OpenedModel opened(entry.path, options);
    loaded.text = std::make_shared<const ModelText>(opened.files, options, text_memory_);
    loaded.info = describe(opened.model, *entry.demand, allotment);
    loaded.info.loaded = true;
    loaded.info.has_chat_template = loaded.text->has_chat_template();
    if (loaded.text->tokenizer().size() > loaded.info.vocabulary) {
      refuse("{}: the tokenizer has {} tokens, but the weights only {}", entry.path.string(),
             loaded.text->tokenizer().size(), loaded.info.vocabulary);
    }
    loaded.fingerprint =
        keeps_snapshots_on_disk(options_)
            ? model_fingerprint(opened.files, options.quantize, opened.model.long_rope, options.kv_type, device_.isa())
            : std::to_string(random_bits());
    if (allotment.context > opened.model.trained_context) {
      write_log(LogLevel::Warning, "model {} was trained for a context of {} tokens; answers past that may be poor",
                quote(loaded.info.name), opened.model.trained_context);
    }
    for (const auto& file : opened.files.weight_files) file->release(file->bytes());
    program = std::move(opened.model.program);
  }
  std::optional<Program> draft;
  if (has_draft(options, options_)) {
    OpenedModel opened(entry.draft_path, options);
    require_same_vocabulary(loaded.text->tokenizer(), *load_tokenizer(opened.files));
    draft = std::move(opened.model.program);
  }
  return_freed_heap();

  const auto make_network = [&](Program source) {
    Network network{.limits = batch_limits(source, options.kv_type, options_.max_step_tokens),
                    .cost = cost_of(source),
                    .vocabulary = source.vocabulary()};
    network.limits.pages = allotment.pages;
    network.backend = device_.make_backend(std::move(source), network.limits);
    return network;
  };
  loaded.network = make_network(std::move(program));
  if (draft) loaded.draft = make_network(std::move(*draft));
  return loaded;
}

void Runtime::unload(std::size_t index, LoadedModel model) {
  budget_.give_back(model.allotment);
  entries_[index].loaded = false;
  model = {};
  return_freed_heap();
}

}  // namespace tickwise
