#include "models/model.h"

#include <gtest/gtest.h>

#include <boost/json/serialize.hpp>
#include <cmath>

#include "formats/gguf.h"
#include "models/changed_model.h"
#include "models/forward.h"
#include "support/errors.h"
#include "support/families.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

using enum TensorType;
using test::build;
using test::files_of;
using test::windows_of;

TensorType type_of(const Model& model, std::string_view tensor) {
  for (const Matrix* matrix : distinct_matrices(model.program)) {
    if (matrix->name() == tensor) return matrix->type;
  }
  throw std::out_of_range(std::string(tensor));
}

TEST(Model, DescribesItselfAlikeFromBothFormats) {
  for (const char* name : {"qwen2", "qwen2.gguf"}) {
    const Model model = build(name);
    EXPECT_EQ(model.architecture, "qwen2");
    EXPECT_EQ(model.layers, 3);
    EXPECT_EQ(model.trained_context, 8192);
    EXPECT_EQ(model.program.vocabulary(), 512);
    EXPECT_EQ(distinct_matrices(model.program).size(), 3 * 7 + 1);
  }
}

TEST(Model, RefusesAnUnknownArchitectureAndListsTheKnown) {
  EXPECT_REFUSED(
      build("qwen2", R"({"model_type": "mamba"})"),
      "qwen2: the architecture 'mamba' is not supported (supported: bert, gemma2, gemma3, gemma3_text, gemma4, "
      "gemma4_text, gemma4_unified, gemma4_unified_text, gpt2, gpt_oss, llama, mistral, mixtral, phi, phi3, "
      "qwen2, qwen3, qwen3_5, qwen3_5_text, qwen3_5_moe, qwen3_5_moe_text, qwen3_moe, xlm-roberta)");
  EXPECT_REFUSED(build("qwen2.gguf", R"({"general.architecture": ""})"),
                 "(supported: bert, gemma2, gemma3, gemma4, gpt2, gpt-oss, llama, phi2, phi3, qwen2, qwen3, qwen35, "
                 "qwen35moe, qwen3moe)");
  EXPECT_REFUSED(build("qwen2.gguf", R"({"general.architecture": "a\nb"})"), R"(qwen2.gguf: the architecture 'a\nb')");
  EXPECT_REFUSED(build(open_model_files(test::test_data("llama.cpp/models/ggml-vocab-llama-spm.gguf"))), "no weights");
}

TEST(Model, RefusesAConfigThatItWouldRunWrongly) {
  const std::pair<const char*, const char*> kCases[] = {
      {R"({"hidden_size": null})", "hidden_size is missing"},
      {R"({"hidden_size": "64"})", "hidden_size must be an integer from 1 to 262144, not the string '64'"},
      {R"({"num_hidden_layers": 1.5})", "num_hidden_layers must be an integer"},
      {R"({"num_hidden_layers": 3})", "'model.layers.2.input_layernorm.weight' is missing"},
      {R"({"num_attention_heads": 0})", "num_attention_heads must be"},
      {R"({"num_key_value_heads": 3})", "num_attention_heads (4) must be a multiple of num_key_value_heads (3)"},
      {R"({"head_dim": 8, "num_attention_heads": 8, "num_key_value_heads": 4})", "head size of 8"},
      {R"({"head_dim": 528})", "head size of 528"},
      {R"({"head_dim": null, "num_attention_heads": 128})", "head size of 0"},
      {R"({"intermediate_size": 96})", "has the shape '[128, 64]', but the model's configuration needs '[96, 64]'"},
      {R"({"vocab_size": 513})", "'model.embed_tokens.weight' has the shape"},
      {R"({"rms_norm_eps": 0})", "rms_norm_eps must be"},
      {R"({"hidden_act": "relu2"})", "hidden_act 'relu2' is not supported"},
      {R"({"is_causal": false})", "only causal attention is supported"},
      {R"({"mlp_bias": true})", "mlp_bias is not supported"},
      {R"({"attention_bias": true})", "q_proj.bias' is missing"},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is not supported"},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "RoPE type 'dynamic' is not supported"},
      {R"({"rope_parameters": {"rope_type": "spiral"}})", "RoPE type 'spiral' is not supported"},
      {R"({"rope_parameters": {"rope_type": "linear"}})", "rope_parameters.factor is missing"},
      {R"({"rope_parameters": {"rope_theta": -1}})", "rope_parameters.rope_theta must be"},
      {R"({"rope_parameters": {"full_attention": {}}})", "for each layer type is not supported"},
  };
  for (const auto& refusal : kCases) EXPECT_REFUSED(build("tiny-llama", refusal.first), refusal.second);
  EXPECT_REFUSED(build("llama3.gguf", R"({"llama.rope.scaling.type": "spiral"})"), "RoPE type 'spiral'");
  EXPECT_REFUSED(build("llama3.gguf", R"({"llama.rope.dimension_count": 16})"), "dimension_count is not supported");
  EXPECT_REFUSED(build("llama3.gguf", R"({"llama.attention.causal": false})"), "llama.attention.causal is false");
}

