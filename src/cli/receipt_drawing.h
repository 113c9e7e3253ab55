#pragma once

#include "base/json.h"
#include "cli/drawing.h"

// Each takes a receipt as its JSON.
namespace tickwise::cli {

// Its outcome, or its state while it has none.
std::string_view status_of(const json::value& receipt);
Ink ink_of_status(std::string_view status);

Line phase_bar(const json::value& receipt, int columns);
Line phase_legend();

// The bar, a row for each phase that took time, the figures and the verdict.
std::string draw_receipt(const json::value& receipt, const Surface& surface);

}  // namespace tickwise::cli
