// The tiny model of each family, on each device.
#include <gtest/gtest.h>

#include <algorithm>

#include "ggml/conformance.h"
#include "models/changed_model.h"
#include "support/families.h"

namespace tickwise {
namespace {

class ModelOnDevice : public testing::TestWithParam<test::NameOnDevice> {
 protected:
  const GpuInfo gpu_ = test::test_gpu(std::get<0>(GetParam()));
  const std::string& name_ = std::get<1>(GetParam());
};

using Family = ModelOnDevice;

TEST_P(Family, AgreesWithTheReferenceWholeAndSplit) {
  const Model model = test::build(name_);
  test::expect_conformance(gpu_, model.program, test::kServingOptions);
  // GGUF files lay some tensors out in another way.
  const Model from_gguf = test::build(test::gguf_of(name_));
  test::expect_conformance(gpu_, from_gguf.program, test::kServingOptions, test::Layout::FirstHalf);
  if (cost_of(model.program).idle_expert_bytes == 0) return;

  // With no choice of experts left to turn, every row must agree.
  Program all_active = model.program;
  for (Op& op : all_active.ops) {
    if (auto* mixture = std::get_if<Experts>(&op)) mixture->active = static_cast<int>(mixture->experts.size());
  }
  for (const test::Layout layout : {test::Layout::Whole, test::Layout::ExpertsOnHost})
    test::expect_conformance(gpu_, all_active, test::kServingOptions, layout);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Family, testing::Combine(testing::ValuesIn(test::test_devices()), test::tiny_families()),
                         test::name_on_device);

using Pooled = ModelOnDevice;

TEST_P(Pooled, AgreesWithTheReferenceWholeAndSplit) {
  const Model model = test::build(name_);
  for (const test::Layout layout : {test::Layout::Whole, test::Layout::FirstHalf}) {
    if (model.program.is_encoder()) {
      test::expect_encoder_conformance(gpu_, model.program, layout);
    } else {
      test::expect_conformance(gpu_, model.program, test::kServingOptions, layout);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Tiny, Pooled,
                         testing::Combine(testing::ValuesIn(test::test_devices()),
                                          testing::Values("bert", "bert-rerank", "xlm-roberta.gguf",
                                                          "xlm-roberta-rerank", "qwen3-embedding", "qwen3-reranker")),
                         test::name_on_device);

using Packed = ModelOnDevice;

TEST_P(Packed, AgreesWithTheReference) {
  const Model model = test::build(open_model_files(test::fixture(name_)));
  test::expect_conformance(gpu_, model.program, test::kServingOptions);
}

INSTANTIATE_TEST_SUITE_P(Tiny, Packed,
                         testing::Combine(testing::ValuesIn(test::test_devices()),
                                          testing::Values("packed_weights/llama-gptq")),
                         test::name_on_device);

}  // namespace
}  // namespace tickwise
