#include "backends/ggml/memory_plan.h"

#include <algorithm>
#include <climits>

#include "backends/ggml/lowering.h"
#include "backends/ggml/scratch.h"
#include "base/memory.h"

namespace tickwise::ggml {
namespace {

using Bytes = std::uint64_t;

// The graphs that are kept take as much as so many of the simplest.
constexpr Bytes kKeptGraphs = 32;
// An allowance for the kernels' own buffers beside converted activations, such as partial sums.
constexpr Bytes kKernelBytes = Bytes{16} << 20;
// A query and a position meet in an F16 of the mask, and a sequence of one query also names each row in 32 bits.
constexpr Bytes kBytesPerPair = 6;

// CUDA widens a larger matrix in parts of this size.
constexpr Bytes kMostWidenedBytes = Bytes{512} << 20;

// ggml does not give a card's generation, but only those before Ampere promise to keep a product's input in F32.
bool is_before_ampere(const Device& device) {
  Context context;
  ggml_tensor* matrix = ggml_new_tensor_2d(context, GGML_TYPE_F32, 32, 32);
  ggml_tensor* product = ggml_mul_mat(context, matrix, matrix);
  ggml_prec_set_src(product, GGML_PREC_F32, 1);
  return device.supports(product);
}

// A card that cannot multiply by the weights' type converts them for each wide product. CUDA aborts without the room.
Bytes converted_weight_bytes(const Device& device, const ggml_tensor* weights) {
  if (device.is_cuda()) {
    const bool is_narrow = weights->type == GGML_TYPE_F16 || weights->type == GGML_TYPE_BF16;
    if (!is_narrow || !is_before_ampere(device)) return 0;
    return std::min<Bytes>(kMostWidenedBytes, sizeof(float) * weights->ne[0] * weights->ne[1]);
  }
  // Vulkan's kernels for NVIDIA's tensor cores take F32 weights as F16.
  return device.info.type == GpuType::Discrete && weights->type == GGML_TYPE_F32 ? ggml_nbytes(weights) / 2 : 0;
}

// Of one sequence that fills a step.
struct Trace {
  Bytes scratch = 0;
  Bytes workspace = 0;  // ggml converts a product's input, and may write its result twice.
  Bytes converted_weights = 0;
  Bytes graphs = 0;
};

Trace trace_largest_batch(DevicePart& owner) {
  const std::vector<Token> tokens(owner.rules.max_tokens);
  const Segment segment{.tokens = tokens, .logit_rows = std::min(owner.rules.max_logit_rows, owner.rules.max_tokens)};
  const BatchLayout batch(owner.rules, {&segment, 1}, SlotRanges({}));
  Trace trace;
  for (const Stretch& stretch : owner.part.stretches) {
    const std::unique_ptr<Graph> graph = lower_stretch(owner, stretch, batch);
    trace.scratch = std::max(trace.scratch, scratch_bytes_of(owner.device, graph->nodes()));
    trace.graphs += graph->host_bytes();
    for (int index = 0; index < ggml_graph_n_nodes(graph->nodes()); ++index) {
      const ggml_tensor* node = ggml_graph_node(graph->nodes(), index);
      if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) continue;
      trace.workspace = std::max<Bytes>(trace.workspace, ggml_nbytes(node->src[1]) + ggml_nbytes(node));
      trace.converted_weights = std::max(trace.converted_weights, converted_weight_bytes(owner.device, node->src[0]));
    }
  }
  return trace;
}

// What other batches need beyond the traced one.
struct Growth {
  Bytes fixed = 0;
  Bytes per_position = 0;  // Of the longest sequence.
  Bytes per_slot = 0;
  Bytes widest_position = 0;  // In one tensor that is as long as a sequence's span.
};

void add_attention_growth(const DevicePart& owner, Growth& growth) {
  const LayoutRules& rules = owner.rules;
  const Program& program = owner.part.program;
  const auto ring_span = [&](int window) -> Bytes {
    if (ring_pages({.window = window}, owner.options) == 0) return 0;
    return span_bucket(window + rules.max_tokens, rules.shortest_span);
  };
  Bytes query_bytes = 0;
  Bytes gathered = 0;
  Bytes gathered_per_position = 0;
  for (const Op& op : program.ops) {
    if (const auto* encoder = std::get_if<BidirectionalAttention>(&op)) {
      query_bytes = std::max(query_bytes, sizeof(float) * program.slot_widths[encoder->query]);
    }
    const auto* attention = std::get_if<Attention>(&op);
    if (attention == nullptr) continue;
    const KvState& state = program.states[attention->state];
    const KvPool& pool = owner.pools.kv(attention->state);
    query_bytes = std::max(query_bytes,
                           sizeof(float) * program.slot_widths[attention->query] / state.head_size * pool.format.size);
    if (pool.format.by_rows) continue;
    // Kernels may turn quantised keys and values into F16 first.
    const Bytes both = 2 * (pool.keys->nb[1] + (ggml_is_quantized(pool.keys->type) ? 2 * pool.keys->ne[0] : 0));
    gathered = std::max(gathered, both * std::max<Bytes>(rules.group_positions, ring_span(state.window)));
    if (pool.ring_positions > 0) continue;
    gathered_per_position = std::max(gathered_per_position, both);
    growth.widest_position = std::max<Bytes>(growth.widest_position, pool.keys->nb[1]);
  }
  // The queries in their groups, the groups' results, and those joined.
  growth.fixed += gathered + 4 * query_bytes * rules.max_tokens;
  growth.per_position += gathered_per_position;

  for (const AttentionKind& kind : rules.attention) {
    const Bytes rows = kind.only_logit_rows ? rules.max_logit_rows : rules.max_tokens;
    growth.fixed += kBytesPerPair * rows * std::max<Bytes>(rules.shortest_span, ring_span(kind.window));
    if (program.is_encoder() || ring_span(kind.window) > 0) continue;
    growth.per_position += kBytesPerPair * rows;
    growth.widest_position = std::max(growth.widest_position, sizeof(int) * rows);
  }
}

void add_recurrent_growth(const DevicePart& owner, Growth& growth) {
  const Bytes sequences = owner.rules.recurrent_sequences;
  const Bytes extra_tokens = owner.pools.history() + owner.options.max_tentative;
  Bytes group = 0;
  for (const Op& op : owner.part.program.ops) {
    const auto* delta = std::get_if<GatedDelta>(&op);
    if (delta == nullptr) continue;
    const RecurrentPool& pool = owner.pools.recurrent(*delta);
    const Bytes output_row = sizeof(float) * pool.head_size * delta->value_heads;
    // The matrices before and after each pass, and the tokens before the segments at each stage of a pass.
    const Bytes token = 5 * pool.inputs->nb[1] + 4 * output_row;
    group = std::max(group, sequences * (3 * pool.matrices->nb[1] + extra_tokens * token) +
                                2 * owner.rules.max_tokens * pool.inputs->nb[1]);
    // Replayed tokens have outputs too, until all groups are joined.
    growth.per_slot = std::max(growth.per_slot, 3 * output_row * owner.options.max_tentative);
  }
  growth.fixed += group;
}

// A sequence may be as long as the pool, unless the context is shorter.
int most_pages_for_spans(const DevicePart& owner, Bytes widest_position) {
  if (widest_position == 0) return INT_MAX;
  const Bytes span = std::min<Bytes>(owner.device.info.largest_buffer / widest_position, INT_MAX);
  const int context = owner.options.max_context;
  if (context > 0 && static_cast<Bytes>(span_bucket(context, owner.rules.shortest_span)) <= span) return INT_MAX;
  return static_cast<int>(span * 2 / 3 / kPageTokens);
}

}  // namespace

