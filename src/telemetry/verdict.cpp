#include "telemetry/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace tickwise::telemetry {
namespace {

constexpr double kLeastShare = 0.1;
constexpr std::size_t kMostCauses = 3;

struct Cause {
  double ms = 0;
  std::string text;
  bool always = false;  // Worth a word however small its share.
};

std::string counted(int count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Cause prefill_cause(const Receipt& receipt, double ms) {
  Cause cause{ms, "computing " + counted(receipt.prefill_tokens, "prompt token")};
  if (!receipt.cache.miss) return cause;
  const auto [reason, at_token] = *receipt.cache.miss;
  switch (reason) {
    case MissReason::Cold:
      cause.text += " that the cache had not seen";
      break;
    case MissReason::Diverged:
      cause.text += fmt::format(" as the prompt differs from the cached one at token {}", at_token);
      cause.always = receipt.prefill_tokens > receipt.cached_tokens;
      break;
    case MissReason::Evicted:
      cause.text +=
          fmt::format(" as the cached prefix was evicted from token {} on (--kv-tokens, --cache-size)", at_token);
      cause.always = true;
      break;
    case MissReason::NoState:
      cause.text += fmt::format(" as the model's state at token {} was not saved", at_token);
      break;
    case MissReason::Disabled:
      cause.text += receipt.cache.mode == CacheMode::Off ? " with the cache off (--cache-mode)"
                                                         : " as the cache holds no logprobs (echo)";
      break;
  }
  return cause;
}

std::vector<Cause> causes_of(const Receipt& receipt) {
  const PerPhase<double>& phases = receipt.phases_ms;
  const PerWaitReason<double>& queue = receipt.queue_ms;
  const auto [others_prefill, others_decode] = receipt.shared_ms;
  // The receipt does not say in which of the two phases others took their part, so both give in proportion.
  const double running = phases[Phase::Prefill] + phases[Phase::Decode];
  const double own =
      running > 0 ? std::max(0.0, 1 - (others_prefill + others_decode + receipt.paused_ms) / running) : 0;
  // The latency target shortens what a prompt takes from a running stream, but not the wait for one's own turn.
  const bool stalled = others_prefill > queue[WaitReason::OtherPrompts];
  return {
      {phases[Phase::Parse], "receiving and parsing the request"},
      {phases[Phase::Template], "rendering the chat template"},
      {phases[Phase::Tokenize], "tokenizing the prompt"},
      {phases[Phase::Grammar], "compiling the grammar"},
      {queue[WaitReason::Step], "waiting for the running step to end (--max-step-tokens)"},
      {queue[WaitReason::KvMemory], "waiting for KV memory (--kv-tokens)"},
      {queue[WaitReason::BatchFull], "waiting for room in a full batch (--max-step-tokens)"},
      {queue[WaitReason::LatencyTarget], "waiting while running streams kept their pace (--latency-target-ms)"},
      {queue[WaitReason::SharedPrefix], "waiting for another request to compute a shared prefix"},
      {queue[WaitReason::SlowReader] + receipt.paused_ms, "waiting for the client to read"},
      {queue[WaitReason::OtherPrompts] + others_prefill,
       fmt::format("behind other requests' prompts{}", stalled ? " (--latency-target-ms)" : "")},
      {others_decode, "sharing steps with other requests' answers"},
      {phases[Phase::Cache], "fetching cached pages"},
      prefill_cause(receipt, phases[Phase::Prefill] * own),
      {phases[Phase::Decode] * own, "generating " + counted(receipt.output_tokens, "token")},
      {phases[Phase::Preempted],
       fmt::format("preempted {} for KV memory, with {} computed again (--kv-tokens)",
                   counted(receipt.preemptions, "time"), counted(receipt.recomputed_tokens, "token")),
       receipt.preemptions > 0},
      {phases[Phase::Respond], "sending the answer"},
  };
}

std::string shares_of(const Receipt& receipt) {
  std::vector<Cause> causes = causes_of(receipt);
  std::ranges::stable_sort(causes, std::greater(), &Cause::ms);
  std::vector<std::string> named;
  for (const Cause& cause : causes) {
    const double share = receipt.e2e_ms > 0 ? cause.ms / receipt.e2e_ms : 0;
    const bool main = named.empty() || (share >= kLeastShare && named.size() < kMostCauses);
    if (main || cause.always) named.push_back(fmt::format("{:.0f}% {}", 100 * share, cause.text));
  }
  return fmt::to_string(fmt::join(named, ", "));
}

// Of a request that never got as far as the queue.
std::string_view refusal_of(const Receipt& receipt) {
  switch (receipt.outcome.value_or(Status::Ok)) {
    case Status::InvalidArgument:
      if (receipt.error_code == "wrong_model_type") return "refused: the model serves another kind of request";
      if (receipt.error_code != "context_length_exceeded") return "refused: the request is not valid";
      return receipt.type == RequestType::Embedding || receipt.type == RequestType::Rerank
                 ? "refused: a text is too long for the model (truncate)"
                 : "refused: the prompt is too long (--max-context)";
    case Status::ResourceExhausted:
      if (receipt.error_code == "queue_full") return "refused: the queue was full (--max-queue, --memory)";
      if (receipt.error_code == "rate_limit_exceeded")
        return "refused: the key is over its rate limit (--api-key-file)";
      return "refused: the server was at one of its limits";
    case Status::Unauthenticated:
      return "refused: the API key is missing or wrong";
    case Status::Unimplemented:
      return "refused: the server does not implement this";
    case Status::Unavailable:
      if (receipt.phases_ms[Phase::Queue] > 0) return "";
      return receipt.error_code == "device_lost" ? "refused: a GPU has been lost"
                                                 : "refused: the server or the model was loading or shutting down";
    default:
      return "";
  }
}

std::string_view opening_of(const Receipt& receipt) {
  const std::optional<Status> outcome = receipt.outcome;
  if (!outcome) return "so far: ";
  if (outcome == Status::Ok) return "";
  if (outcome == Status::Cancelled) return "cancelled: ";
  if (outcome == Status::DeadlineExceeded) return "timed out: ";
  if (receipt.error_code == "device_lost") return "stopped by the loss of a GPU: ";
  if (receipt.error_code == "device_out_of_memory") return "stopped as a GPU ran out of memory (--gpu-layers): ";
  if (outcome == Status::Unavailable) return "stopped by a shutdown: ";
  return "failed: ";
}

}  // namespace

std::string verdict_of(const Receipt& receipt) {
  if (const std::string_view refusal = refusal_of(receipt); !refusal.empty()) return std::string(refusal);
  return fmt::format("{}{}", opening_of(receipt), shares_of(receipt));
}

}  // namespace tickwise::telemetry
