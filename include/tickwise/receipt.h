#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tickwise/error.h"
#include "tickwise/options.h"

// Where one request's time went. docs/observability.md describes every field.
namespace tickwise {

// One value for each enumerator of Key, whose last one is Last.
template <auto Last, class Value>
struct EnumArray {
  using Key = decltype(Last);
  static constexpr std::size_t kSize = static_cast<std::size_t>(Last) + 1;

  static constexpr std::array<Key, kSize> keys() {
    std::array<Key, kSize> all{};
    for (std::size_t index = 0; index < kSize; ++index) all[index] = static_cast<Key>(index);
    return all;
  }
  constexpr Value& operator[](Key key) { return values[static_cast<std::size_t>(key)]; }
  constexpr const Value& operator[](Key key) const { return values[static_cast<std::size_t>(key)]; }

  std::array<Value, kSize> values{};
};

enum class RequestType : std::uint8_t { Chat, Completion, Embedding, Rerank };

// Pending is received and not yet queued.
enum class RequestState : std::uint8_t { Pending, Waiting, Running, Preempted, Finished };

enum class Phase : std::uint8_t {
  Parse,
  Template,
  Tokenize,
  Grammar,
  Queue,
  Cache,
  Prefill,
  Decode,
  Preempted,
  Respond,
};
template <class Value>
using PerPhase = EnumArray<Phase::Respond, Value>;

// Why a request got no work.
enum class WaitReason : std::uint8_t {
  Step,           // Nothing holds it back but the step that is running.
  KvMemory,       // The page pool has no room for it, or for one ahead of it.
  OtherPrompts,   // The step's room for prompt tokens went to other requests.
  BatchFull,      // Other requests' answers fill the batch.
  LatencyTarget,  // Running streams leave no time for a prompt.
  SharedPrefix,   // Another request is computing a prefix that it will reuse.
  SlowReader,     // Its own client has not read what was sent.
};
template <class Value>
using PerWaitReason = EnumArray<WaitReason::SlowReader, Value>;

enum class CacheSource : std::uint8_t { None, Live, Snapshot };
enum class MissReason : std::uint8_t { Cold, Diverged, Evicted, NoState, Disabled };

struct CacheMiss {
  MissReason reason = MissReason::Cold;
  int at_token = 0;  // The index of the first prompt token that differs from the cache, or that it no longer had.
  bool operator==(const CacheMiss&) const = default;
};

struct Receipt {
  std::string id;
  RequestType type = RequestType::Chat;
  std::string model;     // Empty if the request ended before it had one.
  std::string caller;    // The API key's name. May be empty.
  std::string trace_id;  // 32 hex digits, or empty.
  // What the caller or a router called the request. May be empty, and need not be unique.
  std::string client_request_id;
  double started = 0;  // Unix time in seconds.
  bool stream = false;
  RequestState state = RequestState::Pending;
  std::optional<Status> outcome;  // Unset until it has finished.
  std::string error_code;         // Error::code(). May be empty.

  int input_tokens = 0;  // Always cached_tokens + prefill_tokens.
  int cached_tokens = 0;
  int prefill_tokens = 0;
  int output_tokens = 0;
  int recomputed_tokens = 0;

  // Unset where they do not apply.
  std::optional<double> ttft_ms;
  std::optional<double> itl_avg_ms;
  std::optional<double> itl_p99_ms;
  std::optional<double> prefill_tokens_per_second;
  std::optional<double> decode_tokens_per_second;
  std::optional<double> e2e_tokens_per_second;

  double e2e_ms = 0;
  PerPhase<double> phases_ms;      // Adds up to e2e_ms.
  PerWaitReason<double> queue_ms;  // Adds up to the queue phase.
  double paused_ms = 0;            // The part of prefill + decode spent waiting for the client to read.
  struct {
    double backend = 0;
    double sync = 0;
    double overhead = 0;
  } engine_ms;  // Adds up to prefill + decode.
  struct {
    double others_prefill = 0;
    double others_decode = 0;
  } shared_ms;  // An estimate.

  struct {
    CacheMode mode = CacheMode::Off;
    CacheSource source = CacheSource::None;
    std::optional<CacheMiss> miss;
  } cache;
  struct {
    int drafted = 0;
    int accepted = 0;
  } speculation;
  int preemptions = 0;
  std::string verdict;
};

// One line of JSON: the `stats` of a response.
std::string to_json(const Receipt& receipt);
// The value of a Server-Timing header.
std::string to_server_timing(const Receipt& receipt);

// As the JSON and the metrics' labels spell them.
std::string_view name_of(RequestType type);
std::string_view name_of(RequestState state);
std::string_view name_of(Phase phase);
std::string_view name_of(WaitReason reason);
std::string_view name_of(CacheMode mode);
std::string_view name_of(CacheSource source);
std::string_view name_of(MissReason reason);

}  // namespace tickwise
