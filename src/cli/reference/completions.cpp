#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/values.h"

// A model's name is completed from files and from `tickwise list`.
namespace tickwise::cli {
namespace {

std::vector<Argument> arguments_with_help(Command command) {
  std::vector<Argument> arguments = arguments_of(command);
  arguments.push_back({.name = "--help", .type = Flag::Type::Switch, .help = "List the flags"});
  return arguments;
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string result;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) result += '\\';
    result += letter;
  }
  return result;
}

// What completes the value, in the terms of the script below.
std::string bash_kind(const Argument& argument) {
  if (argument.type == Flag::Type::Source) return "@model";
  if (argument.type == Flag::Type::Path) return "@file";
  return argument.choices().empty() ? "@text" : fmt::format("{}", fmt::join(argument.choices(), " "));
}

std::string bash_case(const Subcommand& subcommand) {
  std::string flags;
  std::string values;
  std::string positions;
  bool last_repeats = false;
  for (const Argument& argument : arguments_with_help(subcommand.command)) {
    const std::string kind = shell_quoted(bash_kind(argument));
    if (!argument.is_flag()) {
      positions += " " + kind;
      last_repeats = argument.count == Argument::Count::Any;
      continue;
    }
    flags += " " + argument.name;
    if (argument.type == Flag::Type::Switch) continue;
    values += fmt::format(" [{}]={}", argument.name, kind);
    if (argument.letter != 0) values += fmt::format(" [-{}]={}", argument.letter, kind);
  }
  return fmt::format("    {})\n      flags='{}'\n      values=({} )\n      positions=({} ) repeats={:d} ;;\n",
                     subcommand.name, flags, values, positions, last_repeats);
}

constexpr std::string_view kBashEnd = R"sh(    *) return ;;
  esac
  local index position=0 kind=
  for ((index = 2; index < cword; index++)); do
    if [[ ${words[index]} != -* ]]; then
      ((repeats)) || ((++position))
    elif [[ ${values[${words[index]}]-} ]] && ((++index == cword)); then
      kind=${values[${words[index - 1]}]}
    fi
  done
  if [[ ! $kind && $cur == --*=* ]]; then
    kind=${values[${cur%%=*}]-@text} cur=${cur#*=}
  elif [[ ! $kind && $cur == -* ]]; then
    kind=$flags
  fi
  kind=${kind:-${positions[position]-$flags}}
  case $kind in
    @text) ;;
    @file) _filedir ;;
    @model)
      local name
      while read -r name _; do
        if [[ $name == "$cur"* ]]; then COMPREPLY+=("$name"); fi
      done < <(tickwise list 2>/dev/null)
      _filedir gguf
      __ltrim_colon_completions "$cur" ;;
    *) mapfile -t COMPREPLY < <(compgen -W "$kind" -- "$cur") ;;
  esac
}
complete -F _tickwise tickwise
)sh";

