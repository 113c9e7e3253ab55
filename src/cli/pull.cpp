#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "hub/hub.h"

namespace tickwise::cli {

int pull(const Options& options) {
  for (const ModelOptions& model : options.engine.models) {
    print(printable(locate_model(model.source, options.engine.download_progress).string()) + "\n");
    if (!model.draft.empty()) locate_model(model.draft, options.engine.download_progress);
  }
  return 0;
}

}  // namespace tickwise::cli
