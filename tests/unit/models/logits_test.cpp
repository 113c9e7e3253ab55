#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "models/changed_model.h"
#include "models/forward.h"
#include "support/families.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

using test::kEightBits;
using test::kF16Cache;
using test::logits_for;
using test::Recording;
using test::tiny_model;
using test::tolerance;

Program program_of(const std::filesystem::path& path, Quantization quantize = Quantization::None) {
  return build_model(open_model_files(path), quantize).program;
}

Recording recording_of(const std::string& name) {
  return test::read_recording(tiny_model("logits/" + name + ".safetensors"));
}

double error_of(const std::vector<float>& logits, const Recording& recording) {
  return test::worst_row_error(logits, recording.logits, recording.positions.size());
}

void expect_match_on_every_isa(const Program& program, const Recording& recording) {
  for (const Isa isa : available_isas()) {
    EXPECT_LT(error_of(logits_for(recording, program, isa), recording), tolerance(program, isa)) << isa_name(isa);
  }
}

class Family : public testing::TestWithParam<std::string> {};

TEST_P(Family, MatchesTransformersFromSafetensors) {
  expect_match_on_every_isa(program_of(tiny_model(GetParam())), recording_of(GetParam()));
}

TEST_P(Family, MatchesTransformersFromGguf) {
  Recording recording = recording_of(GetParam());
  if (!recording.logits_without_windows.empty()) recording.logits = recording.logits_without_windows;
  expect_match_on_every_isa(program_of(tiny_model(test::gguf_of(GetParam()))), recording);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Family, test::tiny_families(), test::family_test_name);

TEST(Logits, FollowChangesToTheConfigAsTransformersDoes) {
  for (const std::string name :
       {"qwen3moe", "mixtral", "gemma2", "gemma3", "gemma4", "gpt-oss-float", "phi3", "gpt2"}) {
    Recording recording = recording_of(name);
    recording.positions = {recording.positions.back()};
    ASSERT_FALSE(recording.variants.empty()) << name;
    for (const auto& [changes, expected] : recording.variants) {
      SCOPED_TRACE(testing::Message() << name << " with " << changes);
      ASSERT_GT(test::worst_row_error(std::span(recording.logits).last(expected.size()), expected, 1), 10 * kF16Cache);
      const Program program = test::build(name, changes).program;
      EXPECT_LT(test::worst_row_error(logits_for(recording, program, Isa::Scalar), expected, 1), kF16Cache);
    }
  }
}

// A fine-tune has the second: transformers spells out every default, and renames some keys.
TEST(Logits, AreTheSameBitsFromThePublishedConfigAndFromTheOneThatTransformersSaves) {
  for (const std::string name : {"qwen3moe", "mixtral", "gemma2", "gemma3", "gemma4", "gemma4-moe", "gpt-oss", "phi3",
                                 "phi2", "gpt2", "qwen35", "qwen35moe"}) {
    const Recording recording = recording_of(name);
    const Isa isa = available_isas().back();
    EXPECT_TRUE(logits_for(recording, test::build(test::resaved_files_of(name)).program, isa) ==
                logits_for(recording, program_of(tiny_model(name)), isa))
        << name;
  }
}

// The converter adds 1 to most norms, turns A_log into a rate, and reorders the value heads that share a key head.
TEST(Logits, Qwen35GivesTheSameFromBothFormats) {
  for (const std::string name : {"qwen35", "qwen35moe"}) {
    const Recording recording = recording_of(name);
    Program gguf = program_of(tiny_model(name + ".gguf"));
    const std::vector<float> expected = logits_for(recording, program_of(tiny_model(name)), Isa::Scalar);
    const auto error = [&] {
      return test::worst_row_error(logits_for(recording, gguf, Isa::Scalar), expected, recording.positions.size());
    };
    EXPECT_LT(error(), kF16Cache / 10) << name;
    for (Op& op : gguf.ops) {
      if (auto* delta = std::get_if<GatedDelta>(&op)) delta->sharing = GatedDelta::Sharing::Grouped;
    }
    EXPECT_GT(error(), kEightBits) << name << " would not show value heads in the wrong order";
  }
}

