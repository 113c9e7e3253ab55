#include "formats/model_files.h"

#include <set>
#include <system_error>

#include "base/error.h"
#include "formats/fields.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIndexName = "model.safetensors.index.json";

std::shared_ptr<const MappedFile> map_weights(const fs::path& path) {
  auto file = std::make_shared<const MappedFile>(path);
  refuse_lfs_pointer(*file);
  return file;
}

void refuse_repeated(const ModelFiles& files, const std::string& name, const MappedFile& file) {
  if (files.has_tensor(name)) {
    refuse("{}: tensor {} appears twice in the model's files", file.path().string(), quote(name));
  }
}

void add_tensors(ModelFiles& files, const std::shared_ptr<const MappedFile>& file, std::vector<Tensor> tensors) {
  files.weight_files.push_back(file);
  for (Tensor& tensor : tensors) {
    refuse_repeated(files, tensor.name, *file);
    tensor.file = file;
    Tensor& entry = files.tensors[tensor.name];
    entry = std::move(tensor);
  }
}

struct GgufPart {
  std::shared_ptr<const MappedFile> file;
  GgufContent content;
  int index = 0;
  int count = 1;
  std::optional<int> all_tensors;
};

GgufPart open_gguf_part(const fs::path& path) {
  const auto file = map_weights(path);
  return with_place(path.string(), [&] {
    GgufPart part{file, parse_gguf(file->bytes())};
    const Fields split(part.content.metadata, "split.");
    // A file that was merged from parts keeps the key, with a count of 0.
    part.count = std::max(1, split.integer("count", 0, 99'999).value_or(1));
    if (part.count > 1) {
      part.index = split.required_integer("no", 0, part.count - 1);
      part.all_tensors = split.integer("tensors.count", 0, 1 << 30);
    }
    return part;
  });
}

std::string part_suffix(int index, int count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

GgufPart open_sibling(const GgufPart& known, int index) {
  const std::string known_path = known.file->path().string();
  const std::string suffix = part_suffix(known.index, known.count);
  if (!known_path.ends_with(suffix)) {
    refuse("{}: this is one of {} parts, and its name must end in {} for the others to be found", known_path,
           known.count, suffix);
  }
  const std::string path = known_path.substr(0, known_path.size() - suffix.size()) + part_suffix(index, known.count);
  if (!is_present(path)) refuse("{}: part {} of {} is missing", path, index + 1, known.count);
  GgufPart part = open_gguf_part(path);
  if (part.index != index || part.count != known.count) {
    refuse("{}: its header says that it is part {} of {}", path, part.index + 1, part.count);
  }
  return part;
}

ModelFiles open_gguf(const fs::path& path) {
  GgufPart given = open_gguf_part(path);
  GgufPart first = given.index == 0 ? std::move(given) : open_sibling(given, 0);
  ModelFiles files{ModelFormat::Gguf, first.file->path(), std::move(first.content.metadata)};
  add_tensors(files, first.file, std::move(first.content.tensors));
  for (int index = 1; index < first.count; ++index) {
    GgufPart part = open_sibling(first, index);
    add_tensors(files, part.file, std::move(part.content.tensors));
  }
  if (first.all_tensors && std::ssize(files.tensors) != *first.all_tensors) {
    refuse("{}: the parts hold {} tensors, but the header counts {}", files.path.string(), files.tensors.size(),
           *first.all_tensors);
  }
  return files;
}

// Returns the names of the file's tensors.
std::set<std::string> add_safetensors(ModelFiles& files, const fs::path& path) {
  const auto file = map_weights(path);
  SafetensorsContent content = with_place(path.string(), [&] { return parse_safetensors(file->bytes()); });
  std::set<std::string> names;
  for (const auto& [name, type] : content.unsupported) {
    refuse_repeated(files, name, *file);
    files.unsupported_tensors.emplace(name, type);
    names.insert(name);
  }
  for (IntegerTensor& tensor : content.integer_tensors) {
    refuse_repeated(files, tensor.name, *file);
    tensor.file = file;
    names.insert(tensor.name);
    files.integer_tensors.emplace(tensor.name, tensor);
  }
  for (const Tensor& tensor : content.tensors) names.insert(tensor.name);
  add_tensors(files, file, std::move(content.tensors));
  return names;
}

// The tensors of each shard.
std::map<std::string, std::vector<std::string>> read_index(const fs::path& path) {
  const json::object index = read_json_file(path);
  const json::value* map = index.if_contains("weight_map");
  if (map == nullptr || !map->is_object() || map->get_object().empty()) {
    refuse("{}: weight_map must be an object that names the file of each tensor", path.string());
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const json::key_value_pair& item : map->get_object()) {
    const std::string shard(item.value().is_string() ? std::string_view(item.value().get_string()) : "");
    const auto is_forbidden = [](unsigned char c) { return c == '/' || c < ' '; };
    if (shard.empty() || std::ranges::any_of(shard, is_forbidden)) {
      refuse("{}: the entry of tensor {} must be the name of a file in this folder", path.string(), quote(item.key()));
    }
    shards[shard].emplace_back(item.key());
  }
  return shards;
}

void add_shards(ModelFiles& files) {
  for (const auto& [shard, listed] : read_index(files.path / kIndexName)) {
    const fs::path path = files.path / shard;
    if (!is_present(path)) refuse("{}: this shard is missing, though {} lists it", path.string(), kIndexName);
    const std::set<std::string> found = add_safetensors(files, path);
    for (const std::string& name : listed) {
      if (!found.contains(name)) {
        refuse("{}: tensor {} is missing, though {} puts it here", path.string(), quote(name), kIndexName);
      }
    }
  }
}

// Advice for a folder that holds a model in some other form.
std::string_view advice_for(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> extensions;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    extensions.insert(entry->path().extension());
  }
  if (extensions.contains(".gguf")) return "; for a GGUF model, name the file and not its folder";
  if (extensions.contains(".bin") || extensions.contains(".pth")) return "; PyTorch's pickled weights are not read";
  return "";
}

ModelFiles open_folder(const fs::path& folder) {
  const fs::path config = folder / "config.json";
  if (!is_present(config)) refuse("{}: the folder has no config.json{}", folder.string(), advice_for(folder));
  ModelFiles files{ModelFormat::HuggingFace, folder, read_json_file(config)};
  files.packing = with_place(config.string(), [&] { return read_int4_packing(Fields(files.metadata)); });
  if (is_present(folder / kIndexName)) {
    add_shards(files);
  } else if (const fs::path single = folder / "model.safetensors"; is_present(single)) {
    add_safetensors(files, single);
  } else {
    refuse("{}: the folder has neither model.safetensors nor {}{}", folder.string(), kIndexName, advice_for(folder));
  }
  return files;
}

}  // namespace

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

ModelFiles open_model_files(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return open_folder(path);
  if (path.extension() == ".safetensors" || path.filename() == "config.json") {
    refuse("{}: name the model's folder, not a file in it", path.string());
  }
  return open_gguf(path);
}

}  // namespace tickwise
