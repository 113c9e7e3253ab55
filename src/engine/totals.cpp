#include "engine/totals.h"

#include <boost/json/value.hpp>

#include "telemetry/telemetry.h"

namespace tickwise {

EngineStats totals_of(const telemetry::Telemetry& telemetry) {
  const boost::json::object stats = telemetry.stats(std::nullopt);
  const auto count = [&](const char* path) { return stats.at("engine").at_pointer(path).to_number<std::int64_t>(); };
  return {.requests_waiting = count("/requests/waiting"),
          .requests_running = count("/requests/running") + count("/requests/preempted"),
          .requests_finished = count("/requests/finished"),
          .pages_free = count("/kv_blocks/free"),
          .pages_in_use = count("/kv_blocks/in_use"),
          .pages_cached = count("/kv_blocks/cached"),
          .steps = count("/steps"),
          .computed_tokens = count("/tokens/computed"),
          .generated_tokens = count("/tokens/generated"),
          .preemptions = count("/preemptions"),
          .drafted_tokens = count("/tokens/drafted"),
          .accepted_tokens = count("/tokens/accepted")};
}

}  // namespace tickwise
