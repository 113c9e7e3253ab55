#include "telemetry/otlp_settings.h"

#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "telemetry/text.h"

namespace tickwise::telemetry {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t index = 0; index < text.size(); ++index) {
    if (text[index] != '%') {
      decoded += text[index];
      continue;
    }
    const auto byte = index + 2 < text.size() ? to_number<unsigned>(text.substr(index + 1, 2), 16) : std::nullopt;
    if (!byte) return std::nullopt;
    decoded += static_cast<char>(*byte);
    index += 2;
  }
  return decoded;
}

class Environment {
 public:
  explicit Environment(const std::function<const char*(const char*)>& variable) : variable_(variable) {}

  // An empty variable counts as unset.
  std::string text(const std::string& name) const {
    const char* value = variable_(name.c_str());
    return std::string(trimmed(value != nullptr ? value : ""));
  }

  // The name of a signal's own exporter setting if that is set, and otherwise of the one for all signals.
  std::string setting(std::string_view signal, std::string_view suffix) const {
    std::string own = fmt::format("OTEL_EXPORTER_OTLP_{}_{}", signal, suffix);
    return text(own).empty() ? fmt::format("OTEL_EXPORTER_OTLP_{}", suffix) : own;
  }

  int positive(const std::string& name, std::int64_t fallback) const {
    const std::string value = text(name);
    const std::optional<int> number = to_number<int>(value);
    if (number && *number > 0) return *number;
    if (!value.empty()) ignore(name, "a positive whole number");
    return static_cast<int>(fallback);
  }

  void read(const std::string& name, std::chrono::milliseconds& duration) const {
    duration = std::chrono::milliseconds(positive(name, duration.count()));
  }

  // "a=1,b=2", with percent escapes in the values.
  Pairs pairs(const std::string& name) const {
    Pairs all;
    const std::string list = text(name);
    for (const std::string_view item : split(list, ',')) {
      if (item.empty()) continue;
      const std::size_t equals = item.find('=');
      const std::string key(trimmed(item.substr(0, equals)));
      const auto value = equals == item.npos ? std::nullopt : percent_decoded(trimmed(item.substr(equals + 1)));
      const auto is_plain = [](const std::string& part) {
        return is_valid_utf8(part) && std::ranges::none_of(part, [](unsigned char byte) { return byte < ' '; });
      };
      if (key.empty() || !value || !is_plain(key) || !is_plain(*value)) {
        ignore(name, "a list of name=value");
        return {};
      }
      all.emplace_back(key, *value);
    }
    return all;
  }

  // The value stays out of the log: it may be a secret.
  static void ignore(std::string_view name, std::string_view expected) {
    write_log(LogLevel::Warning, "{} is ignored: it must be {}", name, expected);
  }

 private:
  const std::function<const char*(const char*)>& variable_;
};

// `signal` is TRACES or METRICS.
std::optional<OtlpTarget> read_target(const Environment& environment, std::string_view signal) {
  const std::string exporter_name = fmt::format("OTEL_{}_EXPORTER", signal);
  const std::string exporters = lower_case(environment.text(exporter_name));
  const std::vector<std::string_view> named = split(exporters, ',');
  const bool asked = std::ranges::find(named, "otlp") != named.end();
  if (!asked && !exporters.empty()) {
    if (exporters != "none")
      write_log(LogLevel::Warning, "{} names no exporter that Tickwise has (otlp)", exporter_name);
    return std::nullopt;
  }

  const std::string endpoint_name = environment.setting(signal, "ENDPOINT");
  OtlpTarget target{.url = environment.text(endpoint_name)};
  if (target.url.empty() && !asked) return std::nullopt;
  if (target.url.empty()) target.url = "http://localhost:4318";
  if (const std::string url = lower_case(target.url); !url.starts_with("http://") && !url.starts_with("https://")) {
    Environment::ignore(endpoint_name, "an http or https URL");
    return std::nullopt;
  }
  if (endpoint_name == "OTEL_EXPORTER_OTLP_ENDPOINT") {
    target.url += fmt::format("{}v1/{}", target.url.ends_with('/') ? "" : "/", lower_case(signal));
  }

  const std::string protocol_name = environment.setting(signal, "PROTOCOL");
  const std::string protocol = lower_case(environment.text(protocol_name));
  if (protocol == "grpc") {
    write_log(LogLevel::Warning, "{} are not exported: {} is grpc, and Tickwise speaks only http/protobuf",
              lower_case(signal), protocol_name);
    return std::nullopt;
  }
  if (!protocol.empty() && protocol != "http/protobuf") Environment::ignore(protocol_name, "http/protobuf");

  for (const auto& [name, value] : environment.pairs(environment.setting(signal, "HEADERS"))) {
    target.headers.push_back(fmt::format("{}: {}", name, value));
  }
  environment.read(environment.setting(signal, "TIMEOUT"), target.timeout);
  target.certificate = environment.text(environment.setting(signal, "CERTIFICATE"));
  target.client_certificate = environment.text(environment.setting(signal, "CLIENT_CERTIFICATE"));
  target.client_key = environment.text(environment.setting(signal, "CLIENT_KEY"));
  return target;
}

