#include "formats/model_files.h"

#include <gtest/gtest.h>

#include <boost/json/serialize.hpp>
#include <set>

#include "support/errors.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

namespace fs = std::filesystem;
using test::ModelCopy;
using test::read_bytes;
using test::tiny_model;

constexpr const char* kIndex = "model.safetensors.index.json";
constexpr std::size_t kMistralTensors = 21;

std::string part(int number) {
  return "mistral-0000" + std::to_string(number) + "-of-00003.gguf";
}

std::string shard(int number) {
  return "model-0000" + std::to_string(number) + "-of-00003.safetensors";
}

// Links to files of other names, as in the Hugging Face cache.
struct SplitGguf : test::TempDir {
  SplitGguf() {
    for (const int number : {1, 2, 3}) {
      const fs::path blob = write("blobs/" + std::to_string(number), read_bytes(tiny_model(part(number))));
      fs::create_symlink(blob, path() / part(number));
    }
  }
};

void point_index_at(const ModelCopy& folder, std::string_view tensor, const json::value& file) {
  json::object index = read_json_file(folder.path() / kIndex);
  index.at("weight_map").as_object()[tensor] = file;
  folder.write(kIndex, json::serialize(index));
}

TEST(ModelFiles, TellsACutFileFromAnLfsPointer) {
  const ModelCopy folder("tiny-llama");
  fs::copy(tiny_model("tiny-llama.gguf"), folder.path());
  for (const std::string name : {"tiny-llama.gguf", "model.safetensors"}) {
    const fs::path file = folder.path() / name;
    const fs::path model = name.ends_with("gguf") ? file : folder.path();
    fs::resize_file(file, fs::file_size(file) * 9 / 10);
    EXPECT_REFUSED(open_model_files(model), file.string() + ": the file is truncated");
    folder.write(name,
                 "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, 'a') + "\nsize 99\n");
    EXPECT_REFUSED(open_model_files(model), file.string() + ": this is a Git LFS pointer");
  }
}

TEST(ModelFiles, OpensASplitGgufFromAnyPart) {
  const SplitGguf folder;
  for (const int number : {1, 2, 3}) {
    const ModelFiles files = open_model_files(folder.path() / part(number));
    EXPECT_EQ(files.path, folder.path() / part(1));
    EXPECT_EQ(files.metadata.at("general.architecture"), "llama");
    EXPECT_EQ(files.tensors.size(), kMistralTensors);
    EXPECT_EQ(files.weight_files.size(), 3);
  }
}

TEST(ModelFiles, RefusesAMissingMisplacedOrRenamedPart) {
  const SplitGguf folder;
  fs::remove(folder.path() / part(2));
  EXPECT_REFUSED(open_model_files(folder.path() / part(3)), part(2) + ": part 2 of 3 is missing");
  fs::copy(tiny_model(part(3)), folder.path() / part(2));
  EXPECT_REFUSED(open_model_files(folder.path() / part(1)), part(2) + ": its header says that it is part 3 of 3");
  EXPECT_REFUSED(open_model_files(folder.path() / "blobs/1"), "its name must end in -00001-of-00003.gguf");
}

TEST(ModelFiles, OpensAGgufThatHoldsOnlyAVocabulary) {
  const ModelFiles files = open_model_files(test::test_data("llama.cpp/models/ggml-vocab-llama-spm.gguf"));
  EXPECT_TRUE(files.tensors.empty());
  EXPECT_EQ(files.metadata.at("tokenizer.ggml.tokens").as_array().size(), 32'000);
}

TEST(ModelFiles, TakesEachTensorsTypeFromTheTensorAndNotTheFileName) {
  std::set<TensorType> types;
  for (const auto& [name, tensor] : open_model_files(tiny_model("mixed-Q4_K_M.gguf")).tensors)
    types.insert(tensor.type);
  using enum TensorType;
  EXPECT_EQ(types, (std::set{F32, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K}));
}

TEST(ModelFiles, FollowsTheIndexPastStrayCopies) {
  const ModelCopy folder("mistral");
  for (const char* stray : {"consolidated.safetensors", "model.safetensors"}) {
    folder.write(stray, read_bytes(tiny_model("tiny-llama/model.safetensors")));
  }
  const ModelFiles files = open_model_files(folder.path());
  EXPECT_EQ(files.tensors.size(), kMistralTensors);
  for (const auto& [name, tensor] : files.tensors) EXPECT_TRUE(tensor.file->path().string().ends_with("3.safetensors"));
  fs::remove(folder.path() / shard(2));
  EXPECT_REFUSED(open_model_files(folder.path()), shard(2) + ": this shard is missing");
}

TEST(ModelFiles, NeedsEachTensorOfTheIndexExactlyOnce) {
  const ModelCopy folder("mistral");
  point_index_at(folder, "extra.weight", json::string(shard(1)));
  EXPECT_REFUSED(open_model_files(folder.path()), shard(1) + ": tensor 'extra.weight' is missing");
  fs::copy(folder.path() / shard(1), folder.path() / "twin.safetensors");
  point_index_at(folder, "extra.weight", "twin.safetensors");
  EXPECT_REFUSED(open_model_files(folder.path()), "appears twice");
}

TEST(ModelFiles, AnIndexNamesOnlyFilesOfItsOwnFolder) {
  const ModelCopy folder("mistral");
  for (const json::value& file : json::array{"../model.safetensors", "/model.safetensors", "", "a\nb", 7}) {
    point_index_at(folder, "lm_head.weight", file);
    EXPECT_REFUSED(open_model_files(folder.path()), "'lm_head.weight' must be the name of a file in this folder");
  }
  folder.write(kIndex, "{}");
  EXPECT_REFUSED(open_model_files(folder.path()), "index.json: weight_map must be an object");
}

TEST(ModelFiles, ReadsJsonWithAByteOrderMarkAndCrLf) {
  const ModelCopy folder("mistral");
  for (const char* name : {"config.json", kIndex}) {
    std::string text = "\xEF\xBB\xBF";
    for (const char c : read_bytes(folder.path() / name)) text += c == '\n' ? std::string("\r\n") : std::string(1, c);
    folder.write(name, text);
  }
  const ModelFiles files = open_model_files(folder.path());
  EXPECT_EQ(files.metadata, open_model_files(tiny_model("mistral")).metadata);
  EXPECT_EQ(files.tensors.size(), kMistralTensors);
}

TEST(ModelFiles, RefusesOtherWaysToQuantiseByName) {
  const ModelCopy folder("tiny-llama");
  const std::pair<std::string, std::string> cases[] = {
      {R"("quant_method": "bitsandbytes")", "config.json: weights quantised with 'bitsandbytes' are not supported"},
      {R"("quant_method": "compressed-tensors")", "'compressed-tensors'"},
      {R"("load_in_4bit": true)", "an unnamed method"},
      {R"("quant_method": "gptq", "bits": 8)", "'gptq' to 8 bits"},
      {R"("quant_method": "gptq", "group_size": 16)", "group_size is 16"},
      {R"("quant_method": "gptq", "group_size": 0)", "group_size is 0"},
      {R"("quant_method": "gptq", "checkpoint_format": "bitblas")", "the format 'bitblas'"},
      {R"("quant_method": "gptq", "is_marlin_format": true)", "the format 'marlin'"},
      {R"("quant_method": "awq", "version": "GEMV")", "the version 'gemv'"},
      {R"("quant_method": "awq", "backend": "llm-awq")", "'llm-awq'"},
      {R"("quant_method": "awq", "zero_point": false)", "without zero points"}};
  for (const auto& [fields, message] : cases) {
    folder.write("config.json", R"({"quantization_config": {)" + fields + "}}");
    EXPECT_REFUSED(open_model_files(folder.path()), message);
  }
}

TEST(ModelFiles, SaysWhatToNameInstead) {
  const ModelCopy folder("tiny-llama");
  EXPECT_REFUSED(open_model_files(folder.path() / "absent.gguf"), "absent.gguf: No such file");
  EXPECT_REFUSED(open_model_files(folder.path() / "model.safetensors"), "name the model's folder");
  EXPECT_REFUSED(open_model_files(SplitGguf().path()), "name the file and not its folder");
  fs::rename(folder.path() / "model.safetensors", folder.path() / "pytorch_model.bin");
  EXPECT_REFUSED(open_model_files(folder.path()), "pickled weights are not read");
}

}  // namespace
}  // namespace tickwise
