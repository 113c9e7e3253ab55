// A program that is cut up anywhere gives the bits of the whole, where all parts use the same kernels.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "fake_gpu/fake_gpu.h"
#include "runtime/layers.h"
#include "runtime/opened_model.h"
#include "support/families.h"
#include "support/model_bytes.h"

namespace tickwise {
namespace {

std::vector<int> random_op_devices(const Program& program, std::mt19937& random) {
  std::vector<int> devices;
  std::map<int, int> state_devices;
  int device = 1;
  for (const Op& op : program.ops) {
    if (random() % 2 == 0) device = static_cast<int>(random() % 3);
    if (const std::optional<int> state = state_of(op)) device = state_devices.try_emplace(*state, device).first->second;
    devices.push_back(std::holds_alternative<Embed>(op) ? kHost : device);
  }
  return devices;
}

// All logits of: a chunk that has none, a ragged batch with a draft, and what follows part of that draft once its pages
// and its state have been saved and put back elsewhere.
std::vector<float> outputs_of_a_script(Backend& backend, bool is_encoder) {
  std::vector<Token> tokens(48);
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<Token>(3 + i * 37 % 200);
  const auto piece = [&](int first, int count) { return std::span<const Token>(tokens).subspan(first, count); };
  std::vector<float> outputs;
  const auto run = [&](const Batch& batch) { std::ranges::copy(backend.run(batch), std::back_inserter(outputs)); };
  if (is_encoder) {
    run({{.tokens = piece(0, 5), .logit_rows = 1, .leading_rows = true}, {.tokens = piece(5, 9), .logit_rows = 9}});
    return outputs;
  }
  const std::vector<PageId> first = {0, 1};
  const std::vector<PageId> second = {2};
  const std::vector<PageId> restored = {3, 4};
  run({{piece(0, 30), 0, 0, first, 0}});
  run({{piece(40, 3), 0, 1, second, 1}, {piece(30, 6), 30, 4, first, 0, 3}});
  std::vector<std::byte> page(backend.page_bytes());
  backend.read_page(0, page);
  backend.write_page(3, page);
  backend.copy_page(1, 4);
  if (std::vector<std::byte> state(backend.state_bytes(34)); !state.empty()) {
    backend.read_state(0, 34, state);
    backend.write_state(1, 34, state);
    backend.copy_state(1, 2, 34);
  }
  run({{piece(44, 2), 34, 2, restored, 2}});
  return outputs;
}

class SplitOf : public ::testing::TestWithParam<std::string> {
 protected:
  const Model model_ = OpenedModel(test::tiny_model(GetParam()), {}).model;
};

TEST_P(SplitOf, GivesTheBitsOfTheWhole) {
  const Program& program = model_.program;
  const BackendOptions limits{
      .pages = 5, .max_tokens = 32, .max_logit_rows = 16, .state_slots = 3, .max_tentative = 3, .max_context = 1024};
  std::mt19937 random(program.ops.size());
  for (const Isa isa : {Isa::Scalar, select_isa()}) {
    test::FakeGpus gpus;
    for (int gpu = 0; gpu < 2; ++gpu) gpus.add().cpu_kernels = isa != Isa::Scalar;
    Device device(isa, 1, linked_gpu_driver(), choose_gpus("vulkan", linked_gpu_driver()));
    const auto outputs = [&](const std::vector<int>& op_devices) {
      return outputs_of_a_script(*device.make_backend(program, op_devices, limits), program.is_encoder());
    };
    const std::vector<float> whole = outputs(std::vector(program.ops.size(), kHost));
    ASSERT_EQ(std::ssize(whole), (program.is_encoder() ? 10 : 7) * program.output_width());
    for (int round = 0; round < (isa == Isa::Scalar ? 2 : 6); ++round) {
      const std::vector<int> op_devices = random_op_devices(program, random);
      EXPECT_TRUE(outputs(op_devices) == whole) << isa_name(isa) << ::testing::PrintToString(op_devices);
    }
    EXPECT_GT(gpus.gpus[0].stretches_run + gpus.gpus[1].stretches_run, 0);
  }
}

TEST_P(SplitOf, FindsItsLayersAndCutsThemWhereFewRowsPass) {
  const Layers layers = layers_of(model_.program);
  ASSERT_EQ(layers.count, model_.layers);
  // Gemma 4's last two layers read the keys and values of the two before.
  EXPECT_EQ(std::ssize(layers.cuts), GetParam() == "gemma4" ? 3 : layers.count + 1);
  Assignment assignment = all_on_host(layers);
  std::fill_n(assignment.layers.begin(), layers.cuts[1], 1);
  std::ranges::fill(assignment.experts, 1);
  const std::vector<Stretch> stretches = stretches_of(model_.program, op_devices_of(model_.program, assignment));
  const bool has_second_input = GetParam() == "gemma4" || GetParam() == "phi2";
  EXPECT_EQ(stretches.at(2).imports.size(), has_second_input ? 2U : 1U);
}

INSTANTIATE_TEST_SUITE_P(Tiny, SplitOf, test::tiny_families(), test::family_test_name);
INSTANTIATE_TEST_SUITE_P(Embedding, SplitOf, ::testing::Values("bert", "xlm-roberta-rerank", "qwen3-embedding"),
                         test::family_test_name);

}  // namespace
}  // namespace tickwise
