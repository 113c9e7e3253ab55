#include "tickwise/c_api.h"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "library/json_input.h"
#include "library/json_output.h"
#include "telemetry/documents.h"
#include "telemetry/json_text.h"
#include "telemetry/telemetry.h"
#include "tickwise/engine.h"
#include "tickwise/log.h"

struct tickwise_error {
  explicit tickwise_error(const tickwise::Error& cause) : cause(cause), status(status_name(cause.status())) {}

  tickwise::Error cause;
  std::string status;
};

struct tickwise_engine {
  explicit tickwise_engine(tickwise::EngineOptions options)
      : telemetry(options.telemetry), engine(std::move(options)) {}

  std::shared_ptr<tickwise::telemetry::Telemetry> telemetry;
  tickwise::Engine engine;
};

struct tickwise_event {
  explicit tickwise_event(tickwise::Event read) : event(std::move(read)), json(tickwise::library::event_json(event)) {
    if (const auto* final = std::get_if<tickwise::Final>(&event); final != nullptr && final->error) {
      error.emplace(*final->error);
    }
  }

  tickwise::Event event;
  std::string json;
  std::optional<tickwise_error> error;
};

struct tickwise_generation {
  std::unique_ptr<tickwise::Generation> generation;
  std::optional<tickwise_event> last_read;
};

namespace tickwise::library {
namespace {

// For when not even an error can be allocated. It is never freed.
tickwise_error* const kOutOfMemory = new tickwise_error(Error(Status::ResourceExhausted, "out of memory"));

tickwise_error* current_error() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      return new tickwise_error(error);
    } catch (const std::bad_alloc&) {
      return kOutOfMemory;
    } catch (const std::exception& cause) {
      return new tickwise_error(Error(Status::Unknown, cause.what()));
    } catch (...) {
      return new tickwise_error(Error(Status::Unknown, "an exception of an unknown type"));
    }
  } catch (...) {
    return kOutOfMemory;
  }
}

template <class Action>
tickwise_error* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

template <class Value>
Value* given(Value* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("{} is NULL", name);
  return pointer;
}

// Sets the output to what `make` returns, or to NULL if that throws.
template <class Value, class Make>
tickwise_error* produce(Value** output, const Make& make) noexcept {
  return guarded([&] {
    *given(output, "the place for the result") = nullptr;
    *output = make();
  });
}

template <class Describe>
tickwise_error* describe(const tickwise_engine* engine, char** json, const Describe& text_of) noexcept {
  return produce(json, [&] {
    const std::string text = text_of(*given(engine, "engine"));
    auto copy = std::make_unique<char[]>(text.size() + 1);
    text.copy(copy.get(), text.size());
    return copy.release();
  });
}

template <class AnyRequest>
tickwise_error* submit(tickwise_engine* engine, const char* request, tickwise_generation** generation,
                       AnyRequest (*read)(std::string_view),
                       std::unique_ptr<Generation> (Engine::*method)(AnyRequest)) noexcept {
  return produce(generation, [&] {
    auto made = std::make_unique<tickwise_generation>();
    made->generation = (given(engine, "engine")->engine.*method)(read(given(request, "request")));
    return made.release();
  });
}

tickwise_error* read_event(tickwise_generation* generation, const tickwise_event** event,
                           std::optional<Event> (Generation::*method)()) noexcept {
  return produce(event, [&]() -> const tickwise_event* {
    std::optional<Event> read = (*given(generation, "generation")->generation.*method)();
    return read ? &generation->last_read.emplace(std::move(*read)) : nullptr;
  });
}

DownloadProgress reporting_to(tickwise_progress progress, void* context) {
  return [progress, context](std::string_view file, std::uint64_t done, std::uint64_t total) {
    if (progress(context, std::string(file).c_str(), done, total) != 0) {
      fail(Status::Cancelled, "the download was cancelled");
    }
  };
}

template <class Kind>
const Kind* event_as(const tickwise_event* event) {
  return event != nullptr ? std::get_if<Kind>(&event->event) : nullptr;
}

void set_log(std::string_view lowest, tickwise_log_sink sink, void* context) {
  static constexpr auto kLevels = std::to_array({"info", "warning", "error"});
  const auto found = std::find(kLevels.begin(), kLevels.end(), lowest);
  if (found == kLevels.end()) refuse("the log level must be info, warning or error, not {}", quote(lowest));
  set_log_level(static_cast<LogLevel>(found - kLevels.begin()));
  const LogSink forward = [sink, context](LogLevel level, std::string_view message) {
    sink(context, kLevels[static_cast<std::size_t>(level)], std::string(message).c_str());
  };
  set_log_sink(sink != nullptr ? forward : nullptr);
}

}  // namespace

