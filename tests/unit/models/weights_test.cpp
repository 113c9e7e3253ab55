#include "models/weights.h"

#include <gtest/gtest.h>

#include <boost/json/serialize.hpp>
#include <deque>
#include <fstream>
#include <numeric>
#include <set>

#include "backends/cpu/weights.h"
#include "formats/quantize.h"
#include "models/forward.h"
#include "support/errors.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

using Lying = Weights::Lying;

ModelFiles recorded_files(const std::string& name) {
  return open_model_files(test::fixture("packed_weights/" + name));
}

std::vector<float> values_of(const Matrix& matrix) {
  const std::size_t stride = row_bytes(matrix.type, matrix.columns());
  std::vector<std::byte> rows(matrix.rows() * stride);
  matrix.read_rows(0, matrix.rows(), rows.data());
  std::vector<float> values(std::size_t{1} * matrix.rows() * matrix.columns());
  for (std::size_t row = 0; row * stride < rows.size(); ++row) {
    matrix.decode_row(&rows[row * stride], std::span(values).subspan(row * matrix.columns(), matrix.columns()));
  }
  return values;
}

// Of a float tensor whose last dimension is a row.
std::vector<float> rows_of(const Tensor& tensor, RowRange rows) {
  const std::size_t columns = tensor.shape.back();
  std::vector<float> values(rows.count * columns);
  for (int i = 0; i < rows.count; ++i) {
    dequantize_row(tensor.type, &tensor.bytes[(rows.first + i * rows.step) * row_bytes(tensor.type, columns)],
                   std::span(values).subspan(i * columns, columns));
  }
  return values;
}

// Each recording has a module "m", and what it unpacks to.
Matrix packed_matrix(const ModelFiles& files, Quantization quantize = Quantization::None) {
  const std::vector<std::int64_t>& shape = files.tensors.at("values").shape;
  return Weights(files, quantize).matrix({"m", ""}, static_cast<int>(shape[0]), static_cast<int>(shape[1]));
}

TEST(PackedWeights, GptqAndAwqEqualTheirPackagesUnpacking) {
  for (const std::string name :
       {"autogptq-act-order", "gptq-v1", "gptq-v2-act-order", "gptq-v2-whole-rows", "awq", "awq-bf16"}) {
    const ModelFiles files = recorded_files(name);
    const Matrix matrix = packed_matrix(files);
    const Tensor& expected = files.tensors.at("values");
    EXPECT_EQ(matrix.column_order() != nullptr, name.ends_with("act-order")) << name;
    EXPECT_TRUE(values_of(matrix) == rows_of(expected, {0, matrix.rows()})) << name;
    EXPECT_TRUE(values_of(matrix.slice(3, 10, 2)) == rows_of(expected, {3, 10, 2})) << name;
  }
}

TEST(PackedWeights, Mxfp4ExpertsEqualTransformersUnpacking) {
  const ModelFiles files = recorded_files("mxfp4");
  const std::vector<Matrix> experts =
      Weights(files, Quantization::None).stacked_matrices({"m", ""}, 3, 6, 96, Lying::ColumnsFirst);
  ASSERT_EQ(experts.size(), 3);
  for (int expert = 0; expert < 3; ++expert) {
    EXPECT_TRUE(values_of(experts[expert]) == rows_of(files.tensors.at("values"), {6 * expert, 6}));
    EXPECT_TRUE(values_of(experts[expert].slice(1, 3, 2)) ==
                rows_of(files.tensors.at("values"), {6 * expert + 1, 3, 2}));
  }
}

// The bounds are those of logits_test.cpp.
void expect_recorded_logits(const ModelFiles& files, const std::string& logits_fixture) {
  const Program program = build_model(files, Quantization::None).program;
  const test::Recording recording = test::read_recording(test::fixture(logits_fixture));
  for (const Isa isa : available_isas()) {
    const std::vector<float> logits = test::logits_for(recording, program, isa);
    EXPECT_LT(test::worst_row_error(logits, recording.logits, recording.positions.size()),
              isa == Isa::Scalar ? 0.004 : 0.1)
        << isa_name(isa);
  }
}

TEST(PackedWeights, AGptqModelWithActOrderMatchesTransformers) {
  expect_recorded_logits(recorded_files("llama-gptq"), "packed_weights/llama-gptq/logits.safetensors");
}

