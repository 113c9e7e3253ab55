#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "cli/settings.h"
#include "cli/values.h"

namespace tickwise::cli {
namespace {

namespace fs = std::filesystem;
using Type = Flag::Type;

// Empty when the node has the right type.
std::string_view wanted_instead(Type type, const toml::node& node) {
  switch (type) {
    case Type::Integer:
      return node.is_integer() ? "" : "a whole number, without quotes";
    case Type::Number:
      return node.is_number() ? "" : "a number, without quotes";
    case Type::Size:
      return node.is_string() || node.is_integer() ? "" : "a size, such as \"8GiB\"";
    case Type::Switch:
      return node.is_boolean() ? "" : "true or false, without quotes";
    case Type::List:
      return node.is_string() ? "" : "a list of strings";
    default:
      return node.is_string() ? "" : "a string";
  }
}

class ConfigReader {
 public:
  explicit ConfigReader(fs::path path) : path_(std::move(path)) {}

  ConfigFile read() const {
    ConfigFile file;
    const toml::table root = parse();
    for (const auto& [key, node] : root) {
      if (key == "models") {
        file.models = read_models(node, place(key));
      } else {
        add_setting(key, node, false, file.settings);
      }
    }
    return file;
  }

 private:
  toml::table parse() const {
    try {
      return toml::parse(read_text_file(path_));
    } catch (const toml::parse_error& error) {
      // What follows "saw" quotes the file, perhaps a key's value.
      const std::string_view cause = error.description();
      refuse("{}:{}:{}: {}", path_.string(), error.source().begin.line, error.source().begin.column,
             cause.substr(0, cause.find(", saw ")));
    }
  }

  std::string place(const toml::key& key) const {
    return fmt::format("{}:{}: {}", path_.string(), key.source().begin.line, key.str());
  }

  std::vector<ModelEntry> read_models(const toml::node& node, const std::string& origin) const {
    if (!node.is_array()) refuse("{}: write each model as a [[models]] table, with two brackets", origin);
    std::vector<ModelEntry> models;
    for (const toml::node& item : *node.as_array()) {
      models.push_back(item.is_table() ? read_model(*item.as_table())
                                       : ModelEntry{text_of(Type::Source, item, origin)});
    }
    return models;
  }

  ModelEntry read_model(const toml::table& table) const {
    ModelEntry model;
    for (const auto& [key, node] : table) {
      if (key == "source") {
        model.source = text_of(Type::Source, node, place(key));
      } else if (key == "load") {
        model.load_at_start = parse_switch(text_of(Type::Switch, node, place(key)));
      } else {
        add_setting(key, node, true, model.settings);
      }
    }
    if (model.source.empty()) refuse("{}:{}: this model has no source", path_.string(), table.source().begin.line);
    return model;
  }

  void add_setting(const toml::key& key, const toml::node& node, bool in_model, Settings& settings) const {
    Setting setting{.origin = place(key)};
    const Flag* flag = find_flag(key.str());
    if (flag == nullptr && (key == "model" || key == "source")) {
      refuse("{}: unknown key; name a model with `source` in a [[models]] table", setting.origin);
    }
    if (flag == nullptr) refuse("{}: unknown key; the keys are the flags of `tickwise serve --help`", setting.origin);
    if (in_model && !flag->per_model) {
      refuse("{}: this is not a model's own setting; move it above the first [[models]]", setting.origin);
    }
    if (flag->type != Type::List) {
      setting.values = {text_of(flag->type, node, setting.origin)};
    } else if (const toml::array* items = node.as_array()) {
      for (const toml::node& item : *items) setting.values.push_back(text_of(Type::List, item, setting.origin));
    } else {
      setting.values = split_list(text_of(Type::List, node, setting.origin));
    }
    if (!settings.emplace(flag, setting).second) refuse("{}: it is set twice, with - and with _", setting.origin);
  }

  // The value as it would be written on the command line.
  std::string text_of(Type type, const toml::node& node, const std::string& origin) const {
    if (const auto wanted = wanted_instead(type, node); !wanted.empty()) refuse("{}: it must be {}", origin, wanted);
    if (const auto* integer = node.as_integer()) return fmt::to_string(integer->get());
    if (const auto* number = node.as_floating_point()) return fmt::to_string(number->get());
    if (const auto* boolean = node.as_boolean()) return fmt::to_string(boolean->get());
    const std::string& text = node.as_string()->get();
    if (text.find('\0') != std::string::npos) refuse("{}: it holds a zero byte", origin);
    const bool is_path = type == Type::Path || (type == Type::Source && !names_a_repository(text));
    return is_path && !text.empty() ? beside_the_file(text).string() : text;
  }

  fs::path beside_the_file(const std::string& path) const {
    const char* home = std::getenv("HOME");
    return path.starts_with("~/") && home != nullptr ? fs::path(home) / path.substr(2) : path_.parent_path() / path;
  }

  bool names_a_repository(const std::string& source) const {
    std::error_code ignored;
    if (fs::exists(beside_the_file(source), ignored)) return false;
    if (source.find(':') != std::string::npos || source.starts_with("hf.co/") ||
        source.starts_with("huggingface.co/")) {
      return true;
    }
    return std::ranges::count(source, '/') == 1 && !source.ends_with(".gguf") &&
           !fs::is_directory(beside_the_file(source).parent_path(), ignored);
  }

  fs::path path_;
};

}  // namespace

ConfigFile read_config_file(const std::filesystem::path& path) {
  return ConfigReader(path).read();
}

}  // namespace tickwise::cli