extern "C" {

const char* tickwise_version() noexcept {
  return TICKWISE_VERSION;
}

const char* tickwise_error_message(const tickwise_error* error) noexcept {
  return error != nullptr ? error->cause.what() : "";
}

const char* tickwise_error_status(const tickwise_error* error) noexcept {
  return error != nullptr ? error->status.c_str() : "OK";
}

const char* tickwise_error_code(const tickwise_error* error) noexcept {
  return error != nullptr ? error->cause.code().c_str() : "";
}

const char* tickwise_error_field(const tickwise_error* error) noexcept {
  return error != nullptr ? error->cause.field().c_str() : "";
}

void tickwise_error_free(tickwise_error* error) noexcept {
  if (error != kOutOfMemory) delete error;
}

tickwise_error* tickwise_open(const char* model, const char* options, tickwise_progress progress, void* context,
                              tickwise_engine** engine) noexcept {
  return produce(engine, [&] {
    EngineOptions read = read_engine_options(given(model, "model"), options != nullptr ? options : "{}");
    if (progress != nullptr) read.download_progress = reporting_to(progress, context);
    read.telemetry = std::make_shared<telemetry::Telemetry>();
    return std::make_unique<tickwise_engine>(std::move(read)).release();
  });
}

void tickwise_close(tickwise_engine* engine) noexcept {
  delete engine;
}

tickwise_error* tickwise_stats(const tickwise_engine* engine, char** json) noexcept {
  return describe(engine, json, [](const tickwise_engine& open) {
    boost::json::object stats = open.telemetry->stats(std::nullopt);
    stats["backend"] = telemetry::backend_json(open.engine.backends());
    return telemetry::json_text(stats);
  });
}

tickwise_error* tickwise_backend(const tickwise_engine* engine, char** json) noexcept {
  return describe(engine, json, [](const tickwise_engine& open) {
    return telemetry::json_text(telemetry::backend_json(open.engine.backends()));
  });
}

tickwise_error* tickwise_model(const tickwise_engine* engine, char** json) noexcept {
  return describe(engine, json, [](const tickwise_engine& open) { return model_json(open.engine.models().front()); });
}

void tickwise_json_free(char* json) noexcept {
  delete[] json;
}

tickwise_error* tickwise_generate(tickwise_engine* engine, const char* request,
                                  tickwise_generation** generation) noexcept {
  return submit<Request>(engine, request, generation, read_completion, &Engine::submit);
}

tickwise_error* tickwise_chat(tickwise_engine* engine, const char* request, tickwise_generation** generation) noexcept {
  return submit<Request>(engine, request, generation, read_chat, &Engine::submit);
}

tickwise_error* tickwise_embed(tickwise_engine* engine, const char* request,
                               tickwise_generation** generation) noexcept {
  return submit(engine, request, generation, read_embedding, &Engine::embed);
}

tickwise_error* tickwise_rerank(tickwise_engine* engine, const char* request,
                                tickwise_generation** generation) noexcept {
  return submit(engine, request, generation, read_rerank, &Engine::rerank);
}

tickwise_error* tickwise_next(tickwise_generation* generation, const tickwise_event** event) noexcept {
  return read_event(generation, event, &Generation::next);
}

tickwise_error* tickwise_poll(tickwise_generation* generation, const tickwise_event** event) noexcept {
  return read_event(generation, event, &Generation::poll);
}

tickwise_error* tickwise_on_ready(tickwise_generation* generation, void (*notify)(void* context),
                                  void* context) noexcept {
  return guarded([&] {
    const std::function<void()> forward = [notify, context] { notify(context); };
    given(generation, "generation")->generation->on_ready(notify != nullptr ? forward : nullptr);
  });
}

void tickwise_cancel(tickwise_generation* generation) noexcept {
  if (generation != nullptr) generation->generation->cancel();
}

void tickwise_generation_free(tickwise_generation* generation) noexcept {
  delete generation;
}

const char* tickwise_event_type(const tickwise_event* event) noexcept {
  return event != nullptr ? type_of(event->event) : "";
}

const char* tickwise_event_json(const tickwise_event* event) noexcept {
  return event != nullptr ? event->json.c_str() : "null";
}

const char* tickwise_event_text(const tickwise_event* event, size_t* size) noexcept {
  const auto* delta = event_as<Delta>(event);
  if (size != nullptr) *size = delta != nullptr ? delta->text.size() : 0;
  return delta != nullptr ? delta->text.c_str() : "";
}

const float* tickwise_event_vector(const tickwise_event* event, size_t input, size_t* size) noexcept {
  const auto* embeddings = event_as<Embeddings>(event);
  const bool exists = embeddings != nullptr && input < embeddings->vectors.size();
  if (size != nullptr) *size = exists ? embeddings->vectors[input].size() : 0;
  return exists ? embeddings->vectors[input].data() : nullptr;
}

const tickwise_error* tickwise_event_error(const tickwise_event* event) noexcept {
  return event != nullptr && event->error ? &*event->error : nullptr;
}

tickwise_error* tickwise_set_log(const char* lowest, tickwise_log_sink sink, void* context) noexcept {
  return guarded([&] { set_log(given(lowest, "lowest"), sink, context); });
}

}  // extern "C"

}  // namespace tickwise::library
