#include "cli/commands.h"
#include "cli/output.h"
#include "tickwise/engine.h"

namespace tickwise::cli {

int info(const Options& options) {
  EngineOptions alone = options.engine;
  for (const ModelOptions& model : options.engine.models) {
    alone.models = {model};
    const ModelInfo found = inspect_model(alone);
    print(describe_model(found));
    // `serve` logs these when it loads the model.
    for (const std::string& note : found.notes) print(row("  Note", note));
  }
  return 0;
}

}  // namespace tickwise::cli
