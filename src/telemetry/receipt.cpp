#include "tickwise/receipt.h"

#include <fmt/format.h>

#include "base/json.h"
#include "telemetry/json_text.h"

namespace tickwise {
namespace {

json::value text_or_null(std::string_view text) {
  return text.empty() ? json::value() : json::value(text);
}

json::object cache_use_json(const Receipt& receipt) {
  json::object cache{{"mode", name_of(receipt.cache.mode)}, {"source", name_of(receipt.cache.source)}};
  json::value& miss = cache["miss"];
  if (const auto& found = receipt.cache.miss) {
    miss = json::object{{"reason", name_of(found->reason)}, {"at_token", found->at_token}};
  }
  return cache;
}

}  // namespace

std::string to_json(const Receipt& receipt) {
  using telemetry::by_name;
  using telemetry::or_null;
  return telemetry::json_text(
      json::object{{"id", receipt.id},
                   {"type", name_of(receipt.type)},
                   {"model", text_or_null(receipt.model)},
                   {"caller", text_or_null(receipt.caller)},
                   {"trace_id", text_or_null(receipt.trace_id)},
                   {"client_request_id", text_or_null(receipt.client_request_id)},
                   {"started", receipt.started},
                   {"stream", receipt.stream},
                   {"state", name_of(receipt.state)},
                   {"outcome", text_or_null(receipt.outcome ? status_name(*receipt.outcome) : "")},
                   {"error_code", text_or_null(receipt.error_code)},
                   {"input_tokens", receipt.input_tokens},
                   {"cached_tokens", receipt.cached_tokens},
                   {"prefill_tokens", receipt.prefill_tokens},
                   {"output_tokens", receipt.output_tokens},
                   {"recomputed_tokens", receipt.recomputed_tokens},
                   {"ttft_ms", or_null(receipt.ttft_ms)},
                   {"itl_avg_ms", or_null(receipt.itl_avg_ms)},
                   {"itl_p99_ms", or_null(receipt.itl_p99_ms)},
                   {"e2e_ms", receipt.e2e_ms},
                   {"prefill_tokens_per_second", or_null(receipt.prefill_tokens_per_second)},
                   {"decode_tokens_per_second", or_null(receipt.decode_tokens_per_second)},
                   {"e2e_tokens_per_second", or_null(receipt.e2e_tokens_per_second)},
                   {"phases_ms", by_name(receipt.phases_ms)},
                   {"queue_ms", by_name(receipt.queue_ms)},
                   {"paused_ms", receipt.paused_ms},
                   {"engine_ms", json::object{{"backend", receipt.engine_ms.backend},
                                              {"sync", receipt.engine_ms.sync},
                                              {"overhead", receipt.engine_ms.overhead}}},
                   {"shared_ms", json::object{{"others_prefill", receipt.shared_ms.others_prefill},
                                              {"others_decode", receipt.shared_ms.others_decode}}},
                   {"cache", cache_use_json(receipt)},
                   {"speculation",
                    json::object{{"drafted", receipt.speculation.drafted}, {"accepted", receipt.speculation.accepted}}},
                   {"preemptions", receipt.preemptions},
                   {"verdict", receipt.verdict}});
}

std::string to_server_timing(const Receipt& receipt) {
  std::string header;
  for (const Phase phase : PerPhase<double>::keys()) {
    if (receipt.phases_ms[phase] > 0)
      header += fmt::format("{};dur={:.3f}, ", name_of(phase), receipt.phases_ms[phase]);
  }
  return header + fmt::format("total;dur={:.3f}", receipt.e2e_ms);
}

}  // namespace tickwise
