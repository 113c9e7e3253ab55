#include "hub/hub.h"

#include <fmt/format.h>

#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "hub/cache.h"
#include "hub/remote_repo.h"

namespace tickwise {
namespace hub {
namespace {

namespace fs = std::filesystem;

fs::path path_of(const Selection& selection, const fs::path& snapshot) {
  return selection.gguf.empty() ? snapshot : snapshot / selection.gguf;
}

std::string source_of(const RepoName& name) {
  return name.quant.empty() ? name.repo : name.repo + ":" + name.quant;
}

// Nothing when the snapshot does not hold the whole model.
std::optional<CachedModel> find_in_snapshot(const RepoName& name, const fs::path& snapshot) {
  Selection selection;
  try {
    selection = select_files(name, files_in(snapshot), [&](const std::string& file) { return snapshot / file; });
  } catch (const Error&) {
    return std::nullopt;
  }
  CachedModel model{source_of(name), path_of(selection, snapshot)};
  for (const std::string& file : selection.files) model.bytes += fs::file_size(snapshot / file);
  return model;
}

std::optional<CachedModel> find_in_cache(const RepoName& name, const RepoCache& cache) {
  for (const fs::path& snapshot : cache.snapshots()) {
    if (auto model = find_in_snapshot(name, snapshot)) return model;
  }
  return std::nullopt;
}

// By source. Of several snapshots that hold one source, the one that find_in_cache would take.
std::map<std::string, CachedModel> models_of_repo(const std::string& repo, const RepoCache& cache) {
  std::map<std::string, CachedModel> models;
  for (const fs::path& snapshot : cache.snapshots()) {
    if (auto model = find_in_snapshot({repo, ""}, snapshot); model && model->path == snapshot) {
      models.emplace(model->source, *model);
    }
    for (const std::string& quant : gguf_choices(files_in(snapshot))) {
      if (auto model = find_in_snapshot({repo, quant}, snapshot)) models.emplace(model->source, *model);
    }
  }
  return models;
}

[[noreturn]] void refuse_offline(const RepoName& name, const RepoCache& cache) {
  std::set<std::string> others;
  for (const auto& [source, model] : models_of_repo(name.repo, cache)) others.insert(source);
  refuse("{} is not in {}, and HF_HUB_OFFLINE forbids downloading it{}{}", printable(source_of(name)),
         hub_cache_folder().string(), others.empty() ? "" : "; the cache has ", fmt::join(others, ", "));
}

fs::path locate_repo(const RepoName& name, const DownloadProgress& progress) {
  const RepoCache cache(hub_cache_folder(), name.repo);
  const std::optional<CachedModel> cached = find_in_cache(name, cache);
  if (is_offline()) {
    if (!cached) refuse_offline(name, cache);
    return cached->path;
  }
  try {
    RemoteRepo remote(name.repo, settings_from_environment(), /*persist=*/!cached);
    const OpenFile fetch = [&](const std::string& file) { return remote.fetch(file, cache, progress); };
    const Selection selection = select_files(name, remote.files(), fetch);
    for (const std::string& file : selection.files) fetch(file);
    cache.set_main(remote.commit());
    return path_of(selection, cache.snapshot(remote.commit()));
  } catch (const std::runtime_error& error) {
    if (!cached) throw;
    write_log(LogLevel::Warning, "using the cached copy of {}: {}", cached->source, error.what());
    return cached->path;
  }
}

}  // namespace
}  // namespace hub

std::filesystem::path locate_model(std::string_view source, const DownloadProgress& progress) {
  std::error_code cause;
  if (std::filesystem::exists(source, cause)) return source;
  if (cause) refuse("{}: {}", quote(source), cause.message());
  try {
    return hub::locate_repo(hub::parse_repo_name(source), progress);
  } catch (const std::filesystem::filesystem_error& error) {
    fail(Status::Unknown, "{}: {}; HF_HOME moves the download cache", error.path1().string(), error.code().message());
  }
}

std::vector<CachedModel> cached_models() {
  const std::filesystem::path root = hub_cache_folder();
  std::map<std::string, CachedModel> sorted;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(root, missing)) {
    if (const auto repo = hub::repo_of_folder(entry.path().filename().string())) {
      sorted.merge(hub::models_of_repo(*repo, hub::RepoCache(root, *repo)));
    }
  }
  std::vector<CachedModel> models;
  models.reserve(sorted.size());
  for (auto& [source, model] : sorted) models.push_back(std::move(model));
  return models;
}

}  // namespace tickwise