// transformers takes the long factors for a prompt that is longer than the original context, at all its positions.
TEST(Logits, LongRopeTakesItsLongFactorsOnlyForAContextAboveTheOriginal) {
  constexpr int kOriginal = 320;
  for (const char* name : {"phi3", "phi3.gguf"}) {
    SCOPED_TRACE(name);
    const ModelFiles files = open_model_files(tiny_model(name));
    expect_match_on_every_isa(build_model(files, Quantization::None, kOriginal).program, recording_of("phi3"));
    expect_match_on_every_isa(build_model(files, Quantization::None, kOriginal + 1).program, recording_of("phi3-long"));
  }
}

TEST(Logits, MixedTypesMatchTransformersOnTheDequantisedWeights) {
  expect_match_on_every_isa(program_of(tiny_model("mixed-Q4_K_M.gguf")), recording_of("mixed-Q4_K_M"));
}

TEST(Logits, BothSpellingsOfRopeGiveTheSameBitsPastPosition4000) {
  for (const std::string name : {"llama-linear", "llama3", "qwen2-yarn"}) {
    ModelFiles files = open_model_files(tiny_model(name));
    const Program newer = build_model(files, Quantization::None).program;
    json::object scaling = files.metadata.at("rope_parameters").as_object();
    files.metadata.erase("rope_parameters");
    files.metadata["rope_theta"] = scaling.at("rope_theta");
    scaling.erase("rope_theta");
    files.metadata["rope_scaling"] = scaling;
    const Program older = build_model(files, Quantization::None).program;
    const Recording recording = recording_of(name);
    ASSERT_GT(recording.positions.back(), 4000);
    const Isa isa = available_isas().back();
    EXPECT_TRUE(logits_for(recording, older, isa) == logits_for(recording, newer, isa)) << name;
  }
}

// Heads of 48 values end in a short group.
TEST(Logits, AnEightBitCacheStaysClose) {
  const Recording recording = recording_of("mistral");
  for (const Isa isa : available_isas()) {
    const double error =
        error_of(logits_for(recording, program_of(tiny_model("mistral")), isa, KvType::Q8_0), recording);
    EXPECT_LT(error, kEightBits) << isa_name(isa);
    EXPECT_GT(error, kF16Cache) << isa_name(isa);
  }
}

// With plain matrices, with experts, with transposed matrices.
TEST(Logits, QuantisingAtLoadStaysClose) {
  for (const char* name : {"tiny-llama", "mixtral", "gpt2"}) {
    const Recording recording = recording_of(name);
    const Program program = program_of(tiny_model(name), Quantization::Q8_0);
    for (const Isa isa : available_isas()) {
      const double error = error_of(logits_for(recording, program, isa), recording);
      EXPECT_LT(error, kEightBits) << name << " " << isa_name(isa);
      EXPECT_GT(error, kF16Cache) << name << " " << isa_name(isa);
    }
  }
}

// With twice the layers of those, the two roundings are checked one at a time: of the weights, then of the activations.
TEST(Logits, QuantisingRecurrentLayersAtLoadStaysClose) {
  Recording recording = recording_of("qwen35");
  const Program program = program_of(tiny_model("qwen35"), Quantization::Q8_0);
  const std::vector<float> scalar = logits_for(recording, program, Isa::Scalar);
  EXPECT_LT(error_of(scalar, recording), kEightBits);
  EXPECT_GT(error_of(scalar, recording), kF16Cache);
  recording.logits = scalar;
  expect_match_on_every_isa(program, recording);
}

