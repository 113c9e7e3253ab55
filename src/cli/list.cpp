#include <algorithm>

#include "base/units.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "hub/hub.h"

namespace tickwise::cli {

int list(const Options& /*options*/) {
  const std::vector<CachedModel> models = cached_models();
  if (models.empty()) {
    fmt::print(stderr, "No models in {}. `tickwise pull owner/repo[:quant]` downloads one.\n",
               printable(hub_cache_folder().string()));
  }
  std::size_t width = 0;
  for (const CachedModel& model : models) width = std::max(width, model.source.size());
  for (const CachedModel& model : models) {
    print(fmt::format("{:<{}}  {:>9}\n", model.source, width, format_size(model.bytes)));
  }
  return 0;
}

}  // namespace tickwise::cli
