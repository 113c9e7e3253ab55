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
int batch(const Options& options);
int bench(const Options& options);
int plan(const Options& options);
int perplexity(const Options& options);
int top(const Options& options);
int explain(const Options& options);
int devices(const Options& options);
int manual(const Options& options);
int completions(const Options& options);

struct Subcommand {
  Command command;
  const char* name;
  const char* help;
  int (*action)(const Options& options);
  const char* example;  // Its arguments in a typical use.
};

inline constexpr auto kSubcommands = std::to_array<Subcommand>({
    {kServe, "serve", "Serve models over HTTP, with OpenAI's and Anthropic's APIs", serve,
     "HuggingFaceTB/SmolLM2-360M-Instruct --port 8080"},
    {kRun, "run", "Answer one prompt, or chat in the terminal", run, "model.gguf \"Name three rivers.\""},
    {kPull, "pull", "Download models from Hugging Face", pull, "HuggingFaceTB/SmolLM2-360M-Instruct"},
    {kList, "list", "List the downloaded models", list, ""},
    {kInfo, "info", "Describe a model and its memory plan, without loading it", info, "model.gguf --memory 8GiB"},
    {kEmbed, "embed", "Embed each line of a text or JSON Lines file", embed,
     "sentence-transformers/all-MiniLM-L6-v2 texts.txt"},
    {kBatch, "batch", "Answer a file of requests in OpenAI's batch format", batch,
     "in.jsonl -o out.jsonl --model model.gguf"},
    {kBench, "bench", "Measure a model's speed here, or that of any OpenAI-compatible server", bench,
     "model.gguf --workloads single,crowd"},
    {kPlan, "plan", "Find how many machines like this one a rate of requests needs", plan,
     "model.gguf --rate 20 --prompt-tokens 200-800 --answer-tokens 50-250"},
    {kPerplexity, "perplexity", "Measure a model's perplexity, and its KL divergence from another", perplexity,
     "model.gguf --text book.txt"},
    {kTop, "top", "Watch a running server in the terminal", top, "--url http://127.0.0.1:8080"},
    {kExplain, "explain", "Show where a request's time went", explain, "chatcmpl-5f0c9a7be3d21804"},
    {kDevices, "devices", "Describe the devices that models can run on", devices, ""},
    {kManual, "manual", "Print the manual page", manual, "| man -l -"},
    {kCompletions, "completions", "Print a script that completes these commands in a shell", completions,
     "fish > ~/.config/fish/completions/tickwise.fish"},
});

// The whole command.
inline std::string example_of(const Subcommand& subcommand) {
  return fmt::format("tickwise {}{}{}", subcommand.name, *subcommand.example == '\0' ? "" : " ", subcommand.example);
}

}  // namespace tickwise::cli
