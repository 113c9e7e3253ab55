#include "telemetry/families.h"

namespace tickwise::telemetry {
namespace {

// Writes families whose series come from one member of each model's or device's metrics.
class Scrape {
 public:
  Scrape(const Metrics& metrics, Encoder& encoder) : metrics_(metrics), encoder_(encoder), models_(metrics.models()) {}

  void requests();
  void latencies();
  void steps();
  void cache();
  void devices();
  void itself();

 private:
  void family(std::string_view name, MetricKind kind, std::string_view help) {
    encoder_.family(std::string("tickwise_").append(name), kind, help);
  }
  void write(Labels labels, const Counter& counter) { encoder_.value(labels, static_cast<double>(counter)); }
  void write(Labels labels, const Histogram& histogram) { encoder_.histogram(labels, histogram.snapshot()); }

  template <class Series>
  static constexpr MetricKind kKind = std::is_same_v<Series, Counter> ? MetricKind::Counter : MetricKind::Histogram;

  template <class Series>
  void per_model(std::string_view name, Series ModelMetrics::*member, std::string_view help) {
    family(name, kKind<Series>, help);
    for (const ModelMetrics* model : models_) write({{"model", model->name}}, model->*member);
  }

  template <auto Last, class Series>
  void write_each(const ModelMetrics& model, std::string_view label, const EnumArray<Last, Series>& table) {
    for (const auto key : table.keys()) write({{"model", model.name}, {label, name_of(key)}}, table[key]);
  }

  template <auto Last, class Series>
  void per_model(std::string_view name, std::string_view label, EnumArray<Last, Series> ModelMetrics::*member,
                 std::string_view help) {
    family(name, kKind<Series>, help);
    for (const ModelMetrics* model : models_) write_each(*model, label, model->*member);
  }

  template <class Series>
  void per_model(std::string_view name, std::string_view label, PerFlag<std::string_view> values,
                 PerFlag<Series> ModelMetrics::*member, std::string_view help) {
    family(name, kKind<Series>, help);
    for (const ModelMetrics* model : models_) {
      for (const bool flag : {false, true})
        write({{"model", model->name}, {label, values[flag]}}, (model->*member)[flag]);
    }
  }

  template <class Series>
  void per_model(std::string_view name, std::string_view label,
                 std::initializer_list<std::pair<std::string_view, Series ModelMetrics::*>> members,
                 std::string_view help) {
    family(name, kKind<Series>, help);
    for (const ModelMetrics* model : models_) {
      for (const auto& [value, member] : members) write({{"model", model->name}, {label, value}}, model->*member);
    }
  }

  void per_op(std::string_view name, std::atomic<double> OpTotals::*member, std::string_view help);
  void peak(std::string_view name, std::atomic<double> DeviceMetrics::*member, std::string_view help);

