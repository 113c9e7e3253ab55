#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/values.h"

namespace tickwise::cli {
namespace {

// What no table of the parser says.
constexpr std::string_view kManualEnd = R"(.SH ENVIRONMENT
Each flag is also a variable, such as \fBTICKWISE_MAX_CONTEXT\fR for \fB\-\-max\-context\fR,
and a key of the TOML file that \fB\-\-config\fR names.
The command line wins over a variable, and that over the file.
.TP
.B TICKWISE_MODEL
The models, with commas between them, where the command line names none.
.TP
.BR HF_HOME ", " HF_HUB_CACHE
Where downloads go.
The default is \fI\(ti/.cache/huggingface/hub\fR.
.TP
.B HF_TOKEN
For gated and private models.
.TP
.B HF_HUB_OFFLINE
With 1, only models that have been downloaded are used.
.SH FILES
.TP
.I /etc/tickwise/tickwise.toml
The configuration of \fItickwise.service\fR, in the Debian package.
.SH EXIT STATUS
0 for success, 2 for a flag, variable or configuration file that cannot be read, and 1 for any other error.
\fBembed\fR and \fBbatch\fR give 1 if any line failed.
\fBbench \-\-compare\fR gives 3 for a regression, and \fBplan\fR where no number of machines would do.
.SH SEE ALSO
The pages under \fIdocs\fR in the source, which the Debian package has in \fI/usr/share/doc/tickwise\fR.
)";

// Plain text as roff, whose bare hyphens and quotes would be set as typographic ones that no shell reads.
std::string roff(std::string_view text) {
  std::string result = "\\&";
  for (const char letter : text) {
    result += letter == '-'    ? "\\-"
              : letter == '\\' ? "\\e"
              : letter == '\'' ? "\\(aq"
              : letter == '~'  ? "\\(ti"
                               : std::string(1, letter);
  }
  return result;
}

// Today, unless a package's build asks for a date that it can repeat.
std::string manual_date() {
  const char* epoch = std::getenv("SOURCE_DATE_EPOCH");
  const bool is_given = epoch != nullptr && *epoch != '\0';
  return fmt::format("{:%F}", fmt::gmtime(is_given ? parse_number<std::time_t>(epoch) : std::time(nullptr)));
}

std::string manual_entry(const Argument& argument) {
  std::string term = argument.is_flag() ? fmt::format("\\fB{}\\fR", roff(argument.name))
                                        : fmt::format("\\fI{}\\fR", roff(argument.name));
  if (argument.letter != 0) term = fmt::format("\\fB\\-{}\\fR, {}", argument.letter, term);
  if (!argument.value_name.empty()) term += fmt::format(" \\fI{}\\fR", roff(argument.value_name));
  return fmt::format(".TP\n{}\n{}\n", term, roff(argument.help));
}

std::string manual_section(const Subcommand& subcommand) {
  std::string usage = fmt::format("tickwise {}", subcommand.name);
  std::string entries;
  for (const Argument& argument : arguments_of(subcommand.command)) {
    if (argument.is_flag()) continue;
    usage += argument.count == Argument::Count::One
                 ? " " + argument.name
                 : fmt::format(" [{}{}]", argument.name, argument.count == Argument::Count::Any ? "..." : "");
    entries += manual_entry(argument);
  }
  if (takes_settings(subcommand.command)) usage += " [FLAGS]";
  return fmt::format(".SS {}\n{}.\n{}.PP\nExample:\n.B {}\n", roff(usage), roff(subcommand.help), entries,
                     roff(example_of(subcommand)));
}

// Each flag stands once, under its heading in --help, with the subcommands that take it.
std::string manual_flags() {
  struct Use {
    Argument flag;
    std::vector<std::string_view> subcommands;
  };
  std::vector<Use> uses;
  std::vector<std::string> groups;
  for (const Subcommand& subcommand : kSubcommands) {
    for (const Argument& flag : arguments_of(subcommand.command)) {
      if (!flag.is_flag()) continue;
      if (std::ranges::count(groups, flag.group) == 0) groups.push_back(flag.group);
      const auto known = std::ranges::find_if(uses, [&](const Use& use) { return use.flag.name == flag.name; });
      (known == uses.end() ? uses.emplace_back(Use{flag}) : *known).subcommands.emplace_back(subcommand.name);
    }
  }
  std::string text;
  for (const std::string& group : groups) {
    text += fmt::format(".SS {}\n", roff(group));
    for (const auto& [flag, subcommands] : uses) {
      if (flag.group == group)
        text += fmt::format("{}.br\nFor {}.\n", manual_entry(flag), fmt::join(subcommands, ", "));
    }
  }
  return text;
}

}  // namespace

int manual(const Options& /*options*/) {
  std::string page = fmt::format(R"(.TH TICKWISE 1 {} "Tickwise {}"
.nh
.ad l
.SH NAME
tickwise \- {}
.SH SYNOPSIS
\fBtickwise\fR \fISUBCOMMAND\fR [\fIARGUMENTS\fR]
.br
\fBtickwise\fR [\fISUBCOMMAND\fR] \fB\-\-help\fR
.br
\fBtickwise \-\-version\fR
.SH SUBCOMMANDS
)",
                                 manual_date(), TICKWISE_VERSION, kProgramSummary);
  for (const Subcommand& subcommand : kSubcommands) page += manual_section(subcommand);
  print(fmt::format(".\\\" Written by `tickwise manual`.\n{}.SH FLAGS\n{}{}", page, manual_flags(), kManualEnd));
  return 0;
}

}  // namespace tickwise::cli
