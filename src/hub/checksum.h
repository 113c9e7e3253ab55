#pragma once

#include <filesystem>
#include <string_view>

namespace tickwise::hub {

// The hub names a large file by its SHA-256 and a small one by its Git blob id, both in hexadecimal.
bool has_checksum(const std::filesystem::path& path, std::string_view checksum);

}  // namespace tickwise::hub
