#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"

namespace tickwise::cli {

// A flag's value as it was written.
struct Setting {
  std::vector<std::string> values;  // One, unless the flag takes a list.
  std::string origin;               // For errors: "--port", "TICKWISE_PORT" or "tickwise.toml:3: port".
};

// What one source says.
using Settings = std::map<const Flag*, Setting>;

struct ModelEntry {
  std::string source;
  bool load_at_start = true;
  Settings settings;
};

struct ConfigFile {
  Settings settings;
  std::vector<ModelEntry> models;
};

struct CommandLine {
  Command command = kServe;
  std::vector<std::string> models;
  std::optional<std::string> prompt;
  std::string file;
  std::string request_id;
  std::string shell;
  std::optional<std::string> config;
  Settings settings;
};

// Gives nothing when the line only asked for help or the version, which it has printed.
std::optional<CommandLine> parse_command_line(int count, const char* const* arguments);

// Every error names the file, the line and the key.
ConfigFile read_config_file(const std::filesystem::path& path);

// The command line wins over a variable, that over a model's table in the file, and that over the file's top level.
Options resolve_options(const CommandLine& line);

}  // namespace tickwise::cli
