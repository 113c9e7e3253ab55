#pragma once

#include <array>

#include "cli/flags.h"

namespace tickwise::cli {

// Each returns the program's exit status, or throws.
int serve(const Options& options);
int run(const Options& options);
int pull(const Options& options);
int list(const Options& options);
int info(const Options& options);

struct Subcommand {
  Command command;
  const char* name;
  const char* help;
  int (*action)(const Options& options);
};

inline constexpr std::array<Subcommand, 5> kSubcommands = {{
    {kServe, "serve", "Serve models over HTTP, with OpenAI's API", serve},
    {kRun, "run", "Answer one prompt, or chat in the terminal", run},
    {kPull, "pull", "Download models from Hugging Face", pull},
    {kList, "list", "List the downloaded models", list},
    {kInfo, "info", "Describe a model and its memory plan, without loading it", info},
}};

}  // namespace tickwise::cli
