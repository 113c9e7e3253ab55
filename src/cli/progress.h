#pragma once

#include "tickwise/options.h"

namespace tickwise::cli {

// A bar on a terminal; elsewhere a plain line for each tenth of a large file. Any thread may call it.
DownloadProgress progress_on_standard_error();

}  // namespace tickwise::cli
