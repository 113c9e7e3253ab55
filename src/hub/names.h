#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tickwise::hub {

struct RepoName {
  std::string repo;   // owner/repo.
  std::string quant;  // A GGUF file's type or name. May be empty.
};

// Reads owner/repo[:quant], with or without the hub's address before it. Refuses what is plainly meant as a path,
// so that a mistyped file name is not sent to the hub.
RepoName parse_repo_name(std::string_view source);

// "models--owner--repo", and back. The second gives nothing for any other folder.
std::string folder_of_repo(std::string_view repo);
std::optional<std::string> repo_of_folder(std::string_view folder);

// Whatever the hub says becomes part of a path only after one of these checks.
bool is_safe_file_name(std::string_view name);
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace tickwise::hub
