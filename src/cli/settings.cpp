#include "cli/settings.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "cli/arguments.h"
#include "cli/values.h"
#include "tickwise/engine.h"

namespace tickwise::cli {
namespace {

// An empty variable counts as unset.
std::optional<std::string> variable_of_flag(std::string_view flag_name) {
  const char* value = std::getenv(variable_of(flag_name).c_str());
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

Settings settings_from_environment() {
  Settings settings;
  for (const Flag& flag : all_flags()) {
    const std::string name = variable_of(flag.name);
    const char* value = std::getenv(name.c_str());
    // An empty key is kept, to be refused: a secret that failed to expand must not leave the server open.
    if (value == nullptr || (*value == '\0' && flag.type != Flag::Type::Secret)) continue;
    // Kubernetes sets TICKWISE_PORT=tcp://... in every pod that can see a service named tickwise.
    if (flag.name == "port" && std::string_view(value).starts_with("tcp://")) continue;
    settings[&flag] = {flag.type == Flag::Type::List ? split_list(value) : std::vector<std::string>{value}, name};
  }
  return settings;
}

void apply(const Flag& flag, const Setting& setting, Options& options) {
  try {
    for (const std::string& value : setting.values) {
      if (value.empty() && flag.name != "system") refuse("it is empty");
      flag.set(options, value);
    }
  } catch (const Error& error) {
    refuse("{}: {}", setting.origin, error.what());
  }
}

// Sets each flag from the first source that has it.
void apply_all(Command command, bool per_model, std::initializer_list<const Settings*> sources, Options& options) {
  for (const Flag& flag : all_flags()) {
    if (flag.per_model != per_model || (flag.commands & command) == 0) continue;
    const auto* const source = std::ranges::find_if(sources, [&](const Settings* s) { return s->contains(&flag); });
    if (source != sources.end()) apply(flag, (*source)->at(&flag), options);
  }
}

// A name that is the source or the alias of one of the file's models stands for that model.
std::vector<ModelEntry> choose_models(const std::vector<std::string>& names, const ConfigFile& file) {
  if (names.empty()) return file.models;
  std::vector<ModelEntry> models;
  for (const std::string& name : names) {
    const auto known = std::ranges::find_if(file.models, [&](const ModelEntry& entry) {
      const auto alias = entry.settings.find(find_flag("alias"));
      return entry.source == name || (alias != entry.settings.end() && alias->second.values.front() == name);
    });
    models.push_back(known == file.models.end() ? ModelEntry{name} : ModelEntry{known->source, true, known->settings});
  }
  return models;
}

// A pooling makes any model an embedder, which nobody means for the chat model beside one.
void refuse_shared_pooling(const ModelOptions& model, const ModelEntry& entry) {
  if (!model.pooling || model.task || entry.settings.contains(find_flag("pooling"))) return;
  refuse("--pooling would make every model an embedder; put it in a [[models]] table of --config, or add --task embed");
}

void fit_body_limits(const EngineOptions& engine, http::Limits& limits) {
  constexpr int kCopies = 4;  // A body is held as bytes, as JSON, as a request and as a rendered prompt.
  limits.total_body_bytes = std::min(limits.total_body_bytes, memory_for_bodies(engine) / kCopies);
  limits.body_bytes = std::min(limits.body_bytes, limits.total_body_bytes);
}

}  // namespace

Options resolve_options(const CommandLine& line) {
  Options options;
  options.shell = line.shell;
  if (!takes_settings(line.command)) return options;
  const Settings environment = settings_from_environment();
  const std::optional<std::string> config = line.config ? line.config : variable_of_flag("config");
  const ConfigFile file = config ? read_config_file(*config) : ConfigFile();
  const auto apply_top_level = [&](Options& to) {
    apply_all(line.command, false, {&line.settings, &environment, &file.settings}, to);
  };
  // The defaults of the body limits follow --memory, so that is read first.
  Options first_reading;
  apply_top_level(first_reading);
  fit_body_limits(first_reading.engine, options.server.limits);
  apply_top_level(options);
  options.run.prompt = line.prompt;
  options.embed.file = line.file;
  options.batch.input = line.file;
  options.request_id = line.request_id;
  if (line.command == kTop || line.command == kExplain) return options;

  std::vector<ModelEntry> models =
      choose_models(line.models.empty() ? split_list(variable_of_flag("model").value_or("")) : line.models, file);
  // Without a source, it holds the flags for the models that the batch's lines name.
  if (models.empty() && line.command == kBatch) models.emplace_back();
  if (models.empty() && options.url.empty())
    refuse("no model is named; give a GGUF file, a Hugging Face folder or owner/repo[:quant]");
  if ((line.command & (kRun | kEmbed)) != 0) models = {{models.front().source, true, models.front().settings}};
  for (const ModelEntry& entry : models) {
    options.engine.models.push_back({.source = entry.source, .load_at_start = entry.load_at_start});
    apply_all(line.command, true, {&line.settings, &environment, &entry.settings, &file.settings}, options);
    if (models.size() > 1) refuse_shared_pooling(options.engine.models.back(), entry);
    const std::string& alias = options.engine.models.back().alias;
    if (!alias.empty() && std::ranges::count(options.engine.models, alias, &ModelOptions::alias) > 1) {
      refuse("the alias {} names several models; give each its own, in a [[models]] table of --config", quote(alias));
    }
  }
  return options;
}

}  // namespace tickwise::cli
