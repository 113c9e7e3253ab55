#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "hub/names.h"

namespace tickwise::hub {

// Paths within a repository.
using FileNames = std::set<std::string>;

struct Selection {
  std::vector<std::string> files;  // Weights come last, so that a model whose weights are there is whole.
  std::string gguf;                // The first GGUF part. Empty when the model is the folder.
};

// Makes a file of the repository available on disk.
using OpenFile = std::function<std::filesystem::path(const std::string& name)>;

// The files of one model, and no others. Refuses when the repository has no such model or lacks a part of it.
Selection select_files(const RepoName& name, const FileNames& files, const OpenFile& open_file);

// For each GGUF model among the files, the shortest `quant` that selects it.
std::vector<std::string> gguf_choices(const FileNames& files);

}  // namespace tickwise::hub
