#include "telemetry/timeline.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/ids.h"
#include "telemetry/core.h"
#include "telemetry/finished_request.h"
#include "telemetry/phase_clock.h"
#include "telemetry/sketch.h"
#include "telemetry/times.h"
#include "telemetry/verdict.h"

namespace tickwise::telemetry {
namespace {

// What the engine's thread has learnt. It keeps its own copy, and publishes it whole.
struct EngineFacts {
  bool admitted = false;
  CacheLookup cache;
  Progress progress;
  int output_tokens = 0;
  std::int64_t first_token = 0;  // Microseconds from the first byte.
  // Seconds.
  double backend = 0, sync = 0, others_prefill = 0, others_decode = 0, latency_target = 0;
};

// These characters need no quoting in a log line, a header or a page.
bool is_request_id(std::string_view text) {
  constexpr std::size_t kMaxBytes = 128;
  constexpr std::string_view kAllowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.:=+/@";
  return text.size() <= kMaxBytes && text.find_first_not_of(kAllowed) == std::string_view::npos;
}

RequestState state_of(const PhaseClock::Position& position) {
  if (position.stopped) return RequestState::Finished;
  if (position.phase < Phase::Queue) return RequestState::Pending;
  if (position.phase == Phase::Queue) return RequestState::Waiting;
  return position.phase == Phase::Preempted ? RequestState::Preempted : RequestState::Running;
}

CacheSource source_of(const CacheLookup& lookup) {
  if (lookup.cached_tokens == 0) return CacheSource::None;
  return lookup.restored_tokens > 0 ? CacheSource::Snapshot : CacheSource::Live;
}

double to_ms(std::int64_t microseconds) {
  return static_cast<double>(microseconds) / 1000;
}

std::optional<double> per_second(int tokens, double ms) {
  return tokens > 0 && ms > 0 ? std::optional(tokens / ms * 1000) : std::nullopt;
}

std::optional<double> prefill_rate(const Receipt& receipt) {
  return per_second(receipt.prefill_tokens, receipt.phases_ms[Phase::Prefill]);
}

void fill_phases(Receipt& receipt, const PhaseClock::Reading& clock) {
  receipt.state = state_of(clock.position);
  receipt.e2e_ms = to_ms(clock.total);
  for (const Phase phase : clock.spent.keys()) {
    std::int64_t sum = 0;
    for (const std::int64_t spent : clock.spent[phase].values) sum += spent;
    receipt.phases_ms[phase] = to_ms(sum);
  }
  for (const WaitReason reason : receipt.queue_ms.keys()) {
    receipt.queue_ms[reason] = to_ms(clock.spent[Phase::Queue][reason]);
  }
  receipt.paused_ms =
      to_ms(clock.spent[Phase::Prefill][WaitReason::SlowReader] + clock.spent[Phase::Decode][WaitReason::SlowReader]);
}

void fill_work(Receipt& receipt, const EngineFacts& facts) {
  receipt.cached_tokens = facts.cache.cached_tokens;
  receipt.prefill_tokens = receipt.input_tokens - receipt.cached_tokens;
  receipt.output_tokens = facts.output_tokens;
  receipt.recomputed_tokens = facts.progress.recomputed_tokens;
  receipt.preemptions = facts.progress.preemptions;
  receipt.speculation = {facts.progress.drafted_tokens, facts.progress.accepted_tokens};
  receipt.cache.source = source_of(facts.cache);
  receipt.cache.miss = facts.cache.miss;

  const double prefill = receipt.phases_ms[Phase::Prefill];
  const double decode = receipt.phases_ms[Phase::Decode];
  if (facts.output_tokens > 0) receipt.ttft_ms = to_ms(facts.first_token);
  if (facts.output_tokens > 0) receipt.prefill_tokens_per_second = prefill_rate(receipt);
  receipt.decode_tokens_per_second = per_second(facts.output_tokens - 1, decode);
  receipt.e2e_tokens_per_second = per_second(facts.output_tokens, receipt.e2e_ms);

  // A request's first step starts before its prefill does, so whole steps can add up to a little more than there is.
  const double running = prefill + decode;
  auto& [backend, sync, overhead] = receipt.engine_ms;
  backend = std::min(facts.backend * 1000, running);
  sync = std::min(facts.sync * 1000, running - backend);
  overhead = running - backend - sync;
  const double shared = (facts.others_prefill + facts.others_decode) * 1000;
  const double room = std::max(0.0, running - receipt.paused_ms);
  const double scale = shared > room ? room / shared : 1;
  receipt.shared_ms = {facts.others_prefill * 1000 * scale, facts.others_decode * 1000 * scale};
}

}  // namespace

struct Timeline::State {
  State(std::shared_ptr<Core> shared, const Beginning& beginning)
      : core(std::move(shared)),
        key{random_bits() | 1, beginning.type},
        id(key.id()),
        start(beginning.first_byte),
        start_unix_nanoseconds(unix_nanoseconds(start)),
        parent(parse_traceparent(beginning.traceparent)),
        model(&core->metrics.no_model) {
    if (parent) {
      trace = parent->trace;
    } else if (core->options.otlp.traces) {
      trace = {random_bits() | 1, random_bits()};
    }
    last_token.fill(-1);
    if (is_request_id(beginning.client_request_id)) client_request_id = beginning.client_request_id;
  }

