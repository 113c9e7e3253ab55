#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "backends/cpu/products.h"
#include "backends/cpu/weights.h"

namespace tickwise::cpu {

// Runs Experts ops. Each token has a routed row with each expert that it chose. These rows are sorted by expert, so a
// batch reads an expert once, and all experts share each phase: three to route, then gather, widen, encode, narrow and
// sum.
class RoutedExperts {
 public:
  static std::size_t scratch_bytes(const Program& program, int max_tokens);

  RoutedExperts(const Program& program, int max_tokens, const Weights& weights, const Kernels& kernels,
                Products& products, ThreadPool& pool);

  // `op` is one of the program's own.
  void run(const Experts& op, Rows input, int tokens, Rows output);

  // How many rows went to each expert in the last run.
  std::span<const int> expert_rows() const { return expert_rows_; }

 private:
  // One product of every expert, by id.
  struct Stage {
    std::vector<Product> products;
    std::vector<EncodedRows::Shape> inputs;
  };

  // An op's matrices, looked up at load.
  struct Layer {
    Product router;
    std::vector<Stage> widen;  // One, or two where a gate and its up cannot share their input.
    Stage narrow;
  };

  struct Choice {
    int expert;
    float logit;
    int routed_row;
  };

  struct RoutedRow {
    int expert;
    int encoded_row;  // It differs from the routed row, because each expert's rows start a new tile.
  };

  Layer look_up(const Experts& op, const Weights& weights) const;
  void choose(const Experts& op, const float* logits, int token);
  void sort_by_expert(const Experts& op, int tokens, Rows results);
  void gather(const Experts& op, const Stage& stage, Rows input, int tokens);
  void encode_hidden(const Stage& stage, Rows hidden, int rows);
  void multiply(Stage& stage, Rows output);

  const Kernels& kernels_;
  Products& products_;
  ThreadPool& pool_;
  std::map<const Experts*, Layer> layers_;
  // In turn the router's logits, the hidden rows and the experts' results: each is used up before the next is written.
  Buffer floats_;
  std::vector<Choice> choices_;     // [tokens][active], each token's in id order.
  std::vector<WeightedRow> terms_;  // For each choice.
  std::vector<RoutedRow> routed_rows_;
  std::vector<int> expert_rows_;
  std::vector<int> first_rows_;  // Each expert's first routed row.
  std::vector<ProductGroup> groups_;
};

}  // namespace tickwise::cpu
