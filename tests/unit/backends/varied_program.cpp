#include "backends/varied_program.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tickwise::test {
namespace {

constexpr int kLayers = 3;
constexpr int kWidth = 44;
constexpr int kPerLayerWidth = 20;

// A matrix whose stored columns multiply the input in another order, as with GPTQ's act-order.
class Reordered final : public StoredMatrix {
 public:
  Reordered(const Matrix& matrix, ColumnOrder order)
      : StoredMatrix({.name = "reordered",
                      .type = matrix.type,
                      .rows = matrix.rows(),
                      .columns = matrix.columns(),
                      .address = std::get<0>(matrix.identity()),
                      .column_order = std::move(order)}),
        matrix_(matrix) {}

  void read(RowRange rows, std::byte* out) const override {
    matrix_.slice(rows.first, rows.count, rows.step).read_rows(0, rows.count, out);
  }
  void release(RowRange /*rows*/) const override {}

 private:
  Matrix matrix_;
};

class Writer {
 public:
  Writer(RandomWeights& weights, unsigned seed) : weights_(weights), seed_(seed), random_(seed) {}

  Program write() && {
    add_embeddings();
    // Attention rounds to F16, which could turn a close choice of experts. After it, mixtures use all of theirs.
    add_experts(11, 1 + pick(4));
    const int writers = seed_ % 2 == 0 ? kLayers : 1;
    for (int layer = 0; layer < kLayers; ++layer) {
      add_attention(layer < writers, layer == writers - 1);
      add_mlp(layer);
      if (layer == 1) add_experts(3, 3);
      if (layer == 1 && seed_ % 3 == 2) add_gated_branch();
    }
    add(Logits{residual_, norm(kWidth), linear(kVariedVocabulary, kWidth), seed_ % 3 == 0 ? 2.0F : 0});
    return std::move(program_);
  }

 private:
  int pick(int choices) { return static_cast<int>(random_() % choices); }
  bool maybe() { return pick(2) == 0; }
  void add(Op op) { program_.ops.push_back(std::move(op)); }

  Slot slot(int width) {
    program_.slot_widths.push_back(width);
    return static_cast<Slot>(program_.slot_widths.size()) - 1;
  }

  std::vector<float> maybe_values(int count, float mean, float deviation) {
    return maybe() ? weights_.values(count, mean, deviation) : std::vector<float>();
  }

  Norm norm(int width) {
    return {maybe_values(width, 1, 0.2F), 0.01F, maybe() ? Norm::Kind::Rms : Norm::Kind::Layer,
            maybe_values(width, 0, 0.2F)};
  }

  std::optional<Norm> maybe_norm(int width) { return maybe() ? std::optional(norm(width)) : std::nullopt; }

  Linear linear(int rows, int columns) {
    Matrix matrix = weights_.matrix(maybe() ? TensorType::F32 : TensorType::F16, rows, columns);
    if (seed_ % 4 == 1 && maybe()) {
      std::vector<int> order(columns);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random_);
      matrix = Matrix(std::make_shared<Reordered>(matrix, std::make_shared<std::vector<int>>(std::move(order))));
    }
    return {matrix, maybe_values(rows, 0, 0.2F)};
  }

  Activation activation() { return {static_cast<Activation::Kind>(pick(4)), 1.702F, 0.8F}; }

  void add_embeddings() {
    const auto table = [&](int rows, Slot output) {
      return weights_.matrix(TensorType::F32, rows, program_.slot_widths[output]);
    };
    add(Embed{table(kVariedVocabulary, residual_), residual_, 5,
              seed_ % 3 == 1 ? std::optional(table(kVariedPositions, residual_)) : std::nullopt});
    add(Embed{table(kVariedVocabulary, per_layer_), per_layer_, 7});
    const Slot projected = slot(kLayers * kPerLayerWidth);
    add(Project{residual_, std::nullopt, {{linear(kLayers * kPerLayerWidth, kWidth), projected}}});
    Norm of_each_layer = norm(kPerLayerWidth);
    of_each_layer.weight = weights_.values(kPerLayerWidth, 1, 0.2F);
    add(Normalize{projected, of_each_layer, per_layer_, true, 0.7F});
  }

  // Adds a branch's last op. Its output joins the residual directly, or after a norm.
  template <class MakeOp>
  void add_branch(const MakeOp& make_op) {
    if (maybe()) return add(make_op(residual_, true));
    add(make_op(spare_, false));
    if (maybe()) add(Normalize{spare_, norm(kWidth), spare_});
    add(Normalize{spare_, norm(kWidth), residual_, true, maybe() ? 1 : 0.8F});
  }

