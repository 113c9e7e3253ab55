#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "telemetry/step_record.h"
#include "tickwise/receipt.h"

namespace tickwise::telemetry {

struct Core;

struct Beginning {
  RequestType type = RequestType::Chat;
  Clock::time_point first_byte = Clock::now();
  // These two are the headers as they came, or empty. One that is not valid counts as absent.
  std::string_view traceparent;
  std::string_view client_request_id;
};

// What a request found in the cache. What it finds again after a preemption does not count.
struct CacheLookup {
  int cached_tokens = 0;
  int restored_tokens = 0;  // The part of cached_tokens that came from snapshots.
  std::optional<CacheMiss> miss;
};

// Counts since the request began, over all its choices.
struct Progress {
  int recomputed_tokens = 0;
  int preemptions = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
};

// One request's life, from Telemetry::begin: the one source of its receipt, metrics, span and log line.
// It is always in exactly one phase, at first Parse. Any thread may call any method, except where one says otherwise.
// Whatever comes after finish() is ignored.
class Timeline {
 public:
  Timeline(std::shared_ptr<Core> core, const Beginning& beginning);
  // Finishes as cancelled, if nobody has finished it.
  ~Timeline();
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  // The response's id, such as "chatcmpl-5f0c9a7be3d21804". It ends with key() in hex.
  const std::string& id() const;
  std::uint64_t key() const;
  std::string caller() const;
  std::string client_request_id() const;

  // --- Before the request is queued. These may lock. ---

  void set_caller(std::string_view name);
  // Ignored if it is not valid, or the request has one already.
  void offer_client_request_id(std::string_view id);
  // A name that Telemetry::add_model has not seen is ignored, so a client's text cannot become a label.
  void set_model(std::string_view name);
  void set_stream(bool stream);
  void set_input_tokens(int tokens);
  // For the span's attributes.
  void set_sampling(std::optional<int> max_tokens, const Sampling& sampling);

  // --- On the step's path: no lock and no allocation. ---

  // Ends the current phase. A phase may come more than once. A time before the last change counts as that time.
  // Entering the phase that it is in only ends a wait().
  void enter(Phase phase, Clock::time_point now = Clock::now());
  // Says why the request gets no work from now on, and keeps the phase. Repeating a reason costs one load.
  void wait(WaitReason reason, Clock::time_point now = Clock::now());
  Phase phase() const;

  // These four come from one thread at a time.
  // The first call marks the admission. A later one can only raise the counts, as when it catches up with a request
  // that computes the same prefix.
  void set_cache(const CacheLookup& lookup);
  void set_progress(const Progress& progress);
  // For every step that ran while the request was in Prefill or Decode, whichever model's it was, with the request's
  // own part of the batch: none if it was skipped. Call it before add_tokens. In other phases it does nothing.
  void add_step(const StepRecord& step, const TokenCounts& own);
  // Tokens of one choice that go to the reader together. The request's first token turns Prefill into Decode.
  void add_tokens(int choice, int count, Clock::time_point now = Clock::now());

  // --- For the reader. ---

  void add_detokenize(double seconds);
  // For the span: "stop", "length" and so on, once for each choice.
  void add_finish_reason(std::string_view reason);

  // Ends the last phase, and makes the metrics, the span and the log line. It locks and allocates, so keep it off the
  // engine's thread. The first call decides, and every call returns the same receipt. `error_code` is Error::code().
  const Receipt& finish(Status outcome, std::string_view error_code = {}, Clock::time_point now = Clock::now());

  // The final receipt, or the one so far.
  Receipt receipt(Clock::time_point now = Clock::now()) const;

  // The time since the last change of phase or reason. A finished request has none.
  struct Stretch {
    Phase phase;
    WaitReason reason;
    Clock::time_point start;
  };
  std::optional<Stretch> open_stretch() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tickwise::telemetry
