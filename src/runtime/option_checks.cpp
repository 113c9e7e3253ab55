#include "runtime/option_checks.h"

#include <climits>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "runtime/model_name.h"

namespace tickwise {
namespace {

void require_range(std::string_view flag, std::optional<std::int64_t> value, std::int64_t least, std::int64_t most) {
  if (value && (*value < least || *value > most)) {
    refuse("{} must be between {} and {}, not {}", flag, least, most, *value);
  }
}

}  // namespace

void validate_options(const EngineOptions& options) {
  require_range("--threads", options.threads, 1, 1024);
  require_range("--max-step-tokens", options.max_step_tokens, 1, 16384);
  require_range("--max-queue", options.max_queue, 1, 1 << 20);
  if (options.latency_target_ms && !(*options.latency_target_ms > 0)) {
    refuse("--latency-target-ms must be above 0, not {}", *options.latency_target_ms);
  }
  if (!options.cache_dir.empty() && (options.cache_mode == CacheMode::Off || options.cache_mode == CacheMode::Live)) {
    write_log(LogLevel::Warning, "--cache-dir is not used, because this --cache-mode takes no snapshots");
  }
  if (options.models.empty()) refuse("no model was given");

  std::set<std::string> names;
  for (const ModelOptions& model : options.models) {
    if (model.source.empty()) refuse("a model's source is empty");
    require_range("--max-context", model.max_context, 2, 1 << 24);
    require_range("--kv-tokens", model.kv_tokens, 2, 1 << 30);
    require_range("--state-slots", model.state_slots, 1, 4096);
    require_range("--gpu-layers", model.gpu_layers, 0, INT_MAX);
    if (model.max_context && model.kv_tokens && *model.kv_tokens < *model.max_context) {
      refuse("--kv-tokens ({}) must hold at least --max-context ({})", *model.kv_tokens, *model.max_context);
    }
    const auto [name, is_new] = names.insert(model_name(model));
    if (!is_new) refuse("two models are named {}; give one another name with --alias", quote(*name));
  }
}

}  // namespace tickwise
