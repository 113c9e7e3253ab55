#include "backends/ggml/lowering.h"

#include "backends/ggml/ops/ops.h"

namespace tickwise::ggml {

std::unique_ptr<Graph> lower_stretch(DevicePart& owner, const Stretch& stretch, const BatchLayout& batch) {
  auto graph = std::make_unique<Graph>();
  Builder builder(owner, batch, *graph);
  builder.only_logit_rows = stretch.only_logit_rows;
  for (const Slot slot : stretch.imports) {
    builder.slots[slot] =
        graph->import_slot(slot, builder.program().slot_widths[slot], builder.rows(), stretch.only_logit_rows);
  }
  for (const Op& op : owner.part.ops_of(stretch)) {
    if (builder.rows() > 0) std::visit([&](const auto& typed) { lower(builder, typed); }, op);
  }
  for (const Slot slot : stretch.exports) {
    if (builder.rows() > 0) graph->export_slot(slot, builder.slots[slot], builder.only_logit_rows);
  }
  graph->finish(owner.device);
  return graph;
}

std::unique_ptr<Graph> lower_replay(DevicePart& owner, const BatchLayout& batch) {
  auto graph = std::make_unique<Graph>();
  Builder builder(owner, batch, *graph);
  for (const Op& op : owner.part.program.ops) {
    if (const auto* delta = std::get_if<GatedDelta>(&op)) lower(builder, *delta);
  }
  graph->finish(owner.device);
  return graph;
}

}  // namespace tickwise::ggml
