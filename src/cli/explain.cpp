#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/document.h"
#include "cli/output.h"
#include "cli/receipt_drawing.h"

namespace tickwise::cli {

int explain(const Options& options) {
  // The id becomes part of a path.
  const std::string& id = options.request_id;
  if (id.empty() ||
      !std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; })) {
    refuse("{} is not a request's id, such as chatcmpl-5f0c9a7be3d21804", quote(id));
  }
  client::HttpClient server(watched_server(options));
  print(draw_receipt(fetch_document(server, "/requests/" + id, "phases_ms"), surface_of(STDOUT_FILENO)));
  return 0;
}

}  // namespace tickwise::cli
