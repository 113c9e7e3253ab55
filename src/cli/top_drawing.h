#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "cli/drawing.h"

namespace tickwise::cli {

// What `tickwise top` knows of a server.
struct Observation {
  std::string url;
  std::string trouble;  // Why the last look failed. The rest is then from the one before.
  json::value stats;
  json::value requests;
  // Tokens a second from each look to the next, oldest first.
  std::vector<double> generated_rates;
  std::vector<double> prefill_rates;
};

// At most surface.rows lines, unless that is too few for the totals alone.
Lines draw_top(const Observation& seen, const Surface& surface);

}  // namespace tickwise::cli
