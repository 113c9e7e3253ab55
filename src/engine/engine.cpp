#include "tickwise/engine.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "engine/device_report.h"
#include "engine/devices.h"
#include "engine/faults.h"
#include "engine/prepared_batch.h"
#include "engine/prompt.h"
#include "engine/reader.h"
#include "engine/step_loop.h"
#include "engine/totals.h"
#include "runtime/model_name.h"
#include "runtime/runtime.h"
#include "telemetry/telemetry.h"

namespace tickwise {
namespace {

struct Serving : ServedModel {
  ModelId id = 0;
};

EngineOptions with_telemetry(EngineOptions options) {
  if (!options.telemetry) options.telemetry = std::make_shared<telemetry::Telemetry>();
  return options;
}

RequestType type_of(const Request& request) {
  return std::holds_alternative<Chat>(request.prompt) ? RequestType::Chat : RequestType::Completion;
}

// A configured model.
struct Place {
  Place(std::size_t index, std::string name) : index(index), name(std::move(name)) {}

  std::shared_ptr<const Serving> serving() const {
    const std::lock_guard lock(serving_mutex_);
    return serving_;
  }

  std::shared_ptr<const Serving> replace_serving(std::shared_ptr<const Serving> serving) {
    const std::lock_guard lock(serving_mutex_);
    return std::exchange(serving_, std::move(serving));
  }

  const std::size_t index;
  const std::string name;
  std::mutex change_mutex;  // Held through a whole load or unload. Changing `loaded` takes runtime_mutex too.
  std::optional<LoadedModel> loaded;

 private:
  mutable std::mutex serving_mutex_;
  std::shared_ptr<const Serving> serving_;  // Null unless it takes requests.
};

}  // namespace

struct Engine::State {
  explicit State(EngineOptions options) : runtime(with_telemetry(std::move(options))), loop(runtime) {
    for (const ModelOptions& model : runtime.options().models) places.emplace_back(places.size(), model_name(model));
    for (const Place& place : places) telemetry().add_model(place.name);
    telemetry().set_cache_mode(runtime.options().cache_mode);
    telemetry().set_instruction_set(isa_name(runtime.device().isa()));
    telemetry().set_memory(telemetry::Device::Cpu, telemetry::MemoryKind::Snapshots, runtime.budget().for_snapshots());
  }

  telemetry::Telemetry& telemetry() const { return *runtime.options().telemetry; }

  // Needs runtime_mutex.
  void report_memory() {
    std::vector<DevicePlan> plans;
    for (const Place& place : places) {
      if (place.loaded) std::ranges::copy(place.loaded->info.placement, std::back_inserter(plans));
    }
    device_report.set_memory(plans);
  }

  Place& named(std::string_view model) {
    for (Place& place : places) {
      if (place.name == model) return place;
    }
    // The other names are not listed: the caller may have no right to know them.
    throw Error(Status::InvalidArgument,
                model.empty() ? "model: must be given, because several models are served"
                              : fmt::format("model: there is no model named {}", quote(model)),
                "model", "model_not_found");
  }

  Place& requested(std::string_view model) { return places.size() == 1 ? places.front() : named(model); }

  std::shared_ptr<const Serving> serving(std::string_view model) {
    const Place& place = requested(model);
    if (std::shared_ptr<const Serving> serving = place.serving()) return serving;
    throw Error(Status::Unavailable, fmt::format("model {} is not loaded", quote(place.name)), "model",
                "model_not_loaded");
  }

  BatchLimits batch_limits() { return {runtime.budget().for_requests(), runtime.device().threads()}; }

  // `limits` go to the prepare_request for this kind of request.
  template <class AnyRequest, class... Limits>
  std::unique_ptr<Generation> submit(RequestType type, AnyRequest request, const Generation* previous,
                                     const Limits&... limits) {
    if (!request.timeline) request.timeline = telemetry().begin({type});
    const std::shared_ptr<telemetry::Timeline> timeline = request.timeline;
    try {
      timeline->set_caller(request.caller.name);
      timeline->set_model(requested(request.model).name);
      const std::shared_ptr<const Serving> model = serving(request.model);
      loop.require_room();
      const auto prepared = std::make_shared<PreparedRequest>(prepare_request(std::move(request), *model, limits...));
      if (previous != nullptr) prepared->earlier_echo_bytes = echo_bytes_up_to(*previous);
      return make_reader(prepared, loop.submit(model->id, prepared));
    } catch (const Error& error) {
      timeline->finish(error.status(), error.code());
      throw;
    } catch (const std::exception&) {
      timeline->finish(Status::Unknown);
      throw;
    }
  }

  void read_weights(Place& place) {
    const std::lock_guard lock(runtime_mutex);
    place.loaded = runtime.load(place.index);
    report_memory();
  }

