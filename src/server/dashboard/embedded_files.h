#pragma once

#include <span>
#include <string_view>

namespace tickwise::server {

struct EmbeddedFile {
  std::string_view name;
  std::string_view content;
};

// The files of static/. cmake/EmbedFiles.cmake writes the definition.
std::span<const EmbeddedFile> embedded_files();

}  // namespace tickwise::server