  std::optional<int> maybe_rope(int head_size) {
    if (pick(4) == 0) return std::nullopt;
    Rope rope{.pairing = maybe() ? Rope::Pairing::Halves : Rope::Pairing::Adjacent, .scale = 1.1F};
    const int pairs = maybe() ? head_size / 2 : 1 + pick(head_size / 2);
    for (int pair = 0; pair < pairs; ++pair) rope.frequencies.push_back(std::pow(0.7F, static_cast<float>(pair)));
    program_.ropes.push_back(std::move(rope));
    return static_cast<int>(program_.ropes.size()) - 1;
  }

  void add_attention(bool writes, bool last_write) {
    if (writes) program_.states.push_back({1 + pick(2), 16 * (1 + pick(3)), maybe() ? 0 : 5 + pick(40)});
    const int state = static_cast<int>(program_.states.size()) - 1;
    const int size = program_.states.back().head_size;
    const int kv_width = program_.states.back().kv_heads * size;
    const int width = kv_width * (1 + pick(3));
    Project project{residual_, maybe_norm(kWidth)};
    const auto target = [&](int rows) {
      return project.targets.emplace_back(Project::Target{linear(rows, kWidth), slot(rows)}).output;
    };
    const bool gated = seed_ % 3 == 2;
    const Slot projected = target(gated ? 2 * width : width);
    const Slot query = gated ? slot(width) : projected;
    const Slot gate = slot(width);
    RopeAndCache rotate{query, maybe_norm(size), maybe_rope(size), state};
    if (writes) {
      const Slot key = target(kv_width);
      rotate.write = {key, maybe() ? key : target(kv_width), maybe_norm(size), maybe_norm(size)};
    }
    add(std::move(project));
    if (gated) add(Deinterleave{projected, size, query, gate});
    add(std::move(rotate));
    if (last_write) add(KeepLogitRows{{residual_, per_layer_, query, gate}});
    const Slot attended = slot(width);
    add(Attention{query, attended, state, 0.15F, maybe() ? 0 : 1.5F, maybe_values(width / size, 1, 2)});
    if (gated) add(Gate{attended, gate, attended});
    add_branch([&](Slot output, bool accumulate) {
      return Project{attended, std::nullopt, {{linear(kWidth, width), output, accumulate}}};
    });
  }

  void add_mlp(int layer) {
    decltype(Mlp::up) up;
    int hidden = 70;
    if (const int form = pick(3); form == 1) {
      up = linear(hidden, kWidth);
    } else if (form == 2) {
      up = Columns{per_layer_, layer * kPerLayerWidth};
      hidden = kPerLayerWidth;
    }
    add_branch([&](Slot output, bool accumulate) {
      return Mlp{residual_, maybe_norm(kWidth), linear(hidden, kWidth), up, activation(), linear(kWidth, hidden),
                 output,    accumulate};
    });
  }

  // As a shared expert joins the residual.
  void add_gated_branch() {
    const int gates = maybe() ? 1 : kWidth;
    const Slot gate = slot(gates);
    add(Project{residual_, norm(kWidth), {{linear(kWidth, kWidth), spare_}, {linear(gates, kWidth), gate}}});
    add(Gate{spare_, gate, residual_, true});
  }

  void add_experts(int count, int active) {
    constexpr int kHidden = 37;
    std::vector<Experts::Expert> experts(count);
    for (Experts::Expert& expert : experts)
      expert = {linear(kHidden, kWidth), linear(kHidden, kWidth), linear(kWidth, kHidden)};
    add_branch([&](Slot output, bool accumulate) {
      return Experts{residual_,
                     norm(kWidth),
                     linear(count, kWidth),
                     maybe_norm(kWidth),
                     active,
                     maybe(),
                     maybe_values(count, 1, 0.3F),
                     experts,
                     activation(),
                     output,
                     accumulate};
    });
  }

  RandomWeights& weights_;
  const unsigned seed_;
  std::mt19937 random_;
  Program program_;
  const Slot residual_ = slot(kWidth);
  const Slot spare_ = slot(kWidth);
  const Slot per_layer_ = slot(kLayers * kPerLayerWidth);
};

}  // namespace

Program varied_program(RandomWeights& weights, unsigned seed) {
  return Writer(weights, seed).write();
}

}  // namespace tickwise::test
