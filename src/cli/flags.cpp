#include "cli/flags.h"

#include <algorithm>
#include <cctype>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "base/units.h"
#include "cli/values.h"

namespace tickwise::cli {
namespace {

using Type = Flag::Type;
using Value = const std::string&;
using Flags = std::vector<Flag>;

constexpr unsigned kPlanners = kServe | kRun | kBatch | kInfo;
constexpr unsigned kGenerators = kServe | kRun | kBatch;

ModelOptions& model(Options& options) {
  return options.engine.models.back();
}

int positive(Value text, int most = 1 << 30) {
  return parse_number<int>(text, 1, most);
}

std::uint64_t positive_size(Value text, std::uint64_t most = std::uint64_t{1} << 62) {
  const std::uint64_t bytes = parse_size(text);
  if (bytes == 0) refuse("it must be more than 0");
  if (bytes > most) refuse("{} is more than {}", quote(text), format_size(most));
  return bytes;
}

// At most a year in seconds, which the clock can still add to the present.
double duration(Value text, double least = 0.001) {
  return parse_number<double>(text, least, 365.0 * 24 * 3600);
}

Flag choice(std::string name, const std::vector<std::string>& choices, std::string help,
            const std::function<void(Options&, std::size_t)>& set) {
  return {std::move(name), Type::Text, fmt::format("{}", fmt::join(choices, "|")), std::move(help),
          [=](Options& o, Value v) { set(o, parse_choice(v, choices)); }};
}

Flag sampling_number(std::string name, std::string help, std::optional<float> Sampling::*field) {
  return {std::move(name), Type::Number, "X", std::move(help),
          [=](Options& o, Value v) { model(o).sampling.*field = parse_number<float>(v); }};
}

Flag sampling_integer(std::string name, std::string help, std::optional<int> Sampling::*field, int least) {
  return {std::move(name), Type::Integer, "N", std::move(help),
          [=](Options& o, Value v) { model(o).sampling.*field = parse_number<int>(v, least); }};
}

Flag timeout(std::string name, std::string_view help, double http::Limits::*field) {
  return {std::move(name), Type::Number, "SECONDS", fmt::format("{} (default {})", help, http::Limits().*field),
          [=](Options& o, Value v) { o.server.limits.*field = duration(v); }};
}

void add_logit_bias(Options& options, Value text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) refuse("{} is not of the form TOKEN=BIAS", quote(text));
  model(options).sampling.logit_bias[parse_number<Token>(text.substr(0, equals), 0)] =
      parse_number<float>(text.substr(equals + 1));
}

void set_dry_breakers(Options& options, Value text) {
  const json::value list = parse_json(text);
  if (!list.is_array() || !std::ranges::all_of(list.get_array(), &json::value::is_string)) {
    refuse("{} is not a JSON array of strings", quote(text));
  }
  std::vector<std::string>& breakers = model(options).sampling.dry_sequence_breakers.emplace();
  for (const json::value& item : list.get_array()) breakers.emplace_back(item.get_string());
}

// A choice's names stand in the order of its enumeration.
Flags model_flags() {
  return {
      {"alias", Type::Text, "NAME", "The name that requests use (default: from MODEL)",
       [](Options& o, Value v) { model(o).alias = v; }},
      choice("quantize", {"none", "q8_0", "q4_0", "q4_k"}, "Quantise a float model while it loads",
             [](Options& o, std::size_t i) { model(o).quantize = static_cast<Quantization>(i); }),
      {"max-context", Type::Integer, "TOKENS", "A request's longest context (default: the model's, or what fits)",
       [](Options& o, Value v) { model(o).max_context = positive(v); }},
      {"kv-tokens", Type::Integer, "TOKENS", "The KV cache's size (default: from the memory budget)",
       [](Options& o, Value v) { model(o).kv_tokens = positive(v); }},
      choice("kv-type", {"f16", "q8_0"}, "The KV cache's number format (default f16)",
             [](Options& o, std::size_t i) { model(o).kv_type = static_cast<KvType>(i); }),
      {"chat-template", Type::Path, "FILE", "A Jinja template that replaces the model's",
       [](Options& o, Value v) { model(o).chat_template = read_text_file(v); }},
      {"draft", Type::Source, "MODEL", "A smaller model that drafts tokens (default: n-gram lookup)",
       [](Options& o, Value v) { model(o).draft = v; }},
      {"state-slots", Type::Integer, "N",
       "Sequences whose recurrent state or window is held (default: from the budget)",
       [](Options& o, Value v) { model(o).state_slots = positive(v, 1 << 16); }},
      {"gpu-layers", Type::Integer, "N", "How many layers run on GPUs (default: as many as fit)",
       [](Options& o, Value v) { model(o).gpu_layers = parse_number<int>(v, 0); }},
      choice("task", {"generate", "embed", "rerank"}, "What the model is for (default: from its files)",
             [](Options& o, std::size_t i) { model(o).task = static_cast<Task>(i); }),
      choice("pooling", {"mean", "cls", "last", "none"}, "How tokens become an embedding (default: from its files)",
             [](Options& o, std::size_t i) { model(o).pooling = static_cast<Pooling>(i); }),
  };
}

Flags sampling_flags() {
  return {
      sampling_number("temperature", "0 picks the most likely token", &Sampling::temperature),
      sampling_integer("top-k", "Keep the N most likely tokens; 0 keeps all", &Sampling::top_k, -1),
      sampling_number("top-p", "Keep the most likely tokens up to this probability", &Sampling::top_p),
      sampling_number("min-p", "Drop tokens under this share of the best one's probability", &Sampling::min_p),
      sampling_number("typical-p", "Keep the most typical tokens up to this probability", &Sampling::typical_p),
      sampling_number("repetition-penalty", "Against tokens of the prompt and the answer; 1 is none",
                      &Sampling::repetition_penalty),
      sampling_number("presence-penalty", "Against tokens that the answer already has", &Sampling::presence_penalty),
      sampling_number("frequency-penalty", "The same, for each time it has them", &Sampling::frequency_penalty),
      sampling_number("top-n-sigma", "Keep the logits within X standard deviations of the best",
                      &Sampling::top_n_sigma),
      sampling_number("dry-multiplier", "DRY's penalty for extending a repeat; 0 is off", &Sampling::dry_multiplier),
      sampling_number("dry-base", "Its factor for each further token (default 1.75)", &Sampling::dry_base),
      sampling_integer("dry-allowed-length", "The longest repeat without a penalty (default 2)",
                       &Sampling::dry_allowed_length, 0),
      sampling_integer("dry-penalty-last-n", "How far back DRY looks; -1 is all (default 64)",
                       &Sampling::dry_penalty_last_n, -1),
      {"dry-sequence-breakers", Type::Text, "JSON", "An array of the strings that end a repeat", set_dry_breakers},
      sampling_number("xtc-probability", "How often XTC drops the top choices; 0 is off", &Sampling::xtc_probability),
      sampling_number("xtc-threshold", "The probability of a top choice (default 0.1)", &Sampling::xtc_threshold),
      sampling_integer("mirostat", "2 puts Mirostat 2 in the filters' place; 0 is off", &Sampling::mirostat, 0),
      sampling_number("mirostat-tau", "The surprise that it aims at, in bits (default 5)", &Sampling::mirostat_tau),
      sampling_number("mirostat-eta", "Its learning rate (default 0.1)", &Sampling::mirostat_eta),
      {"logit-bias", Type::List, "TOKEN=BIAS,...", "Added to the logits of these token ids", add_logit_bias},
      {"seed", Type::Integer, "N", "Makes sampling repeatable (default: a fresh one for each request)",
       [](Options& o, Value v) { model(o).sampling.seed = parse_number<std::uint64_t>(v); }},
  };
}

Flags engine_flags() {
  return {
      {"device", Type::Text, "DEVICE,...",
       "auto, cpu, vulkan, cuda, or single GPUs such as cuda:0,cuda:1 (default auto)",
       [](Options& o, Value v) { o.engine.device = v; }},
      {"threads", Type::Integer, "N", "Compute threads (default: the physical cores that this process may use)",
       [](Options& o, Value v) { o.engine.threads = positive(v, 1024); }},
      {"memory", Type::Size, "SIZE", "The budget for resident memory (default: the cgroup's limit or available RAM)",
       [](Options& o, Value v) { o.engine.memory = positive_size(v); }},
      choice("cache-mode", {"off", "live", "snapshot", "live+snapshot"},
             "How computed prompts are reused (default live+snapshot)",
             [](Options& o, std::size_t i) { o.engine.cache_mode = static_cast<CacheMode>(i); }),
      {"cache-dir", Type::Path, "FOLDER", "Keep snapshots on disk, across restarts (default: in memory)",
       [](Options& o, Value v) { o.engine.cache_dir = v; }},
      {"cache-size", Type::Size, "SIZE", "The cap on snapshots (default: a share of the budget, or 16 GiB on disk)",
       [](Options& o, Value v) { o.engine.cache_size = positive_size(v); }},
      {"max-step-tokens", Type::Integer, "TOKENS", "The most tokens in one step, whatever the latency target allows",
       [](Options& o, Value v) { o.engine.max_step_tokens = positive(v); }},
      choice("speculate", {"off", "auto"}, "Draft tokens ahead where that pays (default auto)",
             [](Options& o, std::size_t i) { o.engine.speculate = static_cast<Speculation>(i); }),
  };
}

Flags server_flags() {
  const ServerOptions server;
  return {
      {"host", Type::Text, "ADDRESS", fmt::format("The address to listen on (default {})", server.host),
       [](Options& o, Value v) { o.server.host = v; }},
      {"port", Type::Integer, "N", fmt::format("0 picks a free one (default {})", server.port),
       [](Options& o, Value v) { o.server.port = parse_number<int>(v, 0, 65535); }},
      {"latency-target-ms", Type::Number, "MS", "The longest gap between a stream's tokens (default: measured)",
       [](Options& o, Value v) { o.engine.latency_target_ms = duration(v); }},
      {"heartbeat-seconds", Type::Number, "SECONDS",
       fmt::format("A silent stream gets a sign of life this often; 0 sends none (default {})",
                   server.heartbeat_seconds),
       [](Options& o, Value v) { o.server.heartbeat_seconds = duration(v, 0); }},
      {"embed-token-ids", Type::Switch, "", "Let /v1/embeddings take token ids, which must be the model's own",
       [](Options& o, Value v) { o.server.embed_token_ids = parse_switch(v); }},
      {"media-placeholders", Type::Switch, "", "Put a short text in place of a chat's images, audio and files",
       [](Options& o, Value v) { o.server.media_placeholders = parse_switch(v); }},
      {"api-key", Type::Secret, "KEY", "The server's key, which every request must carry",
       [](Options& o, Value v) { o.server.api_key = v; }},
      {"api-key-file", Type::Path, "FILE", "A TOML file of keys, each with its own limits",
       [](Options& o, Value v) { o.server.api_key_file = v; }},
      {"tls-cert", Type::Path, "FILE", "A PEM certificate chain, to serve HTTPS",
       [](Options& o, Value v) { o.server.tls_cert = v; }},
      {"tls-key", Type::Path, "FILE", "The certificate's private key",
       [](Options& o, Value v) { o.server.tls_key = v; }},
      {"cors-origins", Type::List, "ORIGIN,...", "Web pages that may call the server, or * (default: none)",
       [](Options& o, Value v) { o.server.cors_origins.push_back(v); }},
      {"allowed-hosts", Type::List, "HOST,...", "Host names to accept besides loopback's, for a reverse proxy",
       [](Options& o, Value v) { o.server.allowed_hosts.push_back(v); }},
  };
}

Flags telemetry_flags() {
  const telemetry::TelemetryOptions defaults;
  return {
      choice("log-format", {"text", "json"}, "In json, a request's line has its whole receipt (default text)",
             [](Options& o, std::size_t i) { o.log_format = static_cast<LogFormat>(i); }),
      choice("metrics-compat", {"none", "vllm"}, "Add the gauges that routers read of this server (default none)",
             [](Options& o, std::size_t i) { o.telemetry.vllm_metrics = i == 1; }),
      {"trace-dir", Type::Path, "FOLDER", "Where a step that overruns leaves a trace (default ~/.local/state/tickwise)",
       [](Options& o, Value v) { o.telemetry.trace_dir = v; }},
      {"overrun-seconds", Type::Number, "SECONDS",
       fmt::format("A step overruns past this and 10 times its prediction (default {})", defaults.overrun_seconds),
       [](Options& o, Value v) { o.telemetry.overrun_seconds = duration(v); }},
      {"hang-seconds", Type::Number, "SECONDS",
       fmt::format("A step is hung past this and 20 times its prediction (default {})", defaults.hang_seconds),
       [](Options& o, Value v) { o.telemetry.hang_seconds = duration(v); }},
  };
}

Flags limit_flags() {
  const http::Limits limits;
  return {
      {"max-queue", Type::Integer, "N",
       fmt::format("Requests that may wait; more get 429 (default {})", EngineOptions().max_queue),
       [](Options& o, Value v) { o.engine.max_queue = parse_number<int>(v, 0); }},
      {"max-connections", Type::Integer, "N", fmt::format("Open connections (default {})", limits.connections),
       [](Options& o, Value v) { o.server.limits.connections = positive(v); }},
      {"max-body", Type::Size, "SIZE",
       fmt::format("One request's body (default {}, less under a small --memory)", format_size(limits.body_bytes)),
       [](Options& o, Value v) { o.server.limits.body_bytes = positive_size(v); }},
      {"max-total-body", Type::Size, "SIZE",
       fmt::format("All the bodies being read at once (default {}, less under a small --memory)",
                   format_size(limits.total_body_bytes)),
       [](Options& o, Value v) { o.server.limits.total_body_bytes = positive_size(v); }},
      {"max-header", Type::Size, "SIZE",
       fmt::format("One request's headers (default {})", format_size(limits.header_bytes)),
       [](Options& o, Value v) { o.server.limits.header_bytes = positive_size(v, 1U << 30); }},
      timeout("header-timeout", "To send a request's headers", &http::Limits::header_seconds),
      timeout("body-timeout", "To send a request's body", &http::Limits::body_seconds),
      timeout("idle-timeout", "Between requests on one connection", &http::Limits::idle_seconds),
      timeout("write-timeout", "For which a client may read nothing", &http::Limits::write_seconds),
  };
}

Flags prompt_flags() {
  return {
      {"system", Type::Text, "TEXT", "The chat's system message", [](Options& o, Value v) { o.run.system = v; }},
      {"max-tokens", Type::Integer, "TOKENS", "The longest answer (default: what the context leaves)",
       [](Options& o, Value v) { o.run.max_tokens = positive(v); }},
      {"json-schema", Type::Text, "SCHEMA", "Hold each answer to this JSON Schema, or to the one in this file",
       [](Options& o, Value v) { o.run.json_schema = v; }},
      {"raw", Type::Switch, "", "Continue the text as it is, without the chat template",
       [](Options& o, Value v) { o.run.raw = parse_switch(v); }},
      {"stdin", Type::Switch, "", "Wait for standard input, however long it is silent",
       [](Options& o, Value v) { o.run.wait_for_input = parse_switch(v); }},
      {"stats", Type::Switch, "", "After each answer, draw its receipt on standard error",
       [](Options& o, Value v) { o.run.stats = parse_switch(v); }},
  };
}

Flags embed_flags() {
  return {
      choice("format", {"auto", "lines", "jsonl"}, "A text or a JSON object on each line (default auto)",
             [](Options& o, std::size_t i) { o.embed.format = static_cast<EmbedOptions::Format>(i); }),
      {"field", Type::Text, "NAME", fmt::format("Where a JSON object has its text (default {})", EmbedOptions().field),
       [](Options& o, Value v) { o.embed.field = v; }},
      {"dimensions", Type::Integer, "N", "Keep only the first N values of each vector",
       [](Options& o, Value v) { o.embed.dimensions = positive(v); }},
      {"no-normalize", Type::Switch, "", "Do not scale vectors to unit length",
       [](Options& o, Value v) { o.embed.normalize = !parse_switch(v); }},
      {"truncate", Type::Switch, "", "Drop the end of a text that is too long, rather than report it",
       [](Options& o, Value v) { o.embed.truncate = parse_switch(v); }},
  };
}

Flags batch_flags() {
  return {
      {.name = "output",
       .type = Type::Path,
       .value_name = "FILE",
       .help = "Where the results go; a run that was stopped resumes there (default: standard output)",
       .set = [](Options& o, Value v) { o.batch.output = v; },
       .letter = 'o'},
      {"concurrency", Type::Integer, "N",
       fmt::format("The most requests that the engine has at once (default {})", BatchOptions().concurrency),
       [](Options& o, Value v) { o.batch.concurrency = positive(v, EngineOptions().max_queue); }},
      {"retry-failed", Type::Switch, "", "Also run the requests again that an earlier run refused",
       [](Options& o, Value v) { o.batch.retry_failed = parse_switch(v); }},
  };
}

void add_workload(Options& options, Value text) {
  std::vector<std::string> names;
  for (const client::Workload& workload : client::all_workloads()) names.emplace_back(workload.name);
  options.bench.workloads.push_back(client::all_workloads()[parse_choice(text, names)]);
}

Flags bench_flags() {
  const BenchOptions bench;
  const client::PoissonOptions& poisson = bench.load.poisson;
  return {
      {"workloads", Type::List, "NAME,...",
       "Of single, long, crowd, agents, stall and poisson (default: all; poisson only with --url)", add_workload},
      {"rounds", Type::Integer, "N", fmt::format("How often each workload runs (default {})", bench.rounds),
       [](Options& o, Value v) { o.bench.rounds = positive(v, 1000); }},
      {"compare", Type::Path, "FILE", "An earlier --json; a regression gives exit status 3",
       [](Options& o, Value v) { o.bench.compare = v; }},
      {"warm-up", Type::Integer, "TOKENS",
       fmt::format("The prompt of a first, untimed request (default {})", bench.warm_up_tokens),
       [](Options& o, Value v) { o.bench.warm_up_tokens = positive(v, 1 << 20); }},
      {"vocabulary", Type::Integer, "N",
       fmt::format("Prompts are token ids below this (default {})", bench.load.vocabulary),
       [](Options& o, Value v) { o.bench.load.vocabulary = positive(v); }},
      {"request-timeout", Type::Number, "SECONDS",
       fmt::format("For one whole answer (default {})", bench.load.target.endpoint.timeout_seconds),
       [](Options& o, Value v) { o.bench.load.target.endpoint.timeout_seconds = duration(v); }},
      {"good-first-token-ms", Type::Number, "MS",
       fmt::format("The longest wait that counts toward goodput (default {})", poisson.first_token_ms),
       [](Options& o, Value v) { o.bench.load.poisson.first_token_ms = duration(v); }},
      {"good-token-ms", Type::Number, "MS",
       fmt::format("And the longest mean time of a later token (default {})", poisson.token_ms),
       [](Options& o, Value v) { o.bench.load.poisson.token_ms = duration(v); }},
  };
}

// Few enough that no sum of lengths overflows, and that a prompt fits a request's body.
constexpr int kMostTokens = 1 << 22;

client::TokenRange token_range(Value text) {
  const std::size_t dash = text.find('-', 1);
  const int least = positive(text.substr(0, dash), kMostTokens);
  if (dash == std::string::npos) return {least, least};
  return {least, parse_number<int>(text.substr(dash + 1), least, kMostTokens)};
}

void set_lengths_of(Options& options, Value text) {
  std::vector<std::string> names;
  std::vector<client::Lengths> lengths;
  for (const client::Workload& workload : client::all_workloads()) {
    if (!workload.lengths) continue;
    names.emplace_back(workload.name);
    lengths.push_back(*workload.lengths);
  }
  options.plan.lengths = options.bench.load.poisson.traffic.lengths = lengths[parse_choice(text, names)];
}

// For bench's poisson and for plan. Those after --lengths-of are applied after it, and so change what it set.
Flags traffic_flags() {
  const client::Traffic usual;
  const auto sent = [](Options& o) -> client::Traffic& { return o.bench.load.poisson.traffic; };
  return {
      {"rate", Type::Number, "X", fmt::format("Requests a second (plan needs it; default for bench: {})", usual.rate),
       [=](Options& o, Value v) { o.plan.rate = sent(o).rate = parse_number<double>(v, 0.001, 1e6); }},
      {"requests", Type::Integer, "N",
       fmt::format("How many are sent in a round (default {}), or simulated (default: up to 1000)", usual.requests),
       [=](Options& o, Value v) { o.plan.requests = sent(o).requests = positive(v, 1000); }},
      {"lengths-of", Type::Text, "WORKLOAD", "Take the lengths of single, long, crowd or agents", set_lengths_of},
      {"prompt-tokens", Type::Text, "N[-M]",
       fmt::format("A prompt's length after the prefix, or their range (default {})", usual.lengths.prompt.most),
       [=](Options& o, Value v) { o.plan.lengths.prompt = sent(o).lengths.prompt = token_range(v); }},
      {"answer-tokens", Type::Text, "N[-M]",
       fmt::format("An answer's length, or their range (default {})", usual.lengths.answer.most),
       [=](Options& o, Value v) { o.plan.lengths.answer = sent(o).lengths.answer = token_range(v); }},
      {"prefix-tokens", Type::Integer, "N", "What all prompts start with, such as a system prompt (default 0)",
       [=](Options& o, Value v) { o.plan.lengths.prefix = sent(o).lengths.prefix = parse_number(v, 0, kMostTokens); }},
      {"traffic-seed", Type::Integer, "N", "Picks the arrivals and the lengths (default 0)",
       [=](Options& o, Value v) { o.plan.seed = sent(o).seed = parse_number<std::uint32_t>(v); }},
  };
}

Flags plan_flags() {
  const planning::Question usual;
  return {
      {"p95-first-token-ms", Type::Number, "MS",
       fmt::format("The target for the wait for a first token (default {})", usual.p95_first_token_ms),
       [](Options& o, Value v) { o.plan.p95_first_token_ms = duration(v); }},
      {"p95-token-gap-ms", Type::Number, "MS",
       fmt::format("The target for the time between tokens (default {})", usual.p95_token_gap_ms),
       [](Options& o, Value v) { o.plan.p95_token_gap_ms = duration(v); }},
      {"machines", Type::Integer, "N", "Also predict for this many machines",
       [](Options& o, Value v) { o.plan.machines = positive(v, 1000000); }},
      {"acceptance", Type::Number, "X", "The chance, from 0 to 1, that a drafted token is right (default 0)",
       [](Options& o, Value v) { o.plan.acceptance = parse_number<double>(v, 0, 1); }},
      {"measure-seconds", Type::Number, "SECONDS",
       fmt::format("For about this long, real steps are timed (default {})", usual.measure_seconds),
       [](Options& o, Value v) { o.plan.measure_seconds = parse_number<double>(v, 0.1, 3600); }},
  };
}

Flags perplexity_flags() {
  return {
      {"text", Type::Path, "FILE", "The UTF-8 text to score", [](Options& o, Value v) { o.text_file = v; }},
      {"reference", Type::Source, "MODEL", "The model to measure KL divergence from",
       [](Options& o, Value v) { o.perplexity.reference = v; }},
      {"chunks", Type::Integer, "N", "Score only the first N chunks of 512 tokens",
       [](Options& o, Value v) { o.perplexity.max_chunks = positive(v); }},
  };
}

Flags make_flags() {
  Flags flags;
  const auto add = [&](const char* group, unsigned commands, bool per_model, Flags members) {
    for (Flag& flag : members) {
      flag.group = group;
      flag.commands = commands;
      flag.per_model = per_model;
      flags.push_back(std::move(flag));
    }
  };
  add("Options", kGenerators, false,
      {choice("log-level", {"info", "warning", "error"},
              "The least that is logged (default info for serve, else warning)",
              [](Options& o, std::size_t i) { o.log_level = static_cast<LogLevel>(i); })});
  add("Options", kBench | kPlan | kPerplexity, false,
      {{"json", Type::Switch, "", "Print JSON, for scripts", [](Options& o, Value v) { o.json = parse_switch(v); }}});
  add("Server", kBench, false,
      {{"url", Type::Text, "URL", "A running server (default for top and explain: http://127.0.0.1:8000)",
        [](Options& o, Value v) { o.url = v; }}});
  add("Benchmark", kBench, false, bench_flags());
  add("Traffic", kBench | kPlan, false, traffic_flags());
  add("Plan", kPlan, false, plan_flags());
  add("Perplexity", kPerplexity, false, perplexity_flags());
  add("Prompt", kRun, false, prompt_flags());
  add("Embedding", kEmbed, false, embed_flags());
  add("Batch", kBatch, false, batch_flags());
  add("Model", kPlanners | kPlan, true, model_flags());
  // `pull` fetches a draft model too, so that a configuration that was pulled can be served offline.
  std::ranges::find(flags, "draft", &Flag::name)->commands |= kPull;
  add("Sampling defaults", kGenerators | kPlan, true, sampling_flags());
  add("Engine", kPlanners | kPlan, false, engine_flags());
  add("Server", kServe, false, server_flags());
  add("Telemetry", kServe, false, telemetry_flags());
  add("Limits", kServe, false, limit_flags());
  const auto share = [&](Command command, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) std::ranges::find(flags, name, &Flag::name)->commands |= command;
  };
  share(kBench, {"quantize", "max-context", "kv-tokens", "kv-type", "threads", "memory", "cache-mode",
                 "max-step-tokens", "latency-target-ms", "api-key"});
  for (const Command command : {kTop, kExplain}) share(command, {"url", "api-key"});
  share(kBatch, {"embed-token-ids", "media-placeholders"});
  share(kPlan, {"latency-target-ms", "max-queue"});
  share(kEmbed, {"quantize", "max-context", "task", "pooling", "threads", "memory"});
  share(kPerplexity, {"quantize", "kv-type", "threads", "memory"});
  for (const Command command : {kBench, kEmbed, kPerplexity}) share(command, {"device", "gpu-layers"});
  return flags;
}

}  // namespace

std::span<const Flag> all_flags() {
  static const Flags flags = make_flags();
  return flags;
}

const Flag* find_flag(std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  const auto found = std::ranges::find(all_flags(), dashed, &Flag::name);
  return found == all_flags().end() ? nullptr : &*found;
}

std::string variable_of(std::string_view flag_name) {
  std::string variable = "TICKWISE_";
  for (const unsigned char letter : flag_name)
    variable += static_cast<char>(letter == '-' ? '_' : std::toupper(letter));
  return variable;
}

}  // namespace tickwise::cli
