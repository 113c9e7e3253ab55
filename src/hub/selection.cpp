#include "hub/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <map>

#include "base/error.h"
#include "base/json.h"

namespace tickwise::hub {
namespace {

const std::string kShardIndex = "model.safetensors.index.json";
const std::string kSingleWeights = "model.safetensors";
constexpr std::array kDescriptions = {"config.json",
                                      "generation_config.json",
                                      "tokenizer.json",
                                      "tokenizer_config.json",
                                      "special_tokens_map.json",
                                      "chat_template.jinja",
                                      "chat_template.json",
                                      "modules.json",
                                      "sentence_bert_config.json"};
// GPT-2's kind of tokenizer, from before tokenizer.json.
constexpr std::array kOldTokenizer = {"vocab.json", "merges.txt", "added_tokens.json"};
// Good answers for their size first. All of them hold only tensor types that we have kernels for.
constexpr std::array kDefaultQuants = {"Q4_K_M", "Q4_K",      "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0",
                                       "MXFP4",  "MXFP4_MOE", "IQ4_XS", "IQ4_NL", "Q4_0",   "Q4_1", "Q5_0",
                                       "Q5_1",   "BF16",      "F16",    "FP16",   "F32"};

struct GgufModel {
  std::string stem;   // The path without "-00001-of-00003" and ".gguf".
  std::string quant;  // In upper case. Empty when the path names none.
  int parts = 0;      // 0 when it is not split.
};

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return text;
}

// In the pattern, # stands for a digit.
bool starts_like(std::string_view text, std::string_view pattern) {
  return text.size() >= pattern.size() &&
         std::ranges::equal(text.substr(0, pattern.size()), pattern,
                            [](char a, char b) { return b == '#' ? a >= '0' && a <= '9' : a == b; });
}

// The last word of the path that names a type: Q4_K_M in "Q4_K_M/model" or "model.q4_k_m".
std::string quant_in(const std::string& stem) {
  constexpr std::array kStarts = {"Q#_", "IQ#_", "TQ#_", "BF16", "F16", "F32", "FP16", "FP32", "MXFP4"};
  const std::string path = upper_case(stem);
  std::string quant;
  for (std::size_t start = 0; start < path.size(); ++start) {
    if (start > 0 && std::isalnum(static_cast<unsigned char>(path[start - 1])) != 0) continue;
    const std::string_view rest = std::string_view(path).substr(start);
    if (std::ranges::none_of(kStarts, [&](const char* pattern) { return starts_like(rest, pattern); })) continue;
    const std::string_view word = rest.substr(0, rest.find_first_of("-./"));
    // Unsloth's "dynamic" files lie beside plain ones of the same type.
    quant = fmt::format("{}{}", std::string_view(path).substr(0, start).ends_with("UD-") ? "UD-" : "", word);
    start += word.size();
  }
  return quant;
}

std::vector<GgufModel> gguf_models(const FileNames& files) {
  constexpr std::string_view kExtension = ".gguf";
  constexpr std::string_view kPart = "-#####-of-#####";
  std::map<std::string, int> parts_of_stem;
  for (const std::string& file : files) {
    const std::string upper = upper_case(file);
    const bool companion = upper.find("MMPROJ") != std::string::npos || upper.ends_with("IMATRIX.GGUF");
    if (!file.ends_with(kExtension) || companion) continue;
    std::string stem = file.substr(0, file.size() - kExtension.size());
    if (stem.size() > kPart.size() && starts_like(stem.substr(stem.size() - kPart.size()), kPart)) {
      parts_of_stem.emplace(stem.substr(0, stem.size() - kPart.size()), std::stoi(stem.substr(stem.size() - 5)));
    } else {
      parts_of_stem[stem] = 0;  // Where a model is there both whole and split, take it whole.
    }
  }
  std::vector<GgufModel> models;
  models.reserve(parts_of_stem.size());
  for (const auto& [stem, parts] : parts_of_stem) models.push_back({stem, quant_in(stem), parts});
  return models;
}

std::vector<std::string> files_of(const GgufModel& model) {
  if (model.parts == 0) return {model.stem + ".gguf"};
  std::vector<std::string> files;
  for (int part = 1; part <= model.parts; ++part) {
    files.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", model.stem, part, model.parts));
  }
  return files;
}

std::vector<GgufModel> matching(std::vector<GgufModel> models, const std::string& quant) {
  std::erase_if(models, [&, upper = upper_case(quant)](const GgufModel& model) {
    return model.quant != upper && model.stem != quant && files_of(model).front() != quant;
  });
  return models;
}

GgufModel choose_gguf(const RepoName& name, const FileNames& files) {
  const std::vector<GgufModel> models = gguf_models(files);
  if (models.empty()) {
    refuse("{} has no GGUF files; leave out {}, and use --quantize to quantise it while it loads", name.repo,
           quote(":" + name.quant));
  }
  std::vector<GgufModel> found = name.quant.empty() ? models : matching(models, name.quant);
  if (name.quant.empty()) {
    const auto* const best =
        std::ranges::find_if(kDefaultQuants, [&](const char* quant) { return !matching(models, quant).empty(); });
    if (best != kDefaultQuants.end()) found = matching(models, *best);
  }
  if (found.size() == 1) return found.front();
  const std::string choices = fmt::format("{}", fmt::join(gguf_choices(files), ", "));
  if (found.empty()) refuse("{} has no quant {}; it has {}", name.repo, quote(name.quant), choices);
  refuse("{0} has several files that fit; write {0}:QUANT with one of {1}", name.repo, choices);
}

FileNames shards_in(const std::filesystem::path& index_file) {
  const json::object index = read_json_file(index_file);
  const json::value* weight_map = index.if_contains("weight_map");
  if (weight_map == nullptr || !weight_map->is_object() || weight_map->get_object().empty()) {
    refuse("{}: it has no weight_map", index_file.string());
  }
  FileNames shards;
  for (const auto& tensor : weight_map->get_object()) {
    if (!tensor.value().is_string()) refuse("{}: weight_map must map tensors to file names", index_file.string());
    shards.emplace(tensor.value().get_string());
  }
  return shards;
}

bool has_tokenizer(const FileNames& files) {
  return files.contains("tokenizer.json") || (files.contains("vocab.json") && files.contains("merges.txt"));
}

// Of a sentence-transformers module, such as 1_Pooling/config.json.
bool is_module_config(std::string_view file) {
  const std::size_t slash = file.find('/');
  return starts_like(file, "#_") && slash != std::string_view::npos && file.substr(slash) == "/config.json";
}

Selection select_folder(const RepoName& name, const FileNames& files, const OpenFile& open_file) {
  if (!files.contains("config.json") || !(files.contains(kShardIndex) || files.contains(kSingleWeights))) {
    refuse("{} has neither GGUF files nor config.json with {}", name.repo, kSingleWeights);
  }
  if (!has_tokenizer(files)) refuse("{} has no tokenizer.json; use a GGUF form of the model", name.repo);
  Selection selection;
  for (const char* file : kDescriptions) {
    if (files.contains(file)) selection.files.emplace_back(file);
  }
  for (const char* file : kOldTokenizer) {
    if (files.contains(file) && !files.contains("tokenizer.json")) selection.files.emplace_back(file);
  }
  std::ranges::copy_if(files, std::back_inserter(selection.files), is_module_config);
  if (files.contains(kShardIndex)) {
    const FileNames shards = shards_in(open_file(kShardIndex));
    selection.files.push_back(kShardIndex);
    selection.files.insert(selection.files.end(), shards.begin(), shards.end());
  } else {
    selection.files.push_back(kSingleWeights);
  }
  return selection;
}

}  // namespace

Selection select_files(const RepoName& name, const FileNames& files, const OpenFile& open_file) {
  const bool whole_folder = files.contains("config.json") && files.contains("tokenizer.json") &&
                            (files.contains(kShardIndex) || files.contains(kSingleWeights));
  Selection selection;
  if (name.quant.empty() && (whole_folder || gguf_models(files).empty())) {
    selection = select_folder(name, files, open_file);
  } else {
    selection.files = files_of(choose_gguf(name, files));
    selection.gguf = selection.files.front();
  }
  for (const std::string& file : selection.files) {
    if (!files.contains(file)) refuse("{} lacks {}, which is a part of the model", name.repo, quote(file));
  }
  return selection;
}

std::vector<std::string> gguf_choices(const FileNames& files) {
  const std::vector<GgufModel> models = gguf_models(files);
  std::vector<std::string> choices;
  for (const GgufModel& model : models) {
    const bool unique = !model.quant.empty() && std::ranges::count(models, model.quant, &GgufModel::quant) == 1;
    choices.push_back(unique ? model.quant : files_of(model).front());
  }
  return choices;
}

}  // namespace tickwise::hub
