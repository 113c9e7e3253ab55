#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/log.h"
#include "client/workloads.h"
#include "planning/question.h"
#include "server/server.h"
#include "telemetry/telemetry.h"
#include "tickwise/options.h"
#include "tickwise/perplexity.h"

namespace tickwise::cli {

// Bits, so that a flag can name the subcommands that take it.
enum Command : unsigned {
  kServe = 1,
  kRun = 2,
  kPull = 4,
  kList = 8,
  kInfo = 16,
  kBench = 32,
  kPerplexity = 64,
  kTop = 128,
  kExplain = 256,
  kDevices = 512,
  kEmbed = 1024,
  kPlan = 2048,
  kBatch = 4096,
  kManual = 8192,
  kCompletions = 16384
};

struct RunOptions {
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::optional<int> max_tokens;
  std::optional<std::string> json_schema;  // The schema itself, or its file.
  bool raw = false;
  bool wait_for_input = false;
  bool stats = false;
};

struct BenchOptions {
  std::vector<client::Workload> workloads;  // Empty runs the default ones.
  int rounds = 3;
  int warm_up_tokens = 512;
  std::filesystem::path compare;
  client::Load load;
};

struct EmbedOptions {
  enum class Format { Auto, Lines, JsonLines };

  std::string file;  // Empty or "-" is standard input.
  Format format = Format::Auto;
  std::string field = "text";
  std::optional<int> dimensions;
  bool normalize = true;
  bool truncate = false;
};

struct BatchOptions {
  std::string input;
  std::string output;  // Empty or "-" is standard output.
  int concurrency = 256;
  bool retry_failed = false;
};

// All that the flags set.
struct Options {
  EngineOptions engine;  // Its last model is the one that a model's flags apply to.
  ServerOptions server;
  telemetry::TelemetryOptions telemetry;
  LogFormat log_format = LogFormat::Text;
  RunOptions run;
  EmbedOptions embed;
  BatchOptions batch;
  BenchOptions bench;
  planning::Question plan;
  PerplexityOptions perplexity;
  std::filesystem::path text_file;
  std::string url;  // Of a running server.
  std::string request_id;
  std::string shell;
  bool json = false;
  std::optional<LogLevel> log_level;
};

// One setting, which may come from the command line, a TICKWISE_* variable or the TOML file.
struct Flag {
  enum class Type { Text, Secret, Path, Source, Integer, Number, Size, Switch, List };
  // Refuses a bad value. A list's setter is called once for each item.
  using Setter = std::function<void(Options& options, const std::string& value)>;

  std::string name;
  Type type;
  std::string value_name;
  std::string help;
  Setter set;
  std::string group;  // Its heading in --help.
  unsigned commands = 0;
  bool per_model = false;
  char letter = 0;  // Its short form, if it has one.
};

// In the order of --help.
std::span<const Flag> all_flags();

// Null when there is none. "_" may stand for "-".
const Flag* find_flag(std::string_view name);

// "TICKWISE_MAX_CONTEXT" for "max-context".
std::string variable_of(std::string_view flag_name);

}  // namespace tickwise::cli
