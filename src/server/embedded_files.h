#pragma once

#include <span>
#include <string_view>

namespace tickwise::server {

struct EmbeddedFile {
  std::string_view name;
  std::string_view content;
};

// The files of dashboard/static/ and of openapi/. cmake/EmbedFiles.cmake writes the definitions.
std::span<const EmbeddedFile> dashboard_files();
std::span<const EmbeddedFile> openapi_files();

}  // namespace tickwise::server