TEST(ReferenceBackend, GivesTheSameBitsInAnyBatchAndFromMovedPages) {
  const Program program = program_of(tiny_model("qwen2"));
  const std::size_t vocabulary = program.vocabulary();
  const std::vector<Token> prompt = recording_of("qwen2").tokens;
  const std::span<const Token> tokens(prompt);
  for (const KvType kv_type : {KvType::F16, KvType::Q8_0}) {
    const auto backend = test::make_backend(program, {12, 200, 100, kv_type}, Isa::Scalar);
    const std::vector<PageId> own{0, 1, 2, 3}, moved{7, 5, 6, 4}, other{8, 9, 10, 11};
    const std::span<float> result = backend->run({{tokens, 0, 100, own}});
    const std::vector<float> whole(result.begin(), result.end());
    const auto equals_rows = [&](std::span<const float> logits, int first, int count) {
      return std::ranges::equal(logits, std::span(whole).subspan(first * vocabulary, count * vocabulary));
    };

    std::vector<std::byte> page(backend->page_bytes());
    backend->read_page(own[0], page);
    backend->write_page(moved[0], page);
    backend->copy_page(own[1], moved[1]);
    EXPECT_TRUE(
        equals_rows(backend->run({{tokens.last(45), 0, 0, other}, {tokens.subspan(40, 30), 40, 7, moved}}), 63, 7));
    const std::span<float> both =
        backend->run({{tokens.subspan(70, 1), 70, 1, moved}, {tokens.first(50), 0, 2, other}});
    EXPECT_TRUE(equals_rows(both.first(vocabulary), 70, 1));
    EXPECT_TRUE(equals_rows(both.subspan(vocabulary), 48, 2));
    EXPECT_TRUE(backend->run({{tokens.subspan(71, 3), 71, 0, moved}}).empty());
  }
}

Program smollm2(Quantization quantize) {
  return program_of(test::test_data("SmolLM2-135M-Instruct"), quantize);
}

Recording smollm2_recording(const std::string& type) {
  return test::read_recording(test::fixture("smollm2_logits/" + type + ".safetensors"));
}

TEST(RealModel, SmolLm2MatchesTransformers) {
  expect_match_on_every_isa(smollm2(Quantization::None), smollm2_recording("BF16"));
}

std::vector<float> less_row_means(std::vector<float> logits, std::size_t width) {
  for (std::size_t start = 0; start < logits.size(); start += width) {
    const std::span<float> row = std::span(logits).subspan(start, width);
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(width);
    for (float& logit : row) logit -= static_cast<float>(mean);
  }
  return logits;
}

// GPT-2's logits lie some 25 standard deviations below zero. An F16 cache moves that offset by more than the bound,
// in transformers too, and no probability depends on it.
TEST(RealModel, Gpt2MatchesTransformers) {
  const Program program = program_of(test::test_data("gpt2"));
  Recording recording = test::read_recording(test::fixture("gpt2_logits.safetensors"));
  const std::size_t width = recording.columns.size();
  recording.logits = less_row_means(recording.logits, width);
  for (const Isa isa : available_isas()) {
    EXPECT_LT(error_of(less_row_means(logits_for(recording, program, isa), width), recording), kF16Cache)
        << isa_name(isa);
  }
}

TEST(RealModel, SmolLm2QuantisedAtLoadMatchesTransformersOnTheSameRoundedWeights) {
  for (const auto& [quantize, type] : {std::pair(Quantization::Q8_0, "Q8_0"), std::pair(Quantization::Q4_0, "Q4_0")}) {
    const Recording recording = smollm2_recording(type);
    EXPECT_LT(error_of(logits_for(recording, smollm2(quantize), Isa::Scalar), recording), kF16Cache) << type;
  }
}

TEST(RealModel, QuantisedSmolLm2StillNamesTheCapitalOfFrance) {
  constexpr Token kParis = 7042;
  Recording recording = smollm2_recording("BF16");
  recording.positions = {recording.positions.back()};
  recording.columns.clear();
  for (const Quantization quantize : {Quantization::Q8_0, Quantization::Q4_K, Quantization::Q4_0}) {
    const std::vector<float> logits = logits_for(recording, smollm2(quantize), available_isas().back());
    EXPECT_EQ(std::ranges::max_element(logits) - logits.begin(), kParis);
  }
}

}  // namespace
}  // namespace tickwise
