#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tickwise/options.h"

namespace tickwise {

// Turns what a user names as a model into a GGUF file or a folder. A path that exists stands for itself.
// owner/repo[:quant] is fetched into the standard Hugging Face cache, or taken from there when offline.
// The cache's files are links to blobs: a split GGUF's other parts lie beside the link, not beside its target.
std::filesystem::path locate_model(std::string_view source, const DownloadProgress& progress);

struct CachedModel {
  std::string source;  // As locate_model takes it.
  std::filesystem::path path;
  std::uint64_t bytes = 0;
};

// The models that the cache holds whole, whoever downloaded them, sorted by source.
std::vector<CachedModel> cached_models();

// The folder that downloads go to.
std::filesystem::path hub_cache_folder();

}  // namespace tickwise
