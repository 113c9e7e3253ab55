// Embedders and rerankers against sentence-transformers, on the token ids that it made.
#include <gtest/gtest.h>

#include <boost/json/value_to.hpp>
#include <cmath>
#include <numeric>

#include "models/changed_model.h"
#include "models/forward.h"
#include "support/families.h"

namespace tickwise {
namespace {

using Floats = std::vector<float>;

const json::value& recorded(std::string_view model) {
  static const json::object kAll = read_json_file(test::fixture("vectors_and_scores.json"));
  return kAll.at("models").at(model.substr(0, model.find(".gguf")));
}

std::vector<std::vector<Token>> inputs_of(const json::value& recording) {
  return json::value_to<std::vector<std::vector<Token>>>(recording.at("tokens"));
}

Floats unit_vector(const Program& program, std::span<const Token> tokens, std::string_view pooling, Isa isa) {
  const int count = pooling == "mean" ? static_cast<int>(tokens.size()) : 1;
  // A decoder's first row sees only the first token.
  if (pooling == "cls" && !program.is_encoder()) tokens = tokens.first(1);
  const Floats rows = test::rows_for(
      {.tokens = tokens, .logit_rows = count, .leading_rows = pooling == "cls" && program.is_encoder()}, program, isa);
  Floats sum(program.output_width());
  for (std::size_t i = 0; i < rows.size(); ++i) sum[i % sum.size()] += rows[i];
  const float length = std::sqrt(std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0F));
  for (float& value : sum) value /= length;
  return sum;
}

void expect_vectors(const Program& program, const json::value& recording, Isa isa, double bound) {
  const auto inputs = inputs_of(recording);
  ASSERT_EQ(inputs.size(), 12);
  for (const auto& [pooling, vectors] : recording.at("vectors").as_object()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Floats expected = json::value_to<Floats>(vectors.at(i));
      EXPECT_LT(test::worst_row_error(unit_vector(program, inputs[i], pooling, isa), expected, 1), bound)
          << pooling << " of text " << i << " on " << isa_name(isa);
    }
  }
}

Floats logits_of_recording(const Model& model, const json::value& recording, Isa isa) {
  Floats logits;
  for (const std::vector<Token>& tokens : inputs_of(recording)) {
    const Segment pair{.tokens = tokens,
                       .logit_rows = 1,
                       .leading_rows = model.purpose.pooling == Pooling::Cls,
                       .second_text = recording.at("second_text").to_number<int>()};
    logits.push_back(model.score_head.value().logit(test::rows_for(pair, model.program, isa)));
  }
  return logits;
}

// The error is over the spread of the twelve logits, which in a random model is a small part of their size.
void expect_logits(const Model& model, const json::value& recording, Isa isa) {
  const Floats expected = json::value_to<Floats>(recording.at("logits"));
  EXPECT_LT(test::worst_row_error(logits_of_recording(model, recording, isa), expected, 1),
            test::tolerance(model.program, isa))
      << isa_name(isa);
}

class Embedder : public testing::TestWithParam<std::string> {};

TEST_P(Embedder, MatchesSentenceTransformersFromBothFormatsWithEachPooling) {
  for (const std::string& name : {GetParam(), GetParam() + ".gguf"}) {
    SCOPED_TRACE(name);
    const Program program = test::build(name).program;
    for (const Isa isa : available_isas()) expect_vectors(program, recorded(name), isa, test::tolerance(program, isa));
  }
}

INSTANTIATE_TEST_SUITE_P(Tiny, Embedder, testing::Values("bert", "xlm-roberta", "qwen3-embedding"),
                         test::family_test_name);

TEST(Reranker, MatchesItsReferenceFromBothFormats) {
  for (const char* name :
       {"bert-rerank", "xlm-roberta-rerank", "xlm-roberta-rerank.gguf", "qwen3-reranker", "qwen3-reranker.gguf"}) {
    SCOPED_TRACE(name);
    for (const Isa isa : available_isas()) expect_logits(test::build(name), recorded(name), isa);
  }
}

TEST(Reranker, WouldNotMatchWithoutTokenTypes) {
  json::value recording = recorded("bert-rerank");
  recording.at("second_text") = 0;
  const Floats logits = logits_of_recording(test::build("bert-rerank"), recording, available_isas().back());
  EXPECT_GT(test::worst_row_error(logits, json::value_to<Floats>(recording.at("logits")), 1), test::kEightBits);
}

// Qwen3-Reranker is also published with the difference of its two rows as a classifier.
TEST(Reranker, ReadsQwen3AsAClassifier) {
  const Floats difference = test::build("qwen3-reranker").score_head.value().weight;
  ModelFiles files = test::files_of("qwen3-reranker", R"({"architectures": ["Qwen3ForSequenceClassification"]})");
  files.tensors["score.weight"] = {"score.weight", TensorType::F32, {1, 32}, std::as_bytes(std::span(difference))};
  expect_logits(test::build(files), recorded("qwen3-reranker"), available_isas().back());
}

// llama-quantize writes a matrix of one row as a vector.
TEST(Reranker, ReadsSingleRowsThatAreStoredAsVectors) {
  ModelFiles files = test::files_of("xlm-roberta-rerank.gguf");
  for (const char* name : {"cls.output.weight", "token_types.weight"}) files.tensors.at(name).shape = {32};
  expect_logits(test::build(files), recorded("xlm-roberta-rerank"), available_isas().back());
}

TEST(Reranker, ReadsLayerNormsUnderTheirOldNames) {
  ModelFiles files = test::renamed(test::files_of("bert-rerank"), "LayerNorm.weight", "LayerNorm.gamma");
  files = test::renamed(files, "LayerNorm.bias", "LayerNorm.beta");
  expect_logits(test::build(files), recorded("bert-rerank"), available_isas().back());
}

TEST(RealModel, MiniLmMatchesSentenceTransformers) {
  constexpr std::string_view kName = "all-MiniLM-L6-v2";
  const Program program = test::build(open_model_files(test::test_data(kName))).program;
  expect_vectors(program, recorded(kName), available_isas().back(), test::kF16Cache);
}

TEST(RealModel, MiniLmQuantisedAtLoadStaysClose) {
  constexpr std::string_view kName = "all-MiniLM-L6-v2";
  const Program program = build_model(open_model_files(test::test_data(kName)), Quantization::Q8_0).program;
  expect_vectors(program, recorded(kName), available_isas().back(), test::kEightBits);
}

TEST(RealModel, MsMarcoMiniLmMatchesSentenceTransformers) {
  constexpr std::string_view kName = "ms-marco-MiniLM-L6-v2";
  expect_logits(test::build(open_model_files(test::test_data(kName))), recorded(kName), available_isas().back());
}

}  // namespace
}  // namespace tickwise
