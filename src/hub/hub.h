#pragma once

#include <filesystem>
#include <string_view>

#include "tickwise/options.h"

namespace tickwise {

// Turns what a user names as a model into a GGUF file or a folder. A path that exists stands for itself.
// owner/repo[:quant] is fetched into the standard Hugging Face cache, or taken from there when offline.
std::filesystem::path locate_model(std::string_view source, const DownloadProgress& progress);

}  // namespace tickwise
