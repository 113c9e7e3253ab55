#include <fmt/format.h>

#include "telemetry/request_key.h"
#include "telemetry/step_record.h"

// How the public documents spell each enumerator.
namespace tickwise {
namespace {

template <auto Last, class... Names>
std::string_view spell(decltype(Last) key, Names... names) {
  using Table = EnumArray<Last, const char*>;
  static_assert(sizeof...(Names) == Table::kSize);
  return Table{{names...}}[key];
}

}  // namespace

std::string_view name_of(RequestType type) {
  return spell<RequestType::Rerank>(type, "chat", "completion", "embedding", "rerank");
}

std::string_view name_of(RequestState state) {
  return spell<RequestState::Finished>(state, "pending", "waiting", "running", "preempted", "finished");
}

std::string_view name_of(Phase phase) {
  return spell<Phase::Respond>(phase, "parse", "template", "tokenize", "grammar", "queue", "cache", "prefill", "decode",
                               "preempted", "respond");
}

std::string_view name_of(WaitReason reason) {
  return spell<WaitReason::SlowReader>(reason, "step", "kv_memory", "other_prompts", "batch_full", "latency_target",
                                       "shared_prefix", "slow_reader");
}

std::string_view name_of(CacheMode mode) {
  return spell<CacheMode::LiveAndSnapshot>(mode, "off", "live", "snapshot", "live+snapshot");
}

std::string_view name_of(CacheSource source) {
  return spell<CacheSource::Snapshot>(source, "none", "live", "snapshot");
}

std::string_view name_of(MissReason reason) {
  return spell<MissReason::Disabled>(reason, "cold", "diverged", "evicted", "no_state", "disabled");
}

namespace telemetry {

std::string_view name_of(Device device) {
  return spell<Device::Gpu>(device, "cpu", "gpu");
}

std::string_view name_of(Stage stage) {
  return spell<Stage::CacheInsert>(stage, "schedule", "cache_query", "draft", "prepare_input", "model",
                                   "logits_processing", "sampling", "cache_insert");
}

std::string_view name_of(OpKind op) {
  return spell<OpKind::Graph>(op, "embed", "project", "normalize", "rope_and_cache", "attention",
                              "bidirectional_attention", "gated_delta", "gate", "mlp", "experts", "logits", "graph");
}

std::string_view name_of(MemoryKind kind) {
  return spell<MemoryKind::Snapshots>(kind, "weights", "kv_pool", "scratch", "tokenizer", "state_slots", "snapshots");
}

std::string RequestKey::id() const {
  return fmt::format("{}-{:016x}", spell<RequestType::Rerank>(type, "chatcmpl", "cmpl", "embd", "rerank"), bits);
}

}  // namespace telemetry
}  // namespace tickwise
