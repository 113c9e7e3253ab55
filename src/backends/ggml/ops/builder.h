#pragma once

#include <optional>
#include <vector>

#include "backends/ggml/device_part.h"
#include "backends/ggml/graph.h"

namespace tickwise::ggml {

// One graph in the making, and the steps that several ops share. It may read only the shape of `batch`: all else
// reaches the graph through inputs.
class Builder {
 public:
  Builder(DevicePart& owner, const BatchLayout& batch, Graph& graph)
      : owner(owner), batch(batch), graph(graph), context(graph.context), slots(program().slot_widths.size()) {}

  DevicePart& owner;
  const BatchLayout& batch;
  Graph& graph;
  Context& context;
  std::vector<ggml_tensor*> slots;  // Each is F32 [width, rows()], without gaps.
  bool only_logit_rows = false;

  const Program& program() const { return owner.part.program; }
  int rows() const { return batch.rows(only_logit_rows).padded; }

  void store(ggml_tensor* values, Slot slot, bool accumulate);
  // Over the first dimension.
  ggml_tensor* normalised(ggml_tensor* values, const Norm& norm);
  ggml_tensor* normalised(ggml_tensor* values, const std::optional<Norm>& norm) {
    return norm ? normalised(values, *norm) : values;
  }
  // weights x input, or with `experts`, by the matrices that it names for each row.
  ggml_tensor* multiplied(const Pieces& weights, ggml_tensor* input, ggml_tensor* experts = nullptr);
  ggml_tensor* product(const Linear& linear, ggml_tensor* input);
  // Without `up`, it is ones.
  ggml_tensor* activated(const Activation& activation, ggml_tensor* gate, ggml_tensor* up);

  // I32 [rows()] that holds value(run, position) for each row, and `padding` for the rest.
  ggml_tensor* row_input(const Graph::InputName& name, int padding, const std::function<int(const Run&, int)>& value);

 private:
  ggml_tensor* reordered(ggml_tensor* input, const std::vector<int>& order);

  // An op's products often share their input and its order.
  struct {
    const ggml_tensor* input = nullptr;
    const std::vector<int>* order = nullptr;
    ggml_tensor* result = nullptr;
  } last_reordered_;
};

}  // namespace tickwise::ggml
