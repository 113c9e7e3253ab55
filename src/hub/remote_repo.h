#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "hub/cache.h"
#include "hub/http.h"
#include "tickwise/options.h"

namespace tickwise::hub {

// A repository on the hub, as of the commit that its main branch had when this was made.
class RemoteRepo {
 public:
  // Unless it is to `persist`, it gives up at the first failure.
  RemoteRepo(std::string repo, Settings settings, bool persist);

  const std::string& commit() const { return commit_; }
  const FileNames& files() const { return files_; }

  // Returns the file's place in the cache's snapshot, first downloading what is missing of it.
  std::filesystem::path fetch(const std::string& name, const RepoCache& cache, const DownloadProgress& progress);

 private:
  struct File {
    std::string name;
    std::string url;
    std::string checksum;
    std::uint64_t size = 0;
  };

  void read_listing();
  File describe(const std::string& name);
  void download(const File& file, const std::filesystem::path& blob, const DownloadProgress& progress);
  void receive_rest(const File& file, OpenedFile& partial, std::uint64_t& done, const DownloadProgress& progress);
  // `file` is empty for the repository itself.
  void check_status(const std::string& file) const;
  // A try that takes `done` further than before is not counted.
  void with_retries(const std::function<void()>& action, const std::uint64_t& done = 0);

  std::string repo_;
  Http http_;
  std::string commit_;
  FileNames files_;
};

}  // namespace tickwise::hub