TEST(Model, ReadsEachWayToWriteRopeAsTransformersDoes) {
  const json::object recorded = read_json_file(test::fixture("rope_settings.json"));
  ASSERT_FALSE(recorded.at("cases").as_array().empty());
  for (const json::value& expected : recorded.at("cases").as_array()) {
    const std::string settings = json::serialize(expected.at("settings"));
    ModelFiles files = files_of("llama3", settings);
    if (!expected.at("settings").as_object().contains("rope_parameters")) files.metadata.erase("rope_parameters");
    const Rope rope = build(files).program.ropes.at(0);
    EXPECT_FLOAT_EQ(rope.scale, expected.at("scale").to_number<double>()) << settings;
    ASSERT_EQ(rope.frequencies.size(), expected.at("frequencies").as_array().size());
    for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
      EXPECT_NEAR(rope.frequencies[i] / expected.at("frequencies").at(i).to_number<double>(), 1, 1e-6) << settings;
    }
  }
}

TEST(Model, YarnStretchesTheContext) {
  EXPECT_EQ(build("qwen2-yarn", R"({"max_position_embeddings": 2048})").trained_context, 8192);
  EXPECT_EQ(build("qwen2-yarn.gguf", R"({"qwen2.context_length": 2048})").trained_context, 8192);
}

TEST(Model, WindowsFollowTheConfig) {
  using Windows = std::vector<int>;
  EXPECT_EQ(windows_of(build("mistral")), (Windows{24, 24}));
  EXPECT_EQ(windows_of(build("mistral", R"({"sliding_window": null})")), (Windows{0, 0}));
  EXPECT_EQ(windows_of(build("qwen2")), (Windows{0, 24, 24}));
  EXPECT_EQ(windows_of(build("qwen2", R"({"layer_types": null, "max_window_layers": 2})")), (Windows{0, 0, 24}));
  EXPECT_EQ(windows_of(build("qwen2", R"({"layer_types": null, "use_sliding_window": false})")), (Windows{0, 0, 0}));
  EXPECT_REFUSED(build("mistral", R"({"layer_types": ["full_attention"]})"), "1 entries for 2 layers");
  EXPECT_REFUSED(build("mistral", R"({"layer_types": ["full_attention", "mamba"]})"), "layer type 'mamba'");
}

TEST(Model, TiesEmbeddingsOnlyWhereTheConfigSaysSo) {
  EXPECT_REFUSED(build("llama3", R"({"tie_word_embeddings": false})"), "'lm_head.weight' is missing");
  ModelFiles files = files_of("llama3");
  auto renamed = files.tensors.extract("model.embed_tokens.weight");
  renamed.key() = "lm_head.weight";
  files.tensors.insert(std::move(renamed));
  EXPECT_EQ(distinct_matrices(build(files).program).size(), 2 * 7 + 1);
}

TEST(Model, MindsOnlyTheOddTensorsThatMatter) {
  EXPECT_REFUSED(build("qwen3", R"({"attention_bias": false})"), "k_proj.bias' has no place in this architecture");
  ModelFiles files = files_of("tiny-llama");
  files.unsupported_tensors["model.position_ids"] = "I64";
  files.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {};
  EXPECT_EQ(build(files).layers, 2);

  const std::vector<float> infinite(64, INFINITY);
  files.tensors["model.norm.weight"] = {"model.norm.weight", F32, {64}, std::as_bytes(std::span(infinite))};
  EXPECT_REFUSED(build(files), "'model.norm.weight' holds a value that is not finite");
  files.tensors.erase("model.norm.weight");
  files.unsupported_tensors["model.norm.weight"] = "F8_E4M3";
  EXPECT_REFUSED(build(files), "tensor 'model.norm.weight' has the type 'F8_E4M3', which is not supported");
}

