#include "tickwise/perplexity.h"

#include <unistd.h>

#include <boost/json/serialize.hpp>
#include <cstdio>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace tickwise::cli {
namespace {

std::string as_json(const Perplexity& result) {
  json::object report{{"format_version", 1}, {"chunks", result.chunks}, {"scored_tokens", result.scored_tokens}};
  const auto add = [&](const char* name, const Estimate& estimate) {
    report[name] = {{"mean", estimate.mean}, {"standard_error", estimate.standard_error}};
  };
  add("perplexity", result.perplexity);
  if (result.comparison) {
    add("reference_perplexity", result.comparison->reference_perplexity);
    add("kl_divergence", result.comparison->kl_divergence);
    report["same_top_token"] = result.comparison->same_top_token;
  }
  return json::serialize(report) + "\n";
}

std::string as_table(const Perplexity& result) {
  const auto show = [](const Estimate& estimate, int decimals) {
    return fmt::format("{:.{}f} ± {:.{}f}", estimate.mean, decimals, estimate.standard_error, decimals);
  };
  std::string table = row("Scored", fmt::format("{} tokens", result.scored_tokens));
  table += row("Perplexity", show(result.perplexity, 4));
  if (!result.comparison) return table;
  return table + row("Reference's", show(result.comparison->reference_perplexity, 4)) +
         row("KL, in nats", show(result.comparison->kl_divergence, 6)) +
         row("Same top", fmt::format("{:.2f}% of tokens", 100 * result.comparison->same_top_token));
}

}  // namespace

int perplexity(const Options& options) {
  if (options.text_file.empty()) refuse("--text must name the file to score");
  PerplexityOptions scoring = options.perplexity;
  if (::isatty(STDERR_FILENO) != 0) {
    scoring.progress = [](int done, int chunks) {
      std::fprintf(stderr, "\rChunk %d of %d%s", done, chunks, done == chunks ? "\n" : "");
    };
  }
  const Perplexity result = measure_perplexity(options.engine, read_text_file(options.text_file), scoring);
  print(options.json ? as_json(result) : as_table(result));
  return 0;
}

}  // namespace tickwise::cli
