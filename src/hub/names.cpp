#include "hub/names.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/error.h"
#include "base/utf8.h"

namespace tickwise::hub {
namespace {

constexpr std::string_view kFolderPrefix = "models--";

// The hub's rules for an owner's or a repository's name.
bool is_name_part(std::string_view part) {
  constexpr std::size_t kMaxLength = 96;
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !part.empty() && part.size() <= kMaxLength && std::ranges::all_of(part, allowed) && part.front() != '.' &&
         part.front() != '-' && part.back() != '.' && part.back() != '-' && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos;
}

bool is_repo(std::string_view repo) {
  const std::size_t slash = repo.find('/');
  return slash != std::string_view::npos && is_name_part(repo.substr(0, slash)) && is_name_part(repo.substr(slash + 1));
}

std::string_view without_hub_address(std::string_view source) {
  for (const std::string_view address : {"https://huggingface.co/", "huggingface.co/", "https://hf.co/", "hf.co/"}) {
    if (source.starts_with(address)) return source.substr(address.size());
  }
  return source;
}

void refuse_likely_path(std::string_view repo) {
  if (repo.ends_with(".gguf") || repo.ends_with(".safetensors")) refuse("{}: no such file", repo);
  const std::string_view owner = repo.substr(0, repo.find('/'));
  std::error_code ignored;
  if (std::filesystem::is_directory(owner, ignored)) {
    refuse("{0}: no such file or folder in {1}/ (for the repository of that name, write hf.co/{0})", repo, owner);
  }
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

RepoName parse_repo_name(std::string_view source) {
  const std::string_view name = without_hub_address(source);
  const std::size_t colon = name.find(':');
  const std::string_view repo = name.substr(0, colon);
  const std::string_view quant = colon == std::string_view::npos ? "" : name.substr(colon + 1);
  if (source.starts_with('/') || source.starts_with('.') || source.starts_with('~')) {
    refuse("{}: no such file or folder", printable(source));
  }
  if (!is_repo(repo) || name.ends_with(':')) {
    refuse("{}: no such file or folder, and not of the form owner/repo[:quant]", quote(source));
  }
  if (repo.size() == source.size()) refuse_likely_path(repo);
  return {std::string(repo), std::string(quant)};
}

std::string folder_of_repo(std::string_view repo) {
  const std::size_t slash = repo.find('/');
  return fmt::format("{}{}--{}", kFolderPrefix, repo.substr(0, slash), repo.substr(slash + 1));
}

std::optional<std::string> repo_of_folder(std::string_view folder) {
  if (!folder.starts_with(kFolderPrefix)) return std::nullopt;
  std::string repo(folder.substr(kFolderPrefix.size()));
  if (const std::size_t dashes = repo.find("--"); dashes != std::string::npos) repo.replace(dashes, 2, "/");
  return is_repo(repo) ? std::optional(repo) : std::nullopt;
}

bool is_safe_file_name(std::string_view name) {
  constexpr std::size_t kMaxLength = 1024;
  if (name.size() > kMaxLength || name.find('\\') != std::string_view::npos || printable(name) != name) return false;
  const std::string framed = fmt::format("/{}/", name);
  return framed.find("//") == std::string::npos && framed.find("/./") == std::string::npos &&
         framed.find("/../") == std::string::npos;
}

bool is_sha1(std::string_view text) {
  return text.size() == 40 && is_hex(text);
}

bool is_sha256(std::string_view text) {
  return text.size() == 64 && is_hex(text);
}

}  // namespace tickwise::hub
