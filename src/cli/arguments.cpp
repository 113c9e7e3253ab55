#include "cli/arguments.h"

#include <algorithm>

#include "cli/values.h"

namespace tickwise::cli {
namespace {

std::vector<Argument> positionals_of(Command command) {
  using enum Argument::Count;
  using Type = Flag::Type;
  const auto source = [](Argument::Count count) {
    return Argument{"MODEL", Type::Source, "", "A GGUF file, a Hugging Face folder or owner/repo[:quant]", "",
                    0,       count};
  };
  switch (command) {
    case kList:
    case kDevices:
    case kManual:
    case kTop:
      return {};
    case kCompletions:
      return {{"SHELL", Type::Text, "bash|zsh|fish", "The shell that will read the script", "", 0, One}};
    case kExplain:
      return {{"ID", Type::Text, "", "The id of a response, or its request's X-Request-Id", "", 0, One}};
    case kBench: {
      Argument model = source(Any);
      model.help += ". With --url, the server's name for it";
      return {model};
    }
    case kRun:
      return {source(Optional),
              {"PROMPT", Type::Text, "", "Answered once. Without it, standard input is, or a chat starts"}};
    case kEmbed:
      return {source(Optional), {"FILE", Type::Path, "", "The texts. Without it, or as -, standard input"}};
    case kBatch:
      return {{"FILE", Type::Path, "", "A request on each line, in OpenAI's batch format. As -, standard input", "", 0,
               One}};
    default:
      return {source(Any)};
  }
}

}  // namespace

std::vector<std::string> Argument::choices() const {
  if (value_name.find('|') == std::string::npos) return {};
  std::string list = value_name;
  std::ranges::replace(list, '|', ',');
  return split_list(list);
}

std::vector<Argument> arguments_of(Command command) {
  std::vector<Argument> arguments = positionals_of(command);
  if (!takes_settings(command)) return arguments;
  arguments.push_back({"--config", Flag::Type::Path, "FILE", "A TOML file of flags and models"});
  if (command == kBatch) {
    arguments.push_back({"--model", Flag::Type::Source, "MODEL",
                         "A model to load; give it again for another (default: those that the lines name)", "Batch",
                         'm', Argument::Count::Any});
  }
  for (const Flag& flag : all_flags()) {
    if ((flag.commands & command) == 0) continue;
    arguments.push_back({"--" + flag.name, flag.type, flag.value_name, flag.help, flag.group, flag.letter,
                         flag.type == Flag::Type::List ? Argument::Count::Any : Argument::Count::Optional});
  }
  return arguments;
}

bool takes_settings(Command command) {
  return (command & (kList | kDevices | kManual | kCompletions)) == 0;
}

}  // namespace tickwise::cli