  void free_weights(Place& place) {
    const std::lock_guard lock(runtime_mutex);
    runtime.unload(place.index, *std::exchange(place.loaded, std::nullopt));
    report_memory();
  }

  Runtime runtime;
  std::mutex runtime_mutex;
  DeviceReport device_report{telemetry()};
  std::mutex
      rerank_mutex;  // The query is copied for each document, so one being prepared can fill the requests' share.
  std::deque<Place> places;
  StepLoop loop;  // Last, so that its thread ends before the models do.
};

Engine::Engine(EngineOptions options) : state_(std::make_unique<State>(std::move(options))) {
  for (const Place& place : state_->places) {
    if (state_->runtime.options().models[place.index].load_at_start) load(place.name);
  }
}

Engine::~Engine() = default;

std::unique_ptr<Generation> Engine::submit(Request request) {
  const RequestType type = type_of(request);
  return state_->submit(type, std::move(request), nullptr);
}

std::unique_ptr<Generation> Engine::submit(Request request, const Generation& previous) {
  const RequestType type = type_of(request);
  return state_->submit(type, std::move(request), &previous);
}

std::unique_ptr<Generation> Engine::embed(EmbeddingRequest request) {
  return state_->submit(RequestType::Embedding, std::move(request), nullptr, state_->batch_limits());
}

std::unique_ptr<Generation> Engine::rerank(RerankRequest request) {
  const std::lock_guard lock(state_->rerank_mutex);
  return state_->submit(RequestType::Rerank, std::move(request), nullptr, state_->batch_limits());
}

std::vector<Token> Engine::tokenize(std::string_view model, const Prompt& prompt) const {
  const std::shared_ptr<const Serving> serving = state_->serving(model);
  const auto* raw = std::get_if<Text>(&prompt);
  const bool is_input = raw != nullptr && raw->add_special_tokens && serving->info.task != Task::Generate;
  return is_input ? encode_input(*serving, raw->text) : encode_prompt(*serving->text, prompt);
}

std::string Engine::detokenize(std::string_view model, const std::vector<Token>& tokens) const {
  const std::shared_ptr<const Serving> serving = state_->serving(model);
  require_known_tokens(serving->text->tokenizer(), tokens, "tokens");
  return serving->text->tokenizer().decode(tokens);
}

std::string Engine::apply_template(std::string_view model, const Chat& chat) const {
  return state_->serving(model)->text->render(chat).text;
}

std::string Engine::resolve(std::string_view model) const {
  return state_->requested(model).name;
}

std::vector<ModelInfo> Engine::models() const {
  std::vector<ModelInfo> models;
  for (const Place& place : state_->places) {
    const std::shared_ptr<const Serving> serving = place.serving();
    models.push_back(serving ? serving->info : ModelInfo{.name = place.name});
  }
  return models;
}

void Engine::load(std::string_view model) {
  Place& place = state_->named(model);
  const std::lock_guard lock(place.change_mutex);
  if (place.loaded) return;
  state_->loop.require_devices();
  try {
    state_->read_weights(place);
    const ModelId id = state_->loop.add_model(*place.loaded);
    state_->device_report.set_peaks(place.loaded->info);
    place.replace_serving(std::make_shared<const Serving>(Serving{*place.loaded, id}));
  } catch (const std::exception& cause) {
    if (const Error* loss = as_device_loss(cause)) state_->loop.lose_device(*loss);
    if (place.loaded) state_->free_weights(place);
    throw;
  }
}

void Engine::unload(std::string_view model) {
  Place& place = state_->named(model);
  const std::lock_guard lock(place.change_mutex);
  if (!place.loaded) return;
  const ModelId id = place.replace_serving(nullptr)->id;
  state_->loop.remove_model(id);
  state_->free_weights(place);
}

void Engine::clear_cache() {
  state_->loop.clear_cache();
}

EngineInfo Engine::info() const {
  const Device& device = state_->runtime.device();
  const MemoryBudget& budget = state_->runtime.budget();
  return {.instruction_set = std::string(isa_name(device.isa())),
          .threads = device.threads(),
          .memory_budget = budget.total(),
          .snapshot_memory = budget.for_snapshots(),
          .reserved_memory = budget.reserve()};
}

Backends Engine::backends() const {
  return backends_in_use(state_->runtime.device(), models());
}

EngineStats Engine::stats() const {
  return totals_of(state_->telemetry());
}

std::uint64_t memory_for_bodies(const EngineOptions& options) {
  return MemoryBudget(memory_budget_of(options), 1).for_requests();
}

ModelInfo inspect_model(const EngineOptions& options) {
  EngineOptions first = options;
  if (first.models.size() > 1) first.models.resize(1);
  for (ModelOptions& model : first.models) model.load_at_start = true;
  return Runtime(std::move(first)).inspect(0);
}

}  // namespace tickwise
