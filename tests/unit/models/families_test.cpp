// What each family reads and refuses. logits_test.cpp compares the results with transformers'.
#include <gtest/gtest.h>

#include <cmath>
#include <deque>

#include "base/error.h"
#include "models/changed_model.h"
#include "models/forward.h"
#include "support/errors.h"

namespace tickwise {
namespace {

using test::build;
using test::files_of;
using test::renamed;
using test::windows_of;
using Numbers = std::vector<int>;

std::vector<float> logits_of(const ModelFiles& files) {
  return test::logits_for({.tokens = {5, 300, 17, 511, 40}, .positions = {4}}, build(files).program, Isa::Scalar);
}

template <class Kind>
std::vector<Kind> ops_of(const Model& model) {
  std::vector<Kind> found;
  for (const Op& op : model.program.ops) {
    if (const auto* wanted = std::get_if<Kind>(&op)) found.push_back(*wanted);
  }
  return found;
}

// Replaces tensors with one that holds their bytes in a row.
class Joiner {
 public:
  void join(ModelFiles& files, const std::string& name, std::vector<std::int64_t> shape,
            const std::vector<std::string>& parts) {
    std::vector<std::byte>& bytes = storage_.emplace_back();
    const TensorType type = files.tensors.at(parts[0]).type;
    for (const std::string& part : parts) {
      const std::span<const std::byte> own = files.tensors.at(part).bytes;
      bytes.insert(bytes.end(), own.begin(), own.end());
      files.tensors.erase(part);
    }
    files.tensors[name] = {name, type, std::move(shape), bytes};
  }