TEST(PackedWeights, TypesGoPerTensorWhateverTheFileIsCalled) {
  using enum TensorType;
  const ModelFiles files = open_model_files(test::fixture("models/mixed-rarer-Q4_K_M.gguf"));
  std::set<TensorType> types;
  for (const auto& [name, tensor] : files.tensors) types.insert(tensor.type);
  EXPECT_EQ(types, (std::set{F32, Q4_1, Q5_1, Q2_K, Q3_K, IQ4_NL, IQ4_XS, MXFP4}));
  expect_recorded_logits(files, "models/logits/mixed-rarer-Q4_K_M.safetensors");
}

TEST(PackedWeights, EqualColumnOrdersAreOneObject) {
  const ModelFiles files = recorded_files("autogptq-act-order");
  Weights weights(files, Quantization::None);
  EXPECT_EQ(weights.matrix({"m", ""}, 32, 160).column_order(), weights.matrix({"m", ""}, 32, 160).column_order());
}

TEST(PackedWeights, OnlyABiasOfZerosMayGoUnused) {
  ModelFiles files = recorded_files("llama-gptq");
  const std::string bias = "model.layers.1.self_attn.o_proj.bias";
  files.tensors.at(bias).bytes = files.tensors.at("model.norm.weight").bytes;
  EXPECT_REFUSED(build_model(files, Quantization::None), "tensor '" + bias + "' has no place");
}

TEST(PackedWeights, TrustsNoGroupIndex) {
  ModelFiles files = recorded_files("autogptq-act-order");
  std::vector<std::int32_t> groups(160);
  files.integer_tensors.at("m.g_idx") = {"m.g_idx", IntegerType::I32, {160}, std::as_bytes(std::span(groups))};
  EXPECT_REFUSED(packed_matrix(files), "tensor 'm.g_idx' puts more than 64 columns in group 0");
  std::ranges::fill(groups, 2);
  EXPECT_REFUSED(packed_matrix(files), "more than 32 columns in group 2");
  groups[5] = 3;
  EXPECT_REFUSED(packed_matrix(files), "names group 3, but there are 3");
  groups[5] = -1;
  EXPECT_REFUSED(packed_matrix(files), "names group -1");
  files.integer_tensors.erase("m.g_idx");
  EXPECT_REFUSED(packed_matrix(files), "tensor 'm.g_idx' is missing");
}

TEST(PackedWeights, RefusesPartsThatDoNotFit) {
  ModelFiles files = recorded_files("awq");
  EXPECT_REFUSED(packed_matrix(files, Quantization::Q8_0), "tensor 'm.qweight' is already INT4");
  EXPECT_REFUSED(Weights(files, Quantization::None).matrix({"m", ""}, 28, 256), "a multiple of 8 outputs");
  files.tensors.at("m.scales").type = TensorType::F32;
  EXPECT_REFUSED(packed_matrix(files), "tensor 'm.scales' must have the type F16 or BF16");
  files.integer_tensors.at("m.qzeros").type = IntegerType::U8;
  EXPECT_REFUSED(packed_matrix(files), "tensor 'm.qzeros' must have the type I32");
  files.packing->method = Int4Packing::Method::Gptq;
  EXPECT_REFUSED(packed_matrix(files), "tensor 'm.qweight' has the shape");
  files.packing.reset();
  EXPECT_REFUSED(packed_matrix(files), "config.json names neither GPTQ nor AWQ");
}

// The kilobytes of a mapped file that are in this process's resident memory.
int resident_kib(const std::filesystem::path& file) {
  std::ifstream maps("/proc/self/smaps");
  std::string word;
  while (maps >> word && word != std::filesystem::canonical(file)) continue;
  while (maps >> word && word != "Rss:") continue;
  int size = 0;
  if (!(maps >> size)) throw std::runtime_error("the file is not mapped");
  return size;
}

