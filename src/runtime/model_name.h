#pragma once

#include <string>

#include "tickwise/options.h"

namespace tickwise {

// The alias; or else a file's or a folder's name, without ".gguf" and a part number; or else owner/repo[:quant].
std::string model_name(const ModelOptions& options);

}  // namespace tickwise
