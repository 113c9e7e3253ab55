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
int embed(const Options& options);
int bench(const Options& options);
int perplexity(const Options& options);
int top(const Options& options);
int explain(const Options& options);
int devices(const Options& options);

struct Subcommand {
  Command command;
  const char* name;
  const char* help;
  int (*action)(const Options& options);
};

inline constexpr std::array<Subcommand, 11> kSubcommands = {{
    {kServe, "serve", "Serve models over HTTP, with OpenAI's API", serve},
    {kRun, "run", "Answer one prompt, or chat in the terminal", run},
    {kPull, "pull", "Download models from Hugging Face", pull},
    {kList, "list", "List the downloaded models", list},
    {kInfo, "info", "Describe a model and its memory plan, without loading it", info},
    {kEmbed, "embed", "Embed each line of a text or JSON Lines file", embed},
    {kBench, "bench", "Measure a model's speed here, or that of any OpenAI-compatible server", bench},
    {kPerplexity, "perplexity", "Measure a model's perplexity, and its KL divergence from another", perplexity},
    {kTop, "top", "Watch a running server in the terminal", top},
    {kExplain, "explain", "Show where a request's time went", explain},
    {kDevices, "devices", "Describe the devices that models can run on", devices},
}};

}  // namespace tickwise::cli