std::string bash_script() {
  std::string names;
  std::string cases;
  for (const Subcommand& subcommand : kSubcommands) {
    names += fmt::format("{} ", subcommand.name);
    cases += bash_case(subcommand);
  }
  return fmt::format(R"sh(# Written by `tickwise completions bash`. It needs the package bash-completion.
_tickwise() {{
  # shellcheck disable=SC2034
  local cur prev words cword flags repeats positions
  local -A values
  _init_completion -n =: || return
  if ((cword == 1)); then
    mapfile -t COMPREPLY < <(compgen -W '{}--help --version' -- "$cur")
    return
  fi
  case ${{words[1]}} in
{}{})sh",
                     names, cases, kBashEnd);
}

// One argument of _arguments.
std::string zsh_specification(const Argument& argument, const std::string& name) {
  std::string action = " ";
  if (argument.takes_path()) action = argument.type == Flag::Type::Source ? "_tickwise_models" : "_files";
  if (!argument.choices().empty()) action = fmt::format("({})", fmt::join(argument.choices(), " "));
  const char* repeats = argument.count == Argument::Count::Any ? "*" : "";
  if (!argument.is_flag()) return shell_quoted(fmt::format("{}:{}:{}", repeats, name, action));
  const std::string help = with_backslashes(argument.help, "[]:\\");
  if (argument.type == Flag::Type::Switch) return shell_quoted(fmt::format("{}[{}]", name, help));
  return shell_quoted(fmt::format("{}{}{}[{}]:{}:{}", repeats, name, name.starts_with("--") ? "=" : "+", help,
                                  with_backslashes(argument.value_name, ":"), action));
}

std::string zsh_script() {
  std::string names;
  std::string cases;
  for (const Subcommand& subcommand : kSubcommands) {
    names += fmt::format("\n    {}", shell_quoted(fmt::format("{}:{}", subcommand.name, subcommand.help)));
    cases += fmt::format("    {}) _arguments", subcommand.name);
    for (const Argument& argument : arguments_with_help(subcommand.command)) {
      cases += " \\\n      " + zsh_specification(argument, argument.name);
      if (argument.letter != 0) cases += " " + zsh_specification(argument, {'-', argument.letter});
    }
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef tickwise
# Written by `tickwise completions zsh`.
_tickwise_models() {{
  local -a lines=(${{(f)"$(tickwise list 2>/dev/null)"}})
  local result=1
  compadd -- ${{lines%% *}} && result=0
  _files -g '*.gguf(-.)' && result=0
  return result
}}

_tickwise() {{
  local -a subcommands=({}
  )
  if ((CURRENT == 2)); then
    if [[ $PREFIX == -* ]]; then compadd -- --help --version; else _describe subcommand subcommands; fi
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}

# Loaded from fpath, or else sourced.
if [[ $funcstack[1] == _tickwise ]]; then _tickwise "$@"; else compdef _tickwise tickwise; fi
)sh",
                     names, cases);
}

std::string fish_quoted(std::string_view text) {
  return fmt::format("'{}'", with_backslashes(text, "'\\"));
}

std::string fish_rule(const Subcommand& subcommand, const Argument& argument) {
  std::string rule = fmt::format("complete -c tickwise -n '__tickwise_is {}'", subcommand.name);
  if (argument.is_flag()) {
    rule += " -l " + argument.name.substr(2);
    if (argument.letter != 0) rule += fmt::format(" -s {}", argument.letter);
    if (argument.type != Flag::Type::Switch) rule += argument.takes_path() ? " -r" : " -x";
    rule += " -d " + fish_quoted(argument.help);
  }
  if (argument.takes_path()) rule += " -F";
  if (argument.type == Flag::Type::Source) rule += " -a '(__tickwise_models)'";
  if (!argument.choices().empty()) rule += fmt::format(" -a '{}'", fmt::join(argument.choices(), " "));
  return rule + "\n";
}

std::string fish_script() {
  std::string script = R"sh(# Written by `tickwise completions fish`.
function __tickwise_is
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"
end

function __tickwise_models
    tickwise list 2>/dev/null | string replace -r ' +' \t
end

complete -c tickwise -f
complete -c tickwise -n __tickwise_is -l help -d 'List the subcommands'
complete -c tickwise -n __tickwise_is -l version -d 'Print the version'
)sh";
  for (const Subcommand& subcommand : kSubcommands) {
    script += fmt::format("complete -c tickwise -n __tickwise_is -a {} -d {}\n", subcommand.name,
                          fish_quoted(subcommand.help));
    for (const Argument& argument : arguments_with_help(subcommand.command)) {
      if (argument.is_flag() || argument.takes_path() || !argument.choices().empty()) {
        script += fish_rule(subcommand, argument);
      }
    }
  }
  return script;
}

}  // namespace

int completions(const Options& options) {
  constexpr std::array kScripts = {bash_script, zsh_script, fish_script};
  print(kScripts.at(parse_choice(options.shell, arguments_of(kCompletions).front().choices()))());
  return 0;
}

}  // namespace tickwise::cli