MemoryPlan plan_memory(DevicePart& owner) {
  const BackendOptions& options = owner.options;
  const Trace trace = trace_largest_batch(owner);
  Growth growth;
  add_attention_growth(owner, growth);
  add_recurrent_growth(owner, growth);
  // Other shapes leave other gaps between their tensors.
  const Bytes fixed_scratch = trace.scratch + trace.scratch / 4 + growth.fixed;

  MemoryPlan plan{.graph_bytes = kKeptGraphs * trace.graphs};
  GpuFootprint& footprint = plan.footprint;
  const Pools& pools = owner.pools;
  const Bytes workspace = trace.workspace + trace.converted_weights + kKernelBytes;
  footprint.device = {.weights = owner.weights.bytes(),
                      .per_page = pools.page_bytes(),
                      .scratch = fixed_scratch + workspace + pools.extra_bytes(),
                      .per_state_slot = pools.slot_bytes() + growth.per_slot};
  footprint.scratch_per_page = growth.per_position * kPageTokens * 3 / 2;
  const Bytes result_bytes = sizeof(float) * options.max_logit_rows * owner.part.program.output_width();
  // Loading ends before any graph is kept. The driver stages its own copy of what goes up or down.
  footprint.host.scratch = std::max(owner.weights.staging_bytes(), plan.graph_bytes + trace.graphs + result_bytes) +
                           2 * kInputStagingBytes + result_bytes;
  footprint.most_pages = std::min(pools.most_pages(), most_pages_for_spans(owner, growth.widest_position));
  footprint.most_state_slots = pools.most_slots();

  const int longest =
      options.max_context > 0 ? std::min(options.pages, divide_up(options.max_context, kPageTokens)) : options.pages;
  plan.scratch = fixed_scratch + footprint.scratch_per_page * longest + growth.per_slot * options.state_slots;
  return plan;
}

}  // namespace tickwise::ggml