TEST(Model, QuantisesEachMatrixToATypeThatSuitsItsRows) {
  // Building reads no matrix, so the mixed file's shapes can pose as a float model.
  ModelFiles files = files_of("mixed-Q4_K_M.gguf");
  EXPECT_REFUSED(build_model(files, Quantization::Q8_0), "--quantize needs a float model");
  for (auto& [name, tensor] : files.tensors) tensor.type = F32;
  const Model k_type = build_model(files, Quantization::Q4_K);
  EXPECT_EQ(type_of(k_type, "blk.0.ffn_up.weight"), Q4_K);
  EXPECT_EQ(type_of(k_type, "blk.0.ffn_down.weight"), Q5_0);
  EXPECT_EQ(type_of(k_type, "token_embd.weight"), Q8_0);
  EXPECT_EQ(type_of(build_model(files, Quantization::Q4_0), "blk.0.ffn_down.weight"), Q4_0);
  EXPECT_EQ(type_of(build_model(files, Quantization::Q8_0), "blk.0.ffn_down.weight"), Q8_0);

  const Model narrow = build_model(files_of("qwen2.gguf"), Quantization::Q4_0);
  EXPECT_EQ(type_of(narrow, "blk.0.ffn_up.weight"), F16);
  EXPECT_EQ(type_of(narrow, "blk.0.ffn_down.weight"), Q4_0);

  const Model mixture = build_model(files_of("mixtral"), Quantization::Q4_0);
  EXPECT_EQ(type_of(mixture, "model.layers.0.block_sparse_moe.experts.1.w2.weight"), Q4_0);
  EXPECT_EQ(type_of(mixture, "model.layers.0.block_sparse_moe.gate.weight"), F16);
}

// Returns whether the model was accepted. If so, both back ends must get through a batch.
bool builds_and_runs(const ModelFiles& files) {
  Program program;
  try {
    program = build(files).program;
  } catch (const Error&) {
    return false;
  }
  const std::vector<Token> tokens{0, program.vocabulary() - 1};
  for (const Isa isa : {Isa::Scalar, available_isas().back()}) {
    EXPECT_EQ(test::rows_for({tokens, 0, 1}, program, isa).size(), program.output_width());
  }
  return true;
}

// Puts odd values in place of `setting`, and of each setting inside it. Returns how many were accepted.
int try_odd_values(const ModelFiles& files, json::value& setting) {
  static const json::value kOdd =
      parse_json(R"([null, 0, -1, 1, 2, 16, 2147483647, 18446744073709551615, 1e300, "", true, [], {}])");
  int accepted = 0;
  const json::value original = setting;
  for (const json::value& value : kOdd.as_array()) {
    setting = value;
    accepted += builds_and_runs(files);
  }
  setting = original;
  if (json::object* inner = setting.if_object()) {
    for (json::key_value_pair& key : *inner) accepted += try_odd_values(files, key.value());
  } else if (json::array* items = setting.if_array(); items != nullptr && !items->empty()) {
    accepted += try_odd_values(files, items->back());
  }
  return accepted;
}

class AnyValueInAnyKey : public testing::TestWithParam<std::string> {};

TEST_P(AnyValueInAnyKey, IsRefusedOrRuns) {
  // The configuration that transformers saves has every key.
  ModelFiles folder = files_of(GetParam());
  if (std::filesystem::exists(folder.path / "resaved_config.json")) folder = test::resaved_files_of(GetParam());
  for (ModelFiles files : {folder, files_of(test::gguf_of(GetParam()))}) {
    int accepted = 0;
    for (json::key_value_pair& key : files.metadata) {
      const bool unread = key.key().starts_with("tokenizer.") || key.key() == "vision_config" ||
                          (key.key().starts_with("general.") && key.key() != "general.architecture");
      if (!unread) accepted += try_odd_values(files, key.value());
    }
    EXPECT_GT(accepted, 0) << files.path;
  }
}

INSTANTIATE_TEST_SUITE_P(Model, AnyValueInAnyKey,
                         testing::Values("mistral", "qwen2", "qwen3", "qwen3moe", "mixtral", "gemma2", "gemma3",
                                         "gemma4", "gemma4-moe", "gpt-oss", "phi3", "phi2", "gpt2", "qwen35",
                                         "qwen35moe", "bert", "xlm-roberta-rerank", "qwen3-reranker"),
                         test::family_test_name);

TEST(Model, ADamagedGgufIsRefusedOrRuns) {
  const std::string clean = test::read_bytes(test::tiny_model("llama3.gguf"));
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 600; ++round) {
    // In turn the model's keys, and all up to and into the first tensors.
    const std::string damaged = test::corrupted(clean, round % 2 == 0 ? clean.find("tokenizer.") : 16'000, random);
    GgufContent content;
    if (test::error_of([&] { content = parse_gguf(std::as_bytes(std::span(damaged))); }); content.tensors.empty())
      continue;
    ModelFiles files{.metadata = std::move(content.metadata)};
    for (const Tensor& tensor : content.tensors) files.tensors[tensor.name] = tensor;
    accepted += builds_and_runs(files);
  }
  EXPECT_GT(accepted, 10);
}

}  // namespace
}  // namespace tickwise