  std::int64_t offset(Clock::time_point time) const {
    return std::max<std::int64_t>(microseconds_between(start, time), 0);
  }
  Clock::time_point time_at(std::int64_t offset) const { return start + std::chrono::microseconds(offset); }
  bool finished() const { return clock.position().stopped; }
  Exemplar exemplar(double value, std::int64_t offset) const {
    return {key, trace, value, start_unix_nanoseconds + offset * 1000};
  }

  void record(const std::optional<PhaseClock::Change>& change) const {
    if (!change) return;
    const auto& [before, after] = *change;
    if (state_of(before) != state_of(after)) {
      ++core->metrics.requests_by_state[state_of(after)];
      --core->metrics.requests_by_state[state_of(before)];
    }
    if (after.since == before.since) return;
    core->recorder.slices.push({key, time_at(before.since), time_at(after.since), before.phase, before.reason});
  }

  void add_gap(double seconds, std::int64_t offset) {
    gaps.add(seconds);
    model.load()->token_gap.observe(exemplar(seconds, offset));
    core->metrics.recent_token_gaps.add(seconds, time_at(offset));
  }

  // Needs the mutex. It has no outcome and no verdict.
  Receipt draft_receipt(const PhaseClock::Reading& reading, const EngineFacts& known) const {
    Receipt receipt{.id = id,
                    .type = key.type,
                    .model = model.load()->name,
                    .caller = caller,
                    .trace_id = trace.empty() ? "" : trace.hex(),
                    .client_request_id = client_request_id,
                    .started = static_cast<double>(start_unix_nanoseconds) / 1e9,
                    .stream = stream,
                    .input_tokens = input_tokens};
    receipt.cache.mode = core->metrics.cache_mode;
    fill_phases(receipt, reading);
    fill_work(receipt, known);
    if (const Sketch::Moments moments = gaps.moments(); moments.count > 0) {
      receipt.itl_avg_ms = moments.mean * 1000;
      receipt.itl_p99_ms = *gaps.quantile(0.99) * 1000;
    }
    return receipt;
  }

  const std::shared_ptr<Core> core;
  const RequestKey key;
  const std::string id;
  const Clock::time_point start;
  const std::int64_t start_unix_nanoseconds;
  const std::optional<TraceParent> parent;
  TraceId trace;

  PhaseClock clock;
  std::atomic<ModelMetrics*> model;
  std::atomic<bool> stream{false};
  std::atomic<int> input_tokens{0};
  std::atomic<double> detokenize_seconds{0};

  // Only the engine's thread writes these, and only it reads the first two.
  EngineFacts facts;
  std::array<std::int64_t, kMaxChoices> last_token;
  Latest<EngineFacts> published;
  Sketch gaps;

