#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <exception>

#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/settings.h"

namespace tickwise::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

// A file or socket would otherwise get the number of a closed one, and with it all that is printed. Writes still fail.
void occupy_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

int run_program(int count, const char* const* arguments) {
  int failure = kBadUsage;
  try {
    const std::optional<CommandLine> line = parse_command_line(count, arguments);
    if (!line) return 0;
    Options options = resolve_options(*line);
    failure = kFailed;
    set_log_level(options.log_level.value_or(
        (line->command & (kRun | kEmbed | kBatch | kBench | kPlan)) != 0 ? LogLevel::Warning : LogLevel::Info));
    options.engine.download_progress = progress_on_standard_error();
    return std::ranges::find(kSubcommands, line->command, &Subcommand::command)->action(options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tickwise: %s\n", printable(error.what()).c_str());
    return failure;
  }
}

}  // namespace
}  // namespace tickwise::cli

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Left alone, glibc raises this up to 32 MiB, and each thread's heap then keeps what a large request once needed.
  ::mallopt(M_MMAP_THRESHOLD, 1 << 20);
#endif
  tickwise::cli::occupy_closed_standard_streams();
  return tickwise::cli::run_program(argc, argv);
}
