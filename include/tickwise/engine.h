#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tickwise/devices.h"
#include "tickwise/options.h"
#include "tickwise/request.h"
#include "tickwise/result.h"
#include "tickwise/stats.h"

namespace tickwise {

// A submitted request. One thread at a time reads its events. Destroying it cancels the request.
// A request whose events pile up unread is paused, so a slow reader holds a bounded buffer.
class Generation {
 public:
  virtual ~Generation() = default;

  // The id of its receipt.
  virtual const std::string& id() const = 0;
  // The name of the model that serves it.
  virtual const std::string& model() const = 0;

  // Waits for the next event. Returns nothing once the Final has been read.
  virtual std::optional<Event> next() = 0;

  // Returns the next event if there is one now.
  virtual std::optional<Event> poll() = 0;

  // `notify` is called when poll() may have something new, on the engine's thread: it must only wake the reader.
  // It is called at once if events already wait, and never after the Generation's destructor has returned.
  virtual void on_ready(std::function<void()> notify) = 0;

  // From any thread. Work stops within one step, and the Final still arrives.
  virtual void cancel() = 0;
};

// Serves requests for one or more models. Every method may be called from any thread, and throws Error.
class Engine {
 public:
  // Loads the models that are to be loaded at start, downloading them first where needed.
  explicit Engine(EngineOptions options);
  // Ends the requests that are in flight with Status::Unavailable.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Checks, renders and tokenises the request on the calling thread, then queues it.
  std::unique_ptr<Generation> submit(Request request);
  // Likewise, for the next of a batch that is read only once all of it is submitted. `previous` is this engine's.
  // Echoes that overfill the queue by themselves are refused with InvalidArgument, since no retry would help.
  std::unique_ptr<Generation> submit(Request request, const Generation& previous);
  // Likewise. A model whose Task is another refuses with InvalidArgument and the code "wrong_model_type".
  std::unique_ptr<Generation> embed(EmbeddingRequest request);
  std::unique_ptr<Generation> rerank(RerankRequest request);

  std::vector<Token> tokenize(std::string_view model, const Prompt& prompt) const;
  std::string detokenize(std::string_view model, const std::vector<Token>& tokens) const;
  std::string apply_template(std::string_view model, const Chat& chat) const;

  // The name of the configured model that a request for `model` would get.
  std::string resolve(std::string_view model) const;
  // Every configured model, loaded or not.
  std::vector<ModelInfo> models() const;
  // Both take a configured model's name and wait until done. Unloading lets the model's requests finish first.
  void load(std::string_view model);
  void unload(std::string_view model);
  // Forgets every cached page that no running request holds, and every snapshot, on disk too. Waits for a step's end.
  void clear_cache();

  EngineInfo info() const;
  // The back end that its loaded models use, and each device's memory now. Never waits for a step.
  Backends backends() const;
  // Never waits for a step.
  EngineStats stats() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The bytes of the memory budget that are set aside for a server's request bodies and what it makes of them.
std::uint64_t memory_for_bodies(const EngineOptions& options);

// Reads a model's description and memory plan without loading its weights. Takes options.models.front().
ModelInfo inspect_model(const EngineOptions& options);

}  // namespace tickwise