  const Metrics& metrics_;
  Encoder& encoder_;
  const std::vector<const ModelMetrics*> models_;
};

void Scrape::requests() {
  std::vector<const ModelMetrics*> all = models_;
  all.push_back(&metrics_.no_model);
  family("requests_total", MetricKind::Counter, "Finished requests, by outcome.");
  for (const ModelMetrics* model : all) {
    for (const RequestType type : PerType<int>::keys()) {
      for (const Status code : PerOutcome<int>::keys()) {
        write({{"model", model->name}, {"type", name_of(type)}, {"code", status_name(code)}},
              model->requests[type][code]);
      }
    }
  }
  family("request_duration_seconds", MetricKind::Histogram, "From a request's first byte to its end.");
  for (const ModelMetrics* model : all) write_each(*model, "type", model->duration);

  family("requests_in_flight", MetricKind::Gauge, "Requests that have not finished, by state.");
  for (const RequestState state : metrics_.requests_by_state.keys()) {
    if (state == RequestState::Finished) continue;
    encoder_.value({{"state", name_of(state)}}, static_cast<double>(metrics_.in_flight(state)));
  }
  per_model("slo_requests_total", "met", {"false", "true"}, &ModelMetrics::slo_met,
            "Successful requests, by whether their p99 token gap was within the latency target.");
  per_model("prompt_tokens_total", &ModelMetrics::prompt_tokens, "Prompt tokens admitted, cached ones included.");
  per_model("generated_tokens_total", &ModelMetrics::generated_tokens, "Tokens generated.");
  per_model("recomputed_tokens_total", &ModelMetrics::recomputed_tokens, "Tokens computed again after a preemption.");
  per_model("drafted_tokens_total", &ModelMetrics::drafted_tokens, "Tokens guessed by speculation.");
  per_model("accepted_tokens_total", &ModelMetrics::accepted_tokens, "Guessed tokens that were right.");
  per_model("preemptions_total", &ModelMetrics::preemptions, "Times that a request lost its pages.");
}

void Scrape::latencies() {
  per_model("time_to_first_token_seconds", &ModelMetrics::first_token,
            "From a request's first byte to its first token.");
  per_model("inter_token_latency_seconds", &ModelMetrics::token_gap, "Each gap between two tokens of an answer.");
  per_model("time_per_output_token_seconds", &ModelMetrics::per_output_token, "Each request's mean token gap.");
  per_model("request_phase_seconds", "phase", &ModelMetrics::phases, "A request's time in each phase that it entered.");
  per_model("request_handling_seconds", "type", &ModelMetrics::handling, "From a request's first byte to the queue.");
  per_model("detokenize_seconds", "mode", {"non-stream", "stream"}, &ModelMetrics::detokenize,
            "A request's time turning tokens into text.");
  per_model("respond_seconds", "mode", {"non-stream", "stream"}, &ModelMetrics::respond,
            "From a request's last token to its end.");
}

void Scrape::steps() {
  per_model("steps_total", "mode", {"eager", "graph"}, &ModelMetrics::steps, "Steps taken.");
  per_model("step_stage_seconds", "stage", &ModelMetrics::stages, "A step's time in each stage that it had.");
  per_model("step_serial_seconds", &ModelMetrics::serial, "A step's time in work that only one thread could do.");
  per_model<TokenHistogram>("step_tokens", "kind",
                            {{"prefill", &ModelMetrics::step_prefill},
                             {"decode", &ModelMetrics::step_decode},
                             {"draft", &ModelMetrics::step_draft}},
                            "Tokens of each kind in a step that had any.");
  per_model<Histogram>(
      "speculation_seconds", "stage",
      {{"draft", &ModelMetrics::draft}, {"target", &ModelMetrics::target}, {"validation", &ModelMetrics::validation}},
      "The stages of a step that checked guesses.");
}

void Scrape::cache() {
  family("cached_tokens_total", MetricKind::Counter, "Prompt tokens taken from the cache.");
  for (const ModelMetrics* model : models_) {
    for (const CacheSource source : {CacheSource::Live, CacheSource::Snapshot}) {
      write({{"model", model->name}, {"source", name_of(source)}}, model->cached_tokens[source]);
    }
  }
  per_model("cache_misses_total", "reason", &ModelMetrics::cache_misses, "Requests with a cache miss.");
  per_model("prefix_match_tokens", &ModelMetrics::prefix_match, "Each admitted request's cached tokens.");
  per_model("evicted_blocks_total", &ModelMetrics::evicted_pages, "Cached pages given to other requests.");

  std::vector<std::pair<std::string_view, PageUsage>> pools;
  pools.reserve(models_.size());
  for (const ModelMetrics* model : models_) pools.emplace_back(model->name, model->pages.load());
  family("kv_blocks", MetricKind::Gauge, "Pages by state. They add up to the pool.");
  for (const auto& [model, pages] : pools) {
    encoder_.value({{"model", model}, {"state", "free"}}, pages.free);
    encoder_.value({{"model", model}, {"state", "in_use"}}, pages.in_use);
    encoder_.value({{"model", model}, {"state", "cached"}}, pages.cached);
  }
  family("prefix_cache_blocks", MetricKind::Gauge, "Pages that a prompt could match, in use or not.");
  for (const auto& [model, pages] : pools) encoder_.value({{"model", model}}, pages.indexed);
  family("kv_cache_usage_ratio", MetricKind::Gauge, "The part of the pool that is in use.");
  for (const auto& [model, pages] : pools) {
    const double pool = pages.free + pages.in_use + pages.cached;
    encoder_.value({{"model", model}}, pool > 0 ? pages.in_use / pool : 0);
  }
}

void Scrape::per_op(std::string_view name, std::atomic<double> OpTotals::*member, std::string_view help) {
  family(name, MetricKind::Counter, help);
  for (const Device device : PerDevice<int>::keys()) {
    const DeviceMetrics& totals = metrics_.devices[device];
    if (!totals.used) continue;
    // A series of zeros would claim that a GPU's ops take no time.
    const bool is_whole = device == Device::Gpu && member == &OpTotals::seconds;
    for (const OpKind op : PerOp<int>::keys()) {
      if ((op == OpKind::Graph) != is_whole) continue;
      encoder_.value({{"op", name_of(op)}, {"device", name_of(device)}},
                     totals.ops[0][op].*member + totals.ops[1][op].*member);
    }
  }
}

void Scrape::peak(std::string_view name, std::atomic<double> DeviceMetrics::*member, std::string_view help) {
  family(name, MetricKind::Gauge, help);
  for (const Device device : PerDevice<int>::keys()) {
    const double measured = metrics_.devices[device].*member;
    if (measured > 0) encoder_.value({{"device", name_of(device)}}, measured);
  }
}

void Scrape::devices() {
  per_op("op_seconds_total", &OpTotals::seconds, "Time in each kind of op, or in a GPU's whole graphs.");
  per_op("op_operations_total", &OpTotals::operations, "Arithmetic of each kind of op. A multiply-add is two.");
  per_op("op_bytes_total", &OpTotals::bytes, "The least memory traffic of each kind of op.");
  peak("peak_bytes_per_second", &DeviceMetrics::peak_bytes, "Memory bandwidth measured on this machine.");
  peak("peak_operations_per_second", &DeviceMetrics::peak_operations, "Arithmetic rate measured on this machine.");

  constexpr auto kDevices = PerDevice<int>::keys();
  family("dispatches_total", MetricKind::Counter, "Stretches of a step's layers on one device.");
  for (const Device device : kDevices) write({{"device", name_of(device)}}, metrics_.devices[device].dispatches);
  family("dispatch_seconds", MetricKind::Histogram, "The time of each dispatch.");
  for (const Device device : kDevices) write({{"device", name_of(device)}}, metrics_.devices[device].dispatch_seconds);
  family("memory_bytes", MetricKind::Gauge, "Memory set aside for the loaded models.");
  for (const Device device : kDevices) {
    const DeviceMetrics& totals = metrics_.devices[device];
    if (!totals.used) continue;
    for (const MemoryKind kind : totals.memory.keys()) {
      encoder_.value({{"device", name_of(device)}, {"kind", name_of(kind)}}, static_cast<double>(totals.memory[kind]));
    }
  }
}

void Scrape::itself() {
  family("step_overruns_total", MetricKind::Counter, "Steps that ran far past their prediction.");
  write({}, metrics_.step_overruns);
  family("otlp_dropped_spans_total", MetricKind::Counter, "Request spans that did not reach the collector.");
  write({}, metrics_.dropped_spans);
  family("otlp_failed_exports_total", MetricKind::Counter, "Exports of spans or metrics that failed.");
  write({}, metrics_.failed_exports);
  family("build_info", MetricKind::Gauge, "Always 1.");
  encoder_.value({{"version", TICKWISE_VERSION}, {"instruction_set", metrics_.instruction_set()}}, 1);
}

}  // namespace

void encode_families(const Metrics& metrics, Encoder& encoder) {
  Scrape scrape(metrics, encoder);
  scrape.requests();
  scrape.latencies();
  scrape.steps();
  scrape.cache();
  scrape.devices();
  scrape.itself();
}

}  // namespace tickwise::telemetry
