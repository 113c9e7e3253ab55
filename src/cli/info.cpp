#include "cli/commands.h"
#include "cli/output.h"
#include "tickwise/engine.h"

namespace tickwise::cli {

int info(const Options& options) {
  EngineOptions alone = options.engine;
  for (const ModelOptions& model : options.engine.models) {
    alone.models = {model};
    print(describe_model(inspect_model(alone)));
  }
  return 0;
}

}  // namespace tickwise::cli