 private:
  std::deque<std::vector<std::byte>> storage_;
};

// Every layer of the result is the GGUF file's first.
ModelFiles with_layers(const std::string& family, int layers) {
  ModelFiles files = files_of(family + ".gguf", fmt::format(R"({{"{}.block_count": {}}})", family, layers));
  constexpr std::string_view kFirst = "blk.0.";
  for (const auto before = files.tensors; const auto& [name, tensor] : before) {
    for (int layer = 1; name.starts_with(kFirst) && layer < layers; ++layer) {
      files.tensors[fmt::format("blk.{}.{}", layer, name.substr(kFirst.size()))] = tensor;
    }
  }
  return files;
}

TEST(Families, RefuseByNameWhatTheyWouldRunWrongly) {
  const struct {
    const char *model, *changes, *message;
  } kCases[] = {
      {"qwen3moe", R"({"num_experts_per_tok": 8})", "num_experts_per_tok must be an integer from 1 to 7"},
      {"qwen3moe", R"({"num_experts": 1000000})", "num_experts must be an integer from 1 to 1024"},
      {"qwen3moe", R"({"num_experts": 1024, "num_hidden_layers": 1024})",
       "num_experts must be an integer from 1 to 64"},
      {"qwen3moe", R"({"num_experts": 6})", "has the shape '[7, 24]'"},
      {"qwen3moe", R"({"decoder_sparse_step": 0})", "decoder_sparse_step must be"},
      {"qwen3moe.gguf", R"({"qwen3moe.expert_gating_func": 2})", "qwen3moe.expert_gating_func is not supported"},
      {"mixtral.gguf", R"({"llama.expert_weights_scale": 2.5})", "llama.expert_weights_scale is not supported"},
      {"mixtral.gguf", R"({"llama.expert_used_count": null})", "llama.expert_used_count is missing"},
      {"gemma2", R"({"hidden_activation": "relu"})", "hidden_activation 'relu' is not supported"},
      {"gemma2", R"({"attn_logit_softcapping": 0})", "attn_logit_softcapping must be"},
      {"gemma2", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention is not supported"},
      {"gemma3", R"({"attn_logit_softcapping": 50})", "text_config.attn_logit_softcapping is not supported"},
      {"gemma3", R"({"sliding_window": null})", "text_config.sliding_window is missing"},
      {"gemma3", R"({"rope_parameters": {"rope_theta": 10}})", "rope_parameters without layer types is not supported"},
      {"gemma3", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor is not supported"},
      {"gemma4", R"({"use_bidirectional_attention": "all"})", "use_bidirectional_attention is not supported"},
      {"gemma4", R"({"num_kv_shared_layers": 5})", "num_kv_shared_layers must be an integer from 0 to 4"},
      {"gemma4", R"({"num_kv_shared_layers": 3})", "layer 2 shares keys and values, but no full layer"},
      {"gemma4", R"({"global_head_dim": 1024})", "a head size of 1024"},
      {"gemma4", R"({"per_layer_config": {"5": {}}})", "an entry for '5', which is not one of the 5 layers"},
      {"gemma4", R"({"per_layer_config": {"2": {"skip": ["mlp"]}}})",
       "'skip' is not supported in text_config.per_layer"},
      {"gemma4", R"({"per_layer_config": {"2": {"head_dim": 32}}})", "layer 4 has other heads than the full layers"},
      {"gemma4", R"({"hidden_size_per_layer_input": 0})", "has no place in this architecture"},
      {"gemma4-moe", R"({"num_global_key_value_heads": 3})", "must be a multiple of layer 1's key heads (3)"},
      {"gemma4-moe", R"({"enable_moe_block": false})", "has no place in this architecture"},
      {"gemma4-moe",
       R"({"attention_k_eq_v": false, "per_layer_config": {"1": {"head_dim": 32, "num_key_value_heads": 1}}})",
       "layers.1.self_attn.v_proj.weight' is missing"},
      {"gemma4.gguf", R"({"gemma4.feed_forward_length": [16, 16]})", "feed_forward_length has 2 entries for 5 layers"},
      {"gemma4-moe.gguf", R"({"gemma4.attention.head_count_kv": [2, 0]})", "head_count_kv must hold integers from 1"},
      {"gemma4-moe.gguf", R"({"gemma4.attention.sliding_window_pattern": [1, 0]})", "must hold only true and false"},
      {"gpt-oss", R"({"swiglu_limit": -1})", "swiglu_limit must be"},
      {"phi3", R"({"partial_rotary_factor": 1})", "must be an array of 8 numbers"},
      {"phi3", R"({"original_max_position_embeddings": 1})", "original_max_position_embeddings must be"},
      {"phi3.gguf", R"({"phi3.rope.dimension_count": 18})", "turns 18 of a head's 16 values"},
      {"phi2", R"({"partial_rotary_factor": 0.2})", "partial_rotary_factor turns 3 of a head's 16 values"},
      {"phi2", R"({"qk_layernorm": true})", "qk_layernorm is not supported"},
      {"gpt2", R"({"add_cross_attention": true})", "add_cross_attention is not supported"},
      {"gpt2", R"({"activation_function": "relu"})", "activation_function 'relu' is not supported"},
      {"gpt2", R"({"n_positions": 321})", "wpe.weight' has the shape"},
      {"qwen35", R"({"linear_num_key_heads": 4})", "linear_num_value_heads (6) must be a multiple of"},
      {"qwen35", R"({"linear_key_head_dim": 8})", "a recurrent head size of 8 is not supported"},
      {"qwen35", R"({"linear_conv_kernel_dim": 9})", "linear_conv_kernel_dim must be an integer from 1 to 8"},
      {"qwen35", R"({"linear_conv_kernel_dim": 3})", "conv1d.weight' has the shape"},
      {"qwen35", R"({"full_attention_interval": 2})", "layers.1.self_attn.q_proj.weight' is missing"},
      {"qwen35", R"({"full_attention_interval": 9})", "without a full_attention layer"},
      {"qwen35", R"({"hidden_act": "gelu"})", "hidden_act must be silu"},
      {"qwen35moe", R"({"layer_types": ["mamba", "", ""]})", "(supported: full_attention, linear_attention)"},
      {"qwen35.gguf", R"({"qwen35.ssm.inner_size": 100})", "inner_size (100) must be a multiple of"},
      {"qwen35.gguf", R"({"qwen35.nextn_predict_layers": 5})", "nextn_predict_layers must be an integer from 0 to 4"},
      {"qwen35.gguf", R"({"prism.hadamard.version": 1})", "Hadamard-rotated weights are not supported"},
      {"qwen35moe.gguf", R"({"qwen35moe.attention.recurrent_layers": [true]})", "has 1 entries for 4 layers"},
      {"bert", R"({"position_embedding_type": "relative_key"})", "'relative_key' is not supported"},
      {"bert", R"({"is_decoder": true})", "is_decoder is not supported in an encoder"},
      {"bert", R"({"num_attention_heads": 2})", "a head size of 24 is not supported"},
      {"bert.gguf", R"({"bert.attention.causal": true})", "bert.attention.causal is not supported in an encoder"},
      {"bert.gguf", R"({"bert.attention.head_count_kv": 1})", "heads that share keys are not supported"},
      {"xlm-roberta", R"({"pad_token_id": 319})", "leaves no position"},
  };
  for (const auto& refusal : kCases) {
    SCOPED_TRACE(refusal.changes);
    EXPECT_REFUSED(build(refusal.model, refusal.changes), refusal.message);
  }
}

// These files have a published model's keys and no tensors, so the first complaint must be about a tensor.
TEST(Families, AcceptTheKeysOfPublishedGgufFiles) {
  for (const char* name : {"gemma-4", "phi-3", "gpt-2"}) {
    ModelFiles files = open_model_files(test::test_data(fmt::format("llama.cpp/models/ggml-vocab-{}.gguf", name)));
    files.tensors["unrelated"] = {};
    EXPECT_REFUSED(build(files), "_embd.weight' is missing");
  }
}

TEST(Families, SlideTheLayersThatTheirFilesName) {
  EXPECT_EQ(windows_of(build("qwen3moe", R"({"sliding_window": 9})")), (Numbers{0, 0}));
  EXPECT_EQ(windows_of(build("qwen3moe", R"({"sliding_window": 9, "use_sliding_window": true})")), (Numbers{9, 9}));
  EXPECT_EQ(windows_of(build("gemma2.gguf", R"({"gemma2.attention.sliding_window_pattern": 3})")),
            (Numbers{24, 24, 0}));
  EXPECT_EQ(windows_of(build("gemma3.gguf", R"({"gemma3.attention.sliding_window": null})")), Numbers(7, 0));
  const char* all_sliding = R"({"layer_types": ["sliding_attention", "sliding_attention"]})";
  EXPECT_EQ(windows_of(build("gpt-oss", all_sliding)), (Numbers{24, 24}));
  EXPECT_EQ(windows_of(build("gemma4-moe", all_sliding)), (Numbers{24, 0}));
}

TEST(Families, LongRopeSetsTheContextWithItsFactors) {
  for (const char* name : {"phi3", "phi3.gguf"}) {
    for (const std::optional<int> max_context : {std::optional<int>(), {320}, {321}}) {
      const Model model = build_model(files_of(name), Quantization::None, max_context);
      EXPECT_EQ(model.long_rope, max_context == 321) << name;
      EXPECT_EQ(model.trained_context, max_context == 321 ? 8192 : 320) << name;
    }
  }
  EXPECT_FALSE(build_model(files_of("qwen2-yarn"), Quantization::None, 1 << 20).long_rope);
  for (const char* older_name : {"su", "yarn"}) {
    ModelFiles files = files_of("phi3");
    files.metadata.at("rope_scaling").at("type") = older_name;
    EXPECT_EQ(logits_of(files), logits_of(files_of("phi3"))) << older_name;
  }
}

TEST(Families, ReadExpertsThatAreStackedInSafetensors) {
  constexpr int kExperts = 4;
  constexpr int kWidth = 32;  // Of the model and of an expert.
  ModelFiles files = renamed(files_of("mixtral"), "block_sparse_moe", "mlp");
  Joiner joiner;
  for (int layer = 0; layer < 2; ++layer) {
    const std::string experts = fmt::format("model.layers.{}.mlp.experts", layer);
    std::vector<std::string> gates_and_ups;
    std::vector<std::string> downs;
    for (int id = 0; id < kExperts; ++id) {
      for (const int part : {1, 3}) gates_and_ups.push_back(fmt::format("{}.{}.w{}.weight", experts, id, part));
      downs.push_back(fmt::format("{}.{}.w2.weight", experts, id));
    }
    joiner.join(files, experts + ".gate_up_proj", {kExperts, 2 * kWidth, kWidth}, gates_and_ups);
    joiner.join(files, experts + ".down_proj", {kExperts, kWidth, kWidth}, downs);
  }
  EXPECT_EQ(logits_of(files), logits_of(files_of("mixtral")));
}

TEST(Families, ReadExpertsThatAreNotStackedInGguf) {
  ModelFiles files = files_of("mixtral.gguf");
  for (const auto before = files.tensors; const auto& [name, stack] : before) {
    const std::size_t suffix = name.find("_exps.weight");
    if (suffix == std::string::npos) continue;
    files.tensors.erase(name);
    const std::size_t size = stack.bytes.size() / stack.shape[0];
    for (int id = 0; id < stack.shape[0]; ++id) {
      const std::string own = fmt::format("{}.{}.weight", name.substr(0, suffix), id);
      files.tensors[own] = {own, stack.type, {stack.shape[1], stack.shape[2]}, stack.bytes.subspan(id * size, size)};
    }
  }
  ASSERT_TRUE(files.tensors.contains("blk.1.ffn_up.3.weight"));
  EXPECT_EQ(logits_of(files), logits_of(files_of("mixtral.gguf")));
}

TEST(Families, ReadQueryKeyAndValueThatAreFusedInGguf) {
  for (const char* name : {"qwen3.gguf", "phi2.gguf", "gemma4.gguf"}) {
    ModelFiles files = files_of(name);
    Joiner joiner;
    for (int layer = 0; layer < build(name).layers; ++layer) {
      for (const char* kind : {"weight", "bias"}) {
        const auto tensor = [&](const char* part) { return fmt::format("blk.{}.attn_{}.{}", layer, part, kind); };
        if (!files.tensors.contains(tensor("v"))) continue;
        std::vector<std::int64_t> shape = files.tensors.at(tensor("q")).shape;
        shape[0] += 2 * files.tensors.at(tensor("v")).shape[0];
        joiner.join(files, tensor("qkv"), shape, {tensor("q"), tensor("k"), tensor("v")});
      }
    }
    ASSERT_TRUE(files.tensors.contains("blk.0.attn_qkv.weight"));
    EXPECT_EQ(logits_of(files), logits_of(files_of(name))) << name;
  }
}

TEST(Families, Qwen3MoeKeepsAPlainMlpInTheLayersThatSaySo) {
  for (const char* changes : {R"({"mlp_only_layers": [0, 7]})", R"({"decoder_sparse_step": 2})"}) {
    ModelFiles files = test::changed(files_of("qwen3moe", changes), R"({"intermediate_size": 16})");
    files = renamed(files, "layers.0.mlp.experts.0.", "layers.0.mlp.");
    files.tensors.erase("model.layers.0.mlp.gate.weight");
    std::erase_if(files.tensors,
                  [](const auto& entry) { return entry.first.starts_with("model.layers.0.mlp.experts"); });
    const Model model = build(files);
    EXPECT_EQ(ops_of<Mlp>(model).size(), 1);
    EXPECT_EQ(ops_of<Experts>(model).size(), 1);
  }
}

TEST(Families, FindGemmasLanguageModelInEachLayout) {
  const ModelFiles published = files_of("gemma3");
  for (const char* prefix : {"model.language_model.", "model.language_model.model.", "language_model."}) {
    EXPECT_EQ(logits_of(renamed(published, "language_model.model.", prefix)), logits_of(published)) << prefix;
  }
  for (const auto& [name, prefix] :
       {std::pair("gemma3", "language_model.model."), {"gemma4", "model.language_model."}}) {
    ModelFiles text_only = renamed(files_of(name), prefix, "model.");
    text_only.metadata = json::object(text_only.metadata.at("text_config").as_object());
    EXPECT_EQ(logits_of(text_only), logits_of(files_of(name))) << name;
  }
}

TEST(Families, Gemma4UnifiedHasNoPerLayerEmbeddingsUnlessItSaysSo) {
  ModelFiles files = files_of("gemma4-moe");
  files.metadata.at("text_config").as_object().erase("hidden_size_per_layer_input");
  EXPECT_REFUSED(build(files), "embed_tokens_per_layer.weight' is missing");
  files.metadata["model_type"] = "gemma4_unified";
  EXPECT_EQ(logits_of(files), logits_of(files_of("gemma4-moe")));
}

TEST(Families, Gemma4RunsItsSharedLayersOnlyOnTheRowsThatNeedLogits) {
  for (const char* name : {"gemma4", "gemma4.gguf"}) {
    const Model model = build(name);
    EXPECT_EQ(windows_of(model), (Numbers{24, 24, 0}));
    Numbers late_states;
    bool late = false;
    for (const Op& op : model.program.ops) {
      late = late || std::holds_alternative<KeepLogitRows>(op);
      if (const auto* attention = std::get_if<Attention>(&op); attention != nullptr && late) {
        late_states.push_back(attention->state);
      }
    }
    EXPECT_EQ(late_states, (Numbers{2, 1, 2})) << name;
  }
}

TEST(Families, Gemma4NeedsAPerLayerEmbeddingForEveryToken) {
  const auto without_last_row = [](const char* name) {
    ModelFiles files = files_of("gemma4.gguf");
    Tensor& table = files.tensors.at(name);
    table.bytes = table.bytes.first(table.bytes.size() - table.bytes.size() / table.shape[0]);
    --table.shape[0];
    return files;
  };
  EXPECT_EQ(build(without_last_row("token_embd.weight")).program.vocabulary(), 511);
  EXPECT_REFUSED(build(without_last_row("per_layer_token_embd.weight")), "511 rows for a vocabulary of 512");
}

// Both tiny models are 24 wide, with heads of 16 values.
TEST(Families, Gemma27BScalesAttentionByWidthOverHeadsInGguf) {
  const auto scalar = [](const char* family, int layers) {
    return std::pow(ops_of<Attention>(build(with_layers(family, layers))).at(0).scale, -2.0F);
  };
  EXPECT_FLOAT_EQ(scalar("gemma2", 42), 16);
  EXPECT_FLOAT_EQ(scalar("gemma2", 46), 24 / 4.0F);
  EXPECT_FLOAT_EQ(scalar("gemma3", 48), 16);
  EXPECT_FLOAT_EQ(scalar("gemma3", 62), 24 / 2.0F);
}

TEST(Families, GptOssDoesNotRoundYarnsRangeWhereGgufIsSilent) {
  ModelFiles files = files_of("gpt-oss.gguf");
  const std::vector<float> published = build(files).program.ropes.at(0).frequencies;
  ASSERT_EQ(files.metadata.erase("gpt-oss.rope.scaling.yarn_truncate"), 1);
  EXPECT_EQ(build(files).program.ropes.at(0).frequencies, published);
  files.metadata["gpt-oss.rope.scaling.yarn_truncate"] = true;
  EXPECT_NE(build(files).program.ropes.at(0).frequencies, published);
}

// Older converters, and the present one for a quantised checkpoint, leave them apart.
TEST(Families, Qwen35ReadsItsRecurrentInputsJoinedOrApartInGguf) {
  const ModelFiles joined = files_of("qwen35.gguf");
  ModelFiles apart = joined;
  for (int layer = 0; layer < 3; ++layer) {
    const auto name = [&](const char* module) { return fmt::format("blk.{}.{}.weight", layer, module); };
    const auto split = [&](const char* both, const char* first, std::int64_t first_rows, const char* second) {
      const Tensor whole = joined.tensors.at(name(both));
      const std::size_t cut = whole.bytes.size() / whole.shape[0] * first_rows;
      apart.tensors.erase(name(both));
      apart.tensors[name(first)] = {name(first), whole.type, {first_rows, 32}, whole.bytes.first(cut)};
      apart.tensors[name(second)] = {
          name(second), whole.type, {whole.shape[0] - first_rows, 32}, whole.bytes.subspan(cut)};
    };
    split("attn_qkv_gate", "attn_qkv", 160, "attn_gate");
    split("ssm_beta_alpha", "ssm_beta", 6, "ssm_alpha");
  }
  EXPECT_EQ(logits_of(apart), logits_of(joined));
}

TEST(Families, Qwen35LeavesOutVisionAndPredictionTensorsWithoutAWarning) {
  for (const auto& [name, skipped] :
       {std::pair("qwen35", "mtp.fc.weight"), std::pair("qwen35", "model.visual.pos_embed.weight"),
        std::pair("qwen35.gguf", "blk.4.nextn.eh_proj.weight")}) {
    const ModelFiles files = files_of(name);
    ASSERT_TRUE(files.has_tensor(skipped)) << skipped;
    testing::internal::CaptureStderr();
    EXPECT_EQ(build(files).layers, 4);
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  }
}

TEST(Families, Qwen35ReadsAFolderOfTheLanguageModelAlone) {
  for (const char* name : {"qwen35", "qwen35moe"}) {
    ModelFiles files = renamed(files_of(name), "model.language_model.", "model.");
    files.metadata = json::object(files.metadata.at("text_config").as_object());
    EXPECT_EQ(logits_of(files), logits_of(files_of(name))) << name;
  }
}

TEST(Families, Qwen35TiesItsEmbeddingsWhereOnlyTheOuterConfigSaysSo) {
  ModelFiles files = files_of("qwen35moe");
  ASSERT_EQ(files.metadata.at("text_config").as_object().erase("tie_word_embeddings"), 1);
  EXPECT_EQ(logits_of(files), logits_of(files_of("qwen35moe")));
  files.metadata["tie_word_embeddings"] = false;
  EXPECT_REFUSED(build(files), "'lm_head.weight' is missing");
}

TEST(Families, Qwen35RefusesAStateThatWouldGrow) {
  ModelFiles files = files_of("qwen35.gguf");
  const std::vector<float> rates(6, 0.5F);
  files.tensors.at("blk.1.ssm_a").bytes = std::as_bytes(std::span(rates));
  EXPECT_REFUSED(build(files), "layer 1 has a decay rate that is positive");
}

TEST(Families, Gpt2ReadsUnprefixedNamesAndSkipsItsMasks) {
  ModelFiles files = renamed(files_of("gpt2"), "transformer.", "");
  files.tensors["h.0.attn.bias"] = {};
  files.unsupported_tensors["h.1.attn.bias"] = "BOOL";
  files.tensors["h.1.attn.masked_bias"] = {};
  EXPECT_EQ(logits_of(files), logits_of(files_of("gpt2")));
}

TEST(Families, Gpt2ScalesAttentionAsItsConfigSays) {
  const auto second_scale = [](const char* changes) { return ops_of<Attention>(build("gpt2", changes)).at(1).scale; };
  EXPECT_EQ(second_scale("{}"), 0.25F);
  EXPECT_EQ(second_scale(R"({"scale_attn_weights": false})"), 1);
  EXPECT_EQ(second_scale(R"({"scale_attn_by_inverse_layer_idx": true})"), 0.125F);
}

}  // namespace
}  // namespace tickwise
