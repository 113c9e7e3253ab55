#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"

// What a subcommand takes. The parser, --help, the manual page and the completions are all made from this.
namespace tickwise::cli {

inline constexpr const char* kProgramSummary = "An LLM inference server";

struct Argument {
  enum class Count { Optional, One, Any };

  std::string name;  // "MODEL" for one that stands by its position, or "--port".
  Flag::Type type;
  std::string value_name;  // Such as "FILE" or "f16|q8_0".
  std::string help;
  std::string group = "Options";
  char letter = 0;
  Count count = Count::Optional;

  bool is_flag() const { return name.starts_with('-'); }
  bool takes_path() const { return type == Flag::Type::Path || type == Flag::Type::Source; }
  // Empty unless the value is one of a few words.
  std::vector<std::string> choices() const;
};

// Those that stand by their position come first.
std::vector<Argument> arguments_of(Command command);

// Whether the subcommand reads flags, variables and a configuration file.
bool takes_settings(Command command);

}  // namespace tickwise::cli
