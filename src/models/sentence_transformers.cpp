#include "models/sentence_transformers.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "base/files.h"
#include "formats/fields.h"
#include "formats/model_files.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;

// Older releases wrote a flag for each mode.
constexpr std::pair<std::string_view, std::string_view> kPoolingFlags[] = {
    {"pooling_mode_cls_token", "cls"},
    {"pooling_mode_max_tokens", "max"},
    {"pooling_mode_mean_tokens", "mean"},
    {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
    {"pooling_mode_weightedmean_tokens", "weightedmean"},
    {"pooling_mode_lasttoken", "lasttoken"},
};

template <class Read>
auto read_fields(const fs::path& path, const Read& read) {
  const json::object content = read_json_file(path);
  return with_place(path.string(), [&] { return read(Fields(content)); });
}

fs::path module_folder(const fs::path& folder, const Fields& module) {
  const std::string_view name = module.required_text("path");
  if (name.empty() || name == ".." || name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    refuse("the path {} must be the name of a folder in this one", quote(name));
  }
  return folder / name;
}

void add_module(SentenceModules& modules, const fs::path& folder, const Fields& module) {
  const std::string_view type = module.required_text("type");
  // The library has moved its classes between packages. Any other package's is code that comes with the model.
  const std::string_view name = type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
  if (name == "Pooling") {
    if (modules.pooling || modules.normalizes) refuse("a Pooling module is supported only right after the model");
    modules.pooling = module_folder(folder, module);
  } else if (name == "LogitScore") {
    modules.logit_score = module_folder(folder, module);
  } else if (name == "Normalize") {
    modules.normalizes = true;
  } else if (name != "Transformer") {
    refuse("the module {} is not supported (supported: Transformer, Pooling, Normalize, LogitScore)", quote(type));
  }
}

std::vector<std::string_view> pooling_modes(const Fields& config) {
  constexpr std::string_view kKey = "pooling_mode";
  if (const json::value* mode = config.find(kKey)) {
    return mode->is_array() ? config.texts(kKey).value() : std::vector{config.required_text(kKey)};
  }
  std::vector<std::string_view> modes;
  for (const auto& [flag, mode] : kPoolingFlags) {
    if (config.flag(flag).value_or(false)) modes.push_back(mode);
  }
  return modes.empty() ? std::vector<std::string_view>{"mean"} : modes;
}

}  // namespace

SentenceModules read_sentence_modules(const fs::path& folder) {
  const fs::path path = folder / "modules.json";
  if (!is_present(path)) return {};
  const std::string text = read_text_file(path);
  return with_place(path.string(), [&] {
    const json::value list = parse_json(text);
    if (!list.is_array() || !std::ranges::all_of(list.get_array(), &json::value::is_object)) {
      refuse("it must hold an array of objects");
    }
    SentenceModules modules{.listed = true};
    for (const json::value& module : list.get_array()) add_module(modules, folder, Fields(module.get_object()));
    return modules;
  });
}

Pooling read_pooling(const fs::path& module) {
  return read_fields(module / "config.json", [](const Fields& config) {
    const std::string mode = fmt::format("{}", fmt::join(pooling_modes(config), " + "));
    if (mode == "mean") return Pooling::Mean;
    if (mode == "cls") return Pooling::Cls;
    if (mode == "lasttoken") return Pooling::Last;
    refuse("the pooling {} is not supported (supported: mean, cls, lasttoken)", quote(mode));
  });
}

AnswerTokens read_logit_score(const fs::path& module) {
  return read_fields(module / "config.json", [](const Fields& config) {
    return AnswerTokens{config.required_integer("true_token_id", 0, INT_MAX),
                        config.required_integer("false_token_id", 0, INT_MAX)};
  });
}

SentenceInput read_sentence_input(const fs::path& folder) {
  SentenceInput input;
  if (const fs::path path = folder / "sentence_bert_config.json"; is_present(path)) {
    input = read_fields(path, [](const Fields& config) {
      const std::optional<Fields> modalities = config.object("modality_config");
      return SentenceInput{config.integer("max_seq_length", 1, INT_MAX), config.flag("do_lower_case").value_or(false),
                           modalities && modalities->find("message") != nullptr};
    });
  }
  if (const fs::path path = folder / "tokenizer_config.json"; !input.longest && is_present(path)) {
    // transformers writes 1e30 for no limit.
    const double longest = read_fields(
        path, [](const Fields& config) { return config.number("model_max_length", 1, INFINITY).value_or(INFINITY); });
    if (longest < INT_MAX) input.longest = static_cast<int>(longest);
  }
  return input;
}

}  // namespace tickwise
