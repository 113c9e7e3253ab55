// The only file that includes CLI11, which compiles slowly.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/settings.h"
#include "cli/values.h"

namespace tickwise::cli {
namespace {

void add_argument(CLI::App& parser, const Argument& argument) {
  const std::string names =
      argument.letter == 0 ? argument.name : fmt::format("-{},{}", argument.letter, argument.name);
  CLI::Option* option = argument.type == Flag::Type::Switch ? parser.add_flag(names) : parser.add_option(names);
  option->type_name(argument.value_name)->description(argument.help);
  if (argument.is_flag()) {
    option->group(argument.group)->take_all();
  } else if (argument.count == Argument::Count::One) {
    option->required();
  } else if (argument.count == Argument::Count::Any) {
    option->expected(1, -1)->allow_extra_args();
  }
}

void add_subcommand(CLI::App& app, const Subcommand& subcommand) {
  CLI::App& parser = *app.add_subcommand(subcommand.name, subcommand.help);
  std::string footer = "Example: " + example_of(subcommand);
  if (takes_settings(subcommand.command)) {
    footer += "\n\nEach flag is also a variable, such as TICKWISE_CONFIG for --config, and a key of that file.";
  }
  for (const Argument& argument : arguments_of(subcommand.command)) {
    add_argument(parser, argument);
    if (argument.name == "MODEL" || argument.name == "--model") {
      footer += fmt::format("\nTICKWISE_MODEL, or [[models]] tables in the file, can stand for {}.", argument.name);
    }
  }
  parser.footer(footer);
}

// Empty when the subcommand has no such option.
std::vector<std::string> values_of(const CLI::App& parser, const std::string& name) {
  const CLI::Option* option = parser.get_option_no_throw(name);
  return option == nullptr ? std::vector<std::string>() : option->results();
}

void refuse_leftovers(const CLI::App& parser) {
  for (const std::string& word : parser.remaining()) {
    if (word == "--") continue;
    // What follows "=" may be a key.
    if (word.starts_with('-')) {
      refuse("unknown flag {}; see `tickwise {} --help`", quote(word.substr(0, word.find('='))), parser.get_name());
    }
    if (parser.get_option_no_throw("--model") != nullptr) {
      refuse("one argument too many: {}; --model names a model, and -o the output", quote(word));
    }
    refuse("one argument too many: {}; put a text of several words in quotes", quote(word));
  }
}

CommandLine read_results(const CLI::App& parser, Command command) {
  refuse_leftovers(parser);
  CommandLine line{.command = command, .models = values_of(parser, command == kBatch ? "--model" : "MODEL")};
  for (const std::string& shell : values_of(parser, "SHELL")) line.shell = shell;
  for (const std::string& prompt : values_of(parser, "PROMPT")) line.prompt = prompt;
  for (const std::string& file : values_of(parser, "FILE")) line.file = file;
  for (const std::string& id : values_of(parser, "ID")) line.request_id = id;
  for (const std::string& config : values_of(parser, "--config")) line.config = config;
  for (const Flag& flag : all_flags()) {
    Setting setting{.origin = "--" + flag.name};
    const std::vector<std::string> given = values_of(parser, setting.origin);
    if (given.empty()) continue;
    // Lists add up. Of any other flag the last one counts, so that a wrapper's defaults can be overridden.
    setting.values = flag.type == Flag::Type::List ? split_list(fmt::format("{}", fmt::join(given, ",")))
                                                   : std::vector{given.back()};
    line.settings[&flag] = setting;
  }
  return line;
}

}  // namespace

std::optional<CommandLine> parse_command_line(int count, const char* const* arguments) {
  CLI::App app(kProgramSummary, "tickwise");
  app.get_formatter()->column_width(36);
  app.set_version_flag("--version", "tickwise " TICKWISE_VERSION);
  app.allow_extras()->require_subcommand(0, 1);
  for (const Subcommand& subcommand : kSubcommands) add_subcommand(app, subcommand);
  app.footer("`tickwise SUBCOMMAND --help` lists a subcommand's flags.");
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) refuse("{}", error.what());
    app.exit(error);
    return std::nullopt;
  }
  if (const auto words = app.remaining(); !words.empty()) {
    refuse("{} is not a subcommand; see `tickwise --help`", quote(words.front().substr(0, words.front().find('='))));
  }
  for (const Subcommand& subcommand : kSubcommands) {
    const CLI::App& parser = *app.get_subcommand(subcommand.name);
    if (parser.parsed()) return read_results(parser, subcommand.command);
  }
  refuse("name a subcommand; see `tickwise --help`");
}

}  // namespace tickwise::cli