TEST(PackedWeights, NoViewIsReadEarlyOrStaysResident) {
  // 1 MiB or more for each kind of view.
  const std::tuple<std::string, std::string, int, std::vector<int>> tensors[] = {
      {"fused.weight", "F16", 2, {1024, 512}},    {"columns", "BF16", 2, {2, 512, 512}},
      {"fp4_blocks", "U8", 1, {2, 2048, 16, 16}}, {"fp4_scales", "U8", 1, {2, 2048, 16}},
      {"int4.qweight", "I32", 4, {64, 4096}},     {"int4.qzeros", "I32", 4, {4, 512}},
      {"int4.scales", "F16", 2, {4, 4096}}};
  json::object header;
  std::size_t size = 0;
  for (const auto& [name, type, value_bytes, shape] : tensors) {
    const std::size_t first = size;
    size += std::reduce(shape.begin(), shape.end(), value_bytes, std::multiplies());
    header[name] = {
        {"dtype", type}, {"shape", json::array(shape.begin(), shape.end())}, {"data_offsets", {first, size}}};
  }
  const std::string text = json::serialize(header);
  const test::TempDir folder;
  folder.write("config.json", R"({"quantization_config": {"quant_method": "gptq"}})");
  const auto path = folder.write("model.safetensors", test::bytes_of(text.size()) + text + std::string(size, '\1'));

  const ModelFiles files = open_model_files(folder.path());
  const int after_header = resident_kib(path);
  Weights weights(files, Quantization::None);
  std::vector<Matrix> matrices = weights.stacked_matrices({"columns", ""}, 2, 512, 512, Lying::ColumnsFirst);
  for (const Matrix& expert : weights.stacked_matrices({"fp4", ""}, 2, 2048, 512)) matrices.push_back(expert);
  matrices.push_back(weights.matrix({"fused", ""}, 1024, 512));
  matrices.push_back(weights.matrix({"int4", ""}, 4096, 512));
  Program program;
  for (const Matrix& matrix : matrices) {
    for (const int first : {0, 1}) program.ops.emplace_back(Embed{matrix.slice(first, matrix.rows() / 2, 2)});
  }
  EXPECT_EQ(resident_kib(path), after_header);

  const cpu::Weights packed(program, ThreadPool(2));
  EXPECT_LE(resident_kib(path), 64);
}

// Tensors whose values count up from 0.
class CountingWeights : public testing::Test {
 protected:
  void add(const std::string& name, const std::vector<std::int64_t>& shape, TensorType type = TensorType::F32) {
    std::vector<float> values(std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
    std::iota(values.begin(), values.end(), 0.0F);
    std::vector<std::byte>& bytes = bytes_.emplace_back(row_bytes(type, std::ssize(values)));
    quantize_row(type, values, bytes.data());
    files_.tensors[name] = {name, type, shape, bytes};
  }

  std::deque<std::vector<std::byte>> bytes_;
  ModelFiles files_{ModelFormat::HuggingFace};
  Weights weights_{files_, Quantization::None};
};

TEST_F(CountingWeights, SlicesComposeAndHaveIdentitiesOfTheirOwn) {
  add("m.weight", {8, 2});
  const Matrix matrix = weights_.matrix({"m", ""}, 8, 2);
  EXPECT_EQ(values_of(matrix.slice(1, 4, 2).slice(1, 2, 2)), (std::vector<float>{6, 7, 14, 15}));
  EXPECT_NE(matrix.slice(0, 4).identity(), matrix.slice(4, 4).identity());
  EXPECT_NE(matrix.slice(0, 4).identity(), matrix.slice(0, 4, 2).identity());
  EXPECT_EQ(matrix.slice(0, 8).identity(), matrix.identity());
  EXPECT_REFUSED(matrix.slice(2, 4, 2), "tensor 'm.weight' has 8 rows");
}

TEST_F(CountingWeights, ReadsAStackThatLiesColumnsFirst) {
  for (const TensorType type : {TensorType::F32, TensorType::BF16}) {
    add("experts", {2, 3, 4}, type);
    const std::vector<Matrix> experts = weights_.stacked_matrices({"experts", ""}, 2, 4, 3, Lying::ColumnsFirst);
    EXPECT_EQ(values_of(experts.at(1).slice(1, 2, 2)), (std::vector<float>{13, 17, 21, 15, 19, 23}));
    EXPECT_NE(experts[0].identity(), experts[1].identity());
  }
  add("experts_bias", {2, 2});
  EXPECT_EQ(weights_.stacked_biases({"experts", ""}, 2, 2), (std::vector<std::vector<float>>{{0, 1}, {2, 3}}));
}

TEST_F(CountingWeights, SkipsWholeComponentsOnly) {
  add("h.0.attn.bias", {1});
  add("h.0.attn_norm.weight", {1});
  weights_.set_layer_prefix("h.");
  weights_.skip({"attn", "", 0});
  EXPECT_REFUSED(weights_.check_leftovers(1), "tensor 'h.0.attn_norm.weight' has no place");
  weights_.skip({"attn_norm.weight", "", 0});
  EXPECT_NO_THROW(weights_.check_leftovers(1));
}

}  // namespace
}  // namespace tickwise
