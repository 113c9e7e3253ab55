#include "engine/warm_up.h"

#include <algorithm>
#include <array>

#include "runtime/opened_model.h"

namespace tickwise {
namespace {

// What the runtime takes for granted of the scheduler.
static_assert(kMaxDraftTokens <= kMaxTentativeTokens);
static_assert(running_sequences(kFewStateSlots) == 4 && running_sequences(kCrowdStateSlots) == 16);

struct Round {
  int tokens;
  int logit_rows;
};

// The first pays for page faults and waking threads, and is not recorded.
constexpr Round kRounds[] = {{1, 1}, {1, 1}, {4, 4}, {8, 8}, {kPageTokens, 1}};

// A slow model skips the larger rounds; the cost model goes on learning from real steps.
constexpr double kMostSeconds = 1;

ExecutorSpec spec_of(const Network& network) {
  return {.pages = network.limits.pages,
          .max_tokens = network.limits.max_tokens,
          .max_logit_rows = network.limits.max_logit_rows,
          .page_bytes = network.backend->page_bytes(),
          .cost = network.cost,
          .state_slots = network.limits.state_slots,
          .state_bytes =
              network.limits.state_slots > 0 ? network.backend->state_bytes(network.limits.pages * kPageTokens) : 0,
          .is_encoder = network.is_encoder};
}

Timing time_round(const Network& network, Round round, const TimeSource& now) {
  const std::array<Token, kPageTokens> tokens{};
  const PageId page = 0;
  const int count = std::min(round.tokens, network.limits.max_tokens);
  const int rows = std::min({round.logit_rows, count, network.limits.max_logit_rows});
  const Batch batch = {{.tokens = std::span(tokens).first(count),
                        .logit_rows = rows,
                        .pages = std::span(&page, network.is_encoder ? 0 : 1),
                        .state_slot = network.limits.state_slots > 0 ? 0 : kNoStateSlot}};
  // A GPU builds a graph and compiles kernels for a shape that is new to it, which says nothing of later steps.
  if (network.backend->gpu_report() != nullptr) network.backend->run(batch);
  const double start = now();
  network.backend->run(batch);
  return {shape_of(batch), now() - start};
}

}  // namespace

WarmUp::WarmUp(const LoadedModel& model)
    : model_(model), spec_{.target = spec_of(model.network), .fingerprint = model.fingerprint} {
  // Texts to embed seldom come again, and would crowd chats out of the store.
  spec_.uses_store = model.purpose.task == Task::Generate;
  if (model.draft) spec_.draft = spec_of(*model.draft);
}

bool WarmUp::advance(const TimeSource& now) {
  const auto run = [&](const Network& network, ExecutorSpec& spec) {
    const Timing timing = time_round(network, kRounds[round_], now);
    spent_ += timing.seconds;
    if (round_ > 0) spec.warm_up.push_back(timing);
  };
  run(model_.network, spec_.target);
  if (model_.draft) run(*model_.draft, *spec_.draft);
  ++round_;
  return round_ == std::size(kRounds) || (round_ > 1 && spent_ > kMostSeconds);
}

void measure_peaks(LoadedModel& model) {
  const Peaks host = model.network.backend->measure_peaks();
  model.info.peak_bytes_per_second = host.bytes_per_second;
  model.info.peak_operations_per_second = host.operations_per_second;
  const Peaks gpu = model.network.backend->measure_gpu_peaks();
  model.info.gpu_peak_bytes_per_second = gpu.bytes_per_second;
  model.info.gpu_peak_operations_per_second = gpu.operations_per_second;
}

}  // namespace tickwise