  mutable std::mutex mutex;  // Guards the rest. The engine's thread never takes it, and its holder takes no other.
  std::string caller;
  std::string client_request_id;
  RequestSettings settings;
  std::vector<std::string> finish_reasons;
  std::optional<Receipt> final;
};

Timeline::Timeline(std::shared_ptr<Core> core, const Beginning& beginning)
    : state_(std::make_unique<State>(std::move(core), beginning)) {
  state_->core->requests.open(*this, state_->key);
  ++state_->core->metrics.requests_by_state[RequestState::Pending];
}

Timeline::~Timeline() {
  try {
    finish(Status::Cancelled);
  } catch (const std::exception&) {
    state_->core->requests.forget(*this);
  }
}

const std::string& Timeline::id() const {
  return state_->id;
}

std::uint64_t Timeline::key() const {
  return state_->key.bits;
}

std::string Timeline::caller() const {
  const std::lock_guard lock(state_->mutex);
  return state_->caller;
}

std::string Timeline::client_request_id() const {
  const std::lock_guard lock(state_->mutex);
  return state_->client_request_id;
}

void Timeline::offer_client_request_id(std::string_view id) {
  const std::lock_guard lock(state_->mutex);
  if (!state_->final && state_->client_request_id.empty() && is_request_id(id)) state_->client_request_id = id;
}

void Timeline::set_caller(std::string_view name) {
  const std::lock_guard lock(state_->mutex);
  if (!state_->final) state_->caller = name;
}

void Timeline::set_model(std::string_view name) {
  if (ModelMetrics* model = state_->core->metrics.find_model(name)) state_->model = model;
}

void Timeline::set_stream(bool stream) {
  state_->stream = stream;
}

void Timeline::set_input_tokens(int tokens) {
  state_->input_tokens = tokens;
}

void Timeline::set_sampling(std::optional<int> max_tokens, const Sampling& sampling) {
  const std::lock_guard lock(state_->mutex);
  state_->settings = {max_tokens, sampling.temperature, sampling.top_p};
}

void Timeline::enter(Phase phase, Clock::time_point now) {
  state_->record(state_->clock.change(phase, WaitReason::Step, state_->offset(now)));
}

void Timeline::wait(WaitReason reason, Clock::time_point now) {
  state_->record(state_->clock.change(std::nullopt, reason, state_->offset(now)));
}

Phase Timeline::phase() const {
  return state_->clock.position().phase;
}

void Timeline::set_cache(const CacheLookup& lookup) {
  if (state_->finished()) return;
  EngineFacts& facts = state_->facts;
  ModelMetrics& model = *state_->model;
  if (!std::exchange(facts.admitted, true)) {
    facts.cache.miss = lookup.miss;
    model.prompt_tokens += state_->input_tokens;
    ++model.cache_hits[source_of(lookup)];
    if (lookup.miss) ++model.cache_misses[lookup.miss->reason];
    model.prefix_match.observe(lookup.cached_tokens);
  }
  CacheLookup& known = facts.cache;
  const int gained = std::max(0, lookup.cached_tokens - known.cached_tokens);
  const int restored = std::clamp(lookup.restored_tokens - known.restored_tokens, 0, gained);
  known.cached_tokens += gained;
  known.restored_tokens += restored;
  model.cached_tokens[CacheSource::Live] += gained - restored;
  model.cached_tokens[CacheSource::Snapshot] += restored;
  state_->published.store(facts);
}

void Timeline::set_progress(const Progress& progress) {
  if (state_->finished()) return;
  ModelMetrics& model = *state_->model;
  const auto raise = [&](int Progress::*count, Counter& total) {
    int& known = state_->facts.progress.*count;
    if (progress.*count <= known) return;
    total += progress.*count - known;
    known = progress.*count;
  };
  raise(&Progress::recomputed_tokens, model.recomputed_tokens);
  raise(&Progress::preemptions, model.preemptions);
  raise(&Progress::drafted_tokens, model.drafted_tokens);
  raise(&Progress::accepted_tokens, model.accepted_tokens);
  state_->published.store(state_->facts);
}

void Timeline::add_step(const StepRecord& step, const TokenCounts& own) {
  const PhaseClock::Position position = state_->clock.position();
  if (position.stopped || (position.phase != Phase::Prefill && position.phase != Phase::Decode)) return;
  // A paused request would not have run in any case, so the others take nothing from it.
  if (position.reason == WaitReason::SlowReader && own.total() == 0) return;
  EngineFacts& facts = state_->facts;
  facts.backend += step.backend_seconds;
  facts.sync += step.sync_seconds;
  if (step.latency_target > 0) facts.latency_target = step.latency_target;
  if (const TokenCounts& all = step.tokens; all.total() > 0) {
    const double per_token = step.seconds / all.total();
    facts.others_prefill += per_token * std::max(0, all.prefill - own.prefill);
    facts.others_decode += per_token * std::max(0, all.decode + all.draft - own.decode - own.draft);
  }
  state_->published.store(facts);
}

void Timeline::add_tokens(int choice, int count, Clock::time_point now) {
  State& state = *state_;
  const PhaseClock::Position position = state.clock.position();
  if (count <= 0 || position.stopped || choice < 0 || choice >= kMaxChoices) return;
  const std::int64_t offset = std::max({state.offset(now), position.since, state.last_token[choice]});
  if (position.phase != Phase::Respond) state.record(state.clock.change(Phase::Decode, WaitReason::Step, offset));

  ModelMetrics& model = *state.model;
  if (state.facts.output_tokens == 0) {
    state.facts.first_token = offset;
    model.first_token.observe(state.exemplar(to_ms(offset) / 1000, offset));
    state.core->metrics.recent_first_tokens.add(to_ms(offset) / 1000, now);
  }
  const std::int64_t last = std::exchange(state.last_token[choice], offset);
  if (last >= 0) state.add_gap(to_ms(offset - last) / 1000, offset);
  for (int token = 1; token < count; ++token) state.add_gap(0, offset);
  model.generated_tokens += count;
  state.facts.output_tokens += count;
  state.published.store(state.facts);
}

void Timeline::add_detokenize(double seconds) {
  state_->detokenize_seconds += seconds;
}

void Timeline::add_finish_reason(std::string_view reason) {
  const std::lock_guard lock(state_->mutex);
  if (state_->finish_reasons.size() < kMaxChoices) state_->finish_reasons.emplace_back(reason);
}

const Receipt& Timeline::finish(Status outcome, std::string_view error_code, Clock::time_point now) {
  State& state = *state_;
  Core& core = *state.core;
  std::unique_lock lock(state.mutex);
  if (state.final) return *state.final;
  state.record(state.clock.stop(state.offset(now)));
  const PhaseClock::Reading reading = state.clock.read(0);
  const EngineFacts facts = state.published.load();
  FinishedRequest request{.receipt = state.draft_receipt(reading, facts),
                          .key = state.key,
                          .start_unix_nanoseconds = state.start_unix_nanoseconds,
                          .extents = reading.extents,
                          .admitted = facts.admitted,
                          .latency_target = facts.latency_target,
                          .detokenize_seconds = state.detokenize_seconds,
                          .trace = state.trace,
                          .parent_span = state.parent ? state.parent->span : 0,
                          .sampled = core.options.otlp.samples(state.trace, state.parent),
                          .settings = state.settings,
                          .finish_reasons = std::move(state.finish_reasons)};
  request.receipt.outcome = outcome;
  request.receipt.error_code = error_code;
  // Embedding and reranking have no first token to show that the prompt is done.
  if (outcome == Status::Ok) request.receipt.prefill_tokens_per_second = prefill_rate(request.receipt);
  request.receipt.verdict = verdict_of(request.receipt);
  const Receipt& receipt = state.final.emplace(request.receipt);
  count_request(request, *state.model);
  lock.unlock();

  if (outcome == Status::Ok) core.metrics.recent_durations.add(receipt.e2e_ms / 1000, now);
  core.requests.close(*this, receipt, request.admitted);
  if (core.options.log_requests) log_request(receipt);
  if (core.exporter) core.exporter->add(std::move(request));
  return receipt;
}

Receipt Timeline::receipt(Clock::time_point now) const {
  const std::lock_guard lock(state_->mutex);
  if (state_->final) return *state_->final;
  Receipt receipt = state_->draft_receipt(state_->clock.read(state_->offset(now)), state_->published.load());
  receipt.verdict = verdict_of(receipt);
  return receipt;
}

std::optional<Timeline::Stretch> Timeline::open_stretch() const {
  const PhaseClock::Position position = state_->clock.position();
  if (position.stopped) return std::nullopt;
  return Stretch{position.phase, position.reason, state_->time_at(position.since)};
}

}  // namespace tickwise::telemetry