void read_sampler(const Environment& environment, OtlpSettings& settings) {
  constexpr std::string_view kParentBased = "parentbased_";
  const std::string name = lower_case(environment.text("OTEL_TRACES_SAMPLER"));
  if (name.empty()) return;
  const bool follow_parent = name.starts_with(kParentBased);
  const std::string root = name.substr(follow_parent ? kParentBased.size() : 0);
  if (root != "always_on" && root != "always_off" && root != "traceidratio") {
    Environment::ignore("OTEL_TRACES_SAMPLER", "always_on, always_off or traceidratio, alone or after parentbased_");
    return;
  }
  settings.follow_parent = follow_parent;
  settings.sample_ratio = root == "always_off" ? 0 : 1;
  const std::string argument = environment.text("OTEL_TRACES_SAMPLER_ARG");
  if (root != "traceidratio" || argument.empty()) return;
  if (const auto ratio = to_number<double>(argument); ratio && *ratio >= 0 && *ratio <= 1) {
    settings.sample_ratio = *ratio;
  } else {
    Environment::ignore("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1");
  }
}

Pairs read_resource(const Environment& environment) {
  Pairs resource{{"service.name", "tickwise"}, {"service.version", TICKWISE_VERSION}};
  const auto set = [&](const std::string& key, const std::string& value) {
    std::erase_if(resource, [&](const auto& pair) { return pair.first == key; });
    resource.emplace_back(key, value);
  };
  for (const auto& [key, value] : environment.pairs("OTEL_RESOURCE_ATTRIBUTES")) set(key, value);
  if (const std::string name = environment.text("OTEL_SERVICE_NAME"); !name.empty()) set("service.name", name);
  return resource;
}

}  // namespace

bool OtlpSettings::samples(const TraceId& trace, const std::optional<TraceParent>& parent) const {
  if (parent && follow_parent) return parent->sampled;
  // The low 56 bits are the ones that W3C asks to be random. The top 53 of them fit a double.
  return std::ldexp(static_cast<double>(trace.low << 8 >> 11), -53) < sample_ratio;
}

OtlpSettings read_otlp_settings(const std::function<const char*(const char*)>& variable) {
  const Environment environment(variable);
  OtlpSettings settings;
  if (lower_case(environment.text("OTEL_SDK_DISABLED")) == "true") return settings;
  settings.traces = read_target(environment, "TRACES");
  settings.metrics = read_target(environment, "METRICS");
  if (!settings.traces && !settings.metrics) return settings;
  settings.resource = read_resource(environment);
  read_sampler(environment, settings);
  settings.max_queue = environment.positive("OTEL_BSP_MAX_QUEUE_SIZE", static_cast<int>(settings.max_queue));
  settings.max_batch = environment.positive("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", static_cast<int>(settings.max_batch));
  settings.max_batch = std::min(settings.max_batch, settings.max_queue);
  environment.read("OTEL_BSP_SCHEDULE_DELAY", settings.span_delay);
  environment.read("OTEL_METRIC_EXPORT_INTERVAL", settings.metric_interval);
  return settings;
}

OtlpSettings otlp_settings_from_environment() {
  return read_otlp_settings([](const char* name) { return std::getenv(name); });
}

}  // namespace tickwise::telemetry
