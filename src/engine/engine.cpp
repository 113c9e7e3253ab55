#include "tickwise/engine.h"

#include <deque>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "engine/prompt.h"
#include "engine/reader.h"
#include "engine/step_loop.h"
#include "runtime/model_name.h"
#include "runtime/runtime.h"

namespace tickwise {
namespace {

// What a caller's thread needs of a loaded model.
struct Serving {
  ModelId id = 0;
  ModelInfo info;
  std::shared_ptr<const ModelText> text;
};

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
  std::mutex change_mutex;  // Held through a whole load or unload. It guards `loaded`.
  std::optional<LoadedModel> loaded;

 private:
  mutable std::mutex serving_mutex_;
  std::shared_ptr<const Serving> serving_;  // Null unless it takes requests.
};

}  // namespace

struct Engine::State {
  explicit State(EngineOptions options) : runtime(std::move(options)), loop(runtime) {
    for (const ModelOptions& model : runtime.options().models) places.emplace_back(places.size(), model_name(model));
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

  void read_weights(Place& place) {
    const std::lock_guard lock(runtime_mutex);
    place.loaded = runtime.load(place.index);
  }

  void free_weights(Place& place) {
    const std::lock_guard lock(runtime_mutex);
    runtime.unload(place.index, *std::exchange(place.loaded, std::nullopt));
  }

  Runtime runtime;
  std::mutex runtime_mutex;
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
  const std::shared_ptr<const Serving> model = state_->serving(request.model);
  state_->loop.require_room();
  const auto prepared = std::make_shared<const PreparedRequest>(
      prepare_request(std::move(request), model->info.name, model->text, model->info.max_context));
  return make_reader(prepared, state_->loop.submit(model->id, prepared));
}

std::vector<Token> Engine::tokenize(std::string_view model, const Prompt& prompt) const {
  return encode_prompt(*state_->serving(model)->text, prompt);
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
  state_->read_weights(place);
  try {
    const ModelId id = state_->loop.add_model(*place.loaded);
    place.replace_serving(std::make_shared<const Serving>(Serving{id, place.loaded->info, place.loaded->text}));
  } catch (...) {
    state_->free_weights(place);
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

EngineInfo Engine::info() const {
  const Device& device = state_->runtime.device();
  const MemoryBudget& budget = state_->runtime.budget();
  return {.instruction_set = std::string(isa_name(device.isa())),
          .threads = device.threads(),
          .memory_budget = budget.total(),
          .snapshot_memory = budget.for_snapshots(),
          .reserved_memory = budget.reserve()};
}

EngineStats Engine::stats() const {
  return state_->loop.stats();
}

ModelInfo inspect_model(const EngineOptions& options) {
  EngineOptions first = options;
  if (first.models.size() > 1) first.models.resize(1);
  for (ModelOptions& model : first.models) model.load_at_start = true;
  return Runtime(std::move(first)).inspect(0);
}

}  // namespace tickwise
