#include "backends/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "backends/reference/arithmetic.h"
#include "backends/reference/delta_rule.h"
#include "backends/reference/kv_pages.h"

namespace tickwise {
namespace reference {
namespace {

// Some matrices lie transposed in their file, where a single row is slow to read.
constexpr int kRowsPerRead = 32;

Rows normalised(Rows rows, const std::optional<Norm>& norm) {
  normalise(rows.all(), rows.width(), norm);
  return rows;
}

// A softmax-weighted sum that takes its terms one by one, so that it needs no room for the scores.
struct RunningSoftmax {
  float highest = -INFINITY;
  float total = 0;

  void add(float score, std::span<const float> value, std::span<float> sum) {
    if (score > highest) {
      const float shrink = std::exp(highest - score);
      for (float& element : sum) element *= shrink;
      total *= shrink;
      highest = score;
    }
    const float weight = std::exp(score - highest);
    total += weight;
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += weight * value[i];
  }
};

// The rows of one segment that are still in the slots: consecutive there and in their sequence.
struct Run {
  const Segment* segment = nullptr;
  int first_row = 0;
  int first_position = 0;
  int count = 0;
};

// A whole program is a part without stretches.
class ReferenceBackend final : public Backend, public PartBackend {
 public:
  ReferenceBackend(Part part, const BackendOptions& options, ProductInputs inputs)
      : program_(std::move(part.program)),
        stretches_(std::move(part.stretches)),
        options_(options),
        inputs_(inputs),
        states_(program_, options, KvPages::state_page_bytes(program_, options.kv_type),
                [this](const GatedDelta& op, const Segment& segment) { run_gated_delta(op, segment, 0, {}, states_); }),
        pages_(program_, options, states_),
        profiler_(program_, options, KvPages::state_page_bytes(program_, options.kv_type)) {
    for (const int width : program_.slot_widths) slots_.emplace_back(width);
    for (const Matrix* matrix : distinct_matrices(program_)) {
      if (matrix->type != matrix->stored_type()) convert(*matrix);
    }
  }

  std::span<float> run(const Batch& batch) override {
    check_batch(batch, options_, BatchRules(program_));
    begin(batch);
    const std::span<float> output = run_ops(0, static_cast<int>(program_.ops.size()));
    finish();
    return output;
  }

  void begin(const Batch& batch) override {
    states_.check(batch);
    batch_ = &batch;
    only_logit_rows_ = false;
    runs_.clear();
    int rows = 0;
    for (const Segment& segment : batch) {
      runs_.push_back({&segment, rows, segment.first_position, static_cast<int>(segment.tokens.size())});
      rows += runs_.back().count;
    }
    for (Rows& slot : slots_) slot.resize(rows);
    profiler_.start(batch);
  }

  StretchResult run_stretch(int index, HostSlots host) override {
    const Stretch& stretch = stretches_[index];
    if (stretch.only_logit_rows && !only_logit_rows_) execute(KeepLogitRows{});
    for (const Slot slot : stretch.imports)
      std::copy_n(host[slot], slots_[slot].all().size(), slots_[slot].all().begin());
    profiler_.resume(stretch.only_logit_rows);
    const std::span<float> output = run_ops(stretch.first_op, stretch.end_op);
    for (const Slot slot : stretch.exports) std::ranges::copy(slots_[slot].all(), host[slot]);
    return {output};
  }

  void finish() override { states_.advance(*batch_); }

  const Profile& profile() const override { return profiler_.profile(); }

  std::size_t page_bytes() const override { return pages_.page_bytes(); }

  void read_page(PageId page, std::span<std::byte> bytes) const override {
    std::copy_n(pages_.page(page), page_bytes(), bytes.data());
  }

  void write_page(PageId page, std::span<const std::byte> bytes) override {
    std::copy_n(bytes.data(), page_bytes(), pages_.page(page));
  }

  void copy_page(PageId from, PageId to) override {
    if (from != to) write_page(to, {pages_.page(from), page_bytes()});
  }

  std::size_t state_bytes(int position) const override { return states_.state_bytes(position); }
  void read_state(StateSlot slot, int position, std::span<std::byte> bytes) override {
    states_.read(slot, position, bytes);
  }
  void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) override {
    states_.write(slot, position, bytes);
  }
  void copy_state(StateSlot from, StateSlot to, int position) override { states_.copy(from, to, position); }

 private:
  std::span<float> run_ops(int first, int end) {
    for (int index = first; index < end; ++index) {
      const Op& op = program_.ops[index];
      std::visit([this](const auto& typed) { execute(typed); }, op);
      profiler_.finished(op, expert_rows_);
    }
    return end == std::ssize(program_.ops) ? logits_.all() : std::span<float>();
  }

  void convert(const Matrix& matrix) {
    const std::size_t stride = row_bytes(matrix.type, matrix.columns());
    Buffer rows(matrix.rows() * stride);
    for (int first = 0; first < matrix.rows(); first += kRowsPerRead) {
      matrix.read_rows(first, std::min(kRowsPerRead, matrix.rows() - first), rows.data() + first * stride);
    }
    matrix.release_rows(0, matrix.rows());
    converted_.emplace(matrix.identity(), std::move(rows));
  }

  Rows read_weights(const Matrix& matrix, int first, int count) const {
    const std::size_t stride = row_bytes(matrix.type, matrix.columns());
    std::vector<std::byte> bytes(count * stride);
    if (matrix.type == matrix.stored_type()) {
      matrix.read_rows(first, count, bytes.data());
    } else {
      std::memcpy(bytes.data(), converted_.at(matrix.identity()).data() + first * stride, bytes.size());
    }
    Rows weights(matrix.columns(), count);
    for (int row = 0; row < count; ++row) matrix.decode_row(&bytes[row * stride], weights[row]);
    return weights;
  }

  Rows product(const Linear& linear, const Rows& input) const {
    if (inputs_ == ProductInputs::Exact) return multiply(linear, input);
    Rows rounded = input;
    for (std::size_t token = 0; token < rounded.count(); ++token) round_to_eight_bits(rounded[token], linear.weight);
    return multiply(linear, rounded);
  }

  Rows multiply(const Linear& linear, const Rows& input) const {
    const int rows = linear.weight.rows();
    Rows output(rows, input.count());
    for (int first = 0; first < rows && input.count() > 0; first += kRowsPerRead) {
      const Rows weights = read_weights(linear.weight, first, std::min(kRowsPerRead, rows - first));
      for (std::size_t token = 0; token < input.count(); ++token) {
        for (std::size_t row = 0; row < weights.count(); ++row)
          output[token][first + row] = dot(weights[row], input[token]);
      }
    }
    for (std::size_t token = 0; token < output.count(); ++token) add(output[token], linear.bias);
    return output;
  }

  // down(activation(gate(input), up))
  Rows mlp(const Linear& gate, Rows up, const Activation& activation, const Linear& down, const Rows& input) const {
    std::ranges::transform(
        product(gate, input).all(), up.all(), up.all().begin(),
        [&](float gate_value, float up_value) { return activate(activation, gate_value, up_value); });
    return product(down, up);
  }

  void store(Rows rows, Slot slot, bool accumulate) {
    if (accumulate) add(rows.all(), slots_[slot].all());
    slots_[slot] = std::move(rows);
  }

  void execute(const Embed& op) {
    for (const Run& run : runs_) {
      for (int i = 0; i < run.count; ++i) {
        const std::span<float> output = slots_[op.output][run.first_row + i];
        std::ranges::fill(output, 0.0F);
        add(output, read_weights(op.table, run.segment->tokens[i], 1).all(), op.scale);
        if (op.positions) add(output, read_weights(*op.positions, run.first_position + i, 1).all());
        add(output, op.type_row(run.segment->in_second_text(i)));
      }
    }
  }

  void execute(const Project& op) {
    const Rows input = normalised(slots_[op.input], op.norm);
    for (const Project::Target& target : op.targets)
      store(product(target.linear, input), target.output, target.accumulate);
  }

  void execute(const Normalize& op) {
    Rows rows = slots_[op.input];
    normalise(rows.all(), op.norm.weight.empty() ? rows.width() : op.norm.weight.size(), op.norm);
    store(std::move(rows), op.output, op.accumulate);
    for (float& value : slots_[op.output].all()) value *= op.scale;
  }

  void execute(const RopeAndCache& op) {
    const KvState& state = program_.states[op.state];
    const std::size_t size = state.head_size;
    for (const Run& run : runs_) {
      for (int i = 0; i < run.count; ++i) {
        const int row = run.first_row + i;
        const int position = run.first_position + i;
        normalise(slots_[op.query][row], size, op.query_norm);
        if (op.rope) rotate(slots_[op.query][row], size, program_.ropes[*op.rope], position);
        if (!op.write) continue;
        std::vector<float> key(slots_[op.write->key][row].begin(), slots_[op.write->key][row].end());
        std::vector<float> value(slots_[op.write->value][row].begin(), slots_[op.write->value][row].end());
        normalise(key, size, op.write->key_norm);
        normalise(value, size, op.write->value_norm);
        if (op.rope) rotate(key, size, program_.ropes[*op.rope], position);
        for (int head = 0; head < state.kv_heads; ++head) {
          pages_.store({run.segment, position, op.state, head, KvAddress::Key}, {&key[head * size], size});
          pages_.store({run.segment, position, op.state, head, KvAddress::Value}, {&value[head * size], size});
        }
      }
    }
  }

  void execute(const Attention& op) {
    const Rows& queries = slots_[op.query];
    Rows output(queries.width(), queries.count());
    for (const Run& run : runs_) {
      for (int head = 0; head < program_.states[op.state].kv_heads; ++head) attend(op, run, head, output);
    }
    slots_[op.output] = std::move(output);
  }

  // Reads each cached position once and gives it to every query that sees it. Each query meets its own in order.
  void attend(const Attention& op, const Run& run, int kv_head, Rows& output) const {
    const KvState& state = program_.states[op.state];
    const std::size_t size = state.head_size;
    const int group = static_cast<int>(output.width() / size) / state.kv_heads;
    const int end = run.first_position + run.count;
    const int window = state.window == 0 ? end : std::min(state.window, end);
    const auto head_of = [&](auto& rows, int i, int member) {
      return rows[run.first_row + i].subspan((kv_head * group + member) * size, size);
    };
    std::vector<RunningSoftmax> softmaxes(run.count * group);
    std::vector<float> key(size);
    std::vector<float> value(size);
    for (int position = std::max(0, run.first_position - window + 1); position < end; ++position) {
      pages_.load({run.segment, position, op.state, kv_head, KvAddress::Key}, key);
      pages_.load({run.segment, position, op.state, kv_head, KvAddress::Value}, value);
      const int own = position - run.first_position;
      for (int i = std::max(0, own); i < std::min(run.count, own + window); ++i) {
        for (int member = 0; member < group; ++member) {
          const float score = softcap(dot(head_of(slots_[op.query], i, member), key) * op.scale, op.softcap);
          softmaxes[i * group + member].add(score, value, head_of(output, i, member));
        }
      }
    }
    std::ranges::fill(value, 0.0F);
    for (int i = 0; i < run.count * group; ++i) {
      if (!op.sinks.empty())
        softmaxes[i].add(op.sinks[kv_head * group + i % group], value, head_of(output, i / group, i % group));
      for (float& element : head_of(output, i / group, i % group)) element /= softmaxes[i].total;
    }
  }

  void execute(const BidirectionalAttention& op) {
    const auto head_of = [&](Slot slot, int row, std::size_t first) {
      return slots_[slot][row].subspan(first, op.head_size);
    };
    std::ranges::fill(slots_[op.output].all(), 0.0F);
    for (const Run& run : runs_) {
      const int end = run.first_row + run.count;
      for (int row = run.first_row; row < end; ++row) {
        for (std::size_t first = 0; first < slots_[op.query].width(); first += op.head_size) {
          RunningSoftmax softmax;
          for (int seen = run.first_row; seen < end; ++seen) {
            softmax.add(dot(head_of(op.query, row, first), head_of(op.key, seen, first)) * op.scale,
                        head_of(op.value, seen, first), head_of(op.output, row, first));
          }
          for (float& element : head_of(op.output, row, first)) element /= softmax.total;
        }
      }
    }
  }

  void execute(const GatedDelta& op) {
    for (const Run& run : runs_) run_gated_delta(op, *run.segment, run.first_row, slots_, states_);
  }

  void execute(const Deinterleave& op) {
    const std::span<const float> input = slots_[op.input].all();
    for (std::size_t i = 0; i < input.size(); ++i) {
      const std::size_t run = i / op.run;
      slots_[run % 2 == 0 ? op.even : op.odd].all()[run / 2 * op.run + i % op.run] = input[i];
    }
  }

  void execute(const Gate& op) {
    Rows rows = slots_[op.input];
    for (std::size_t row = 0; row < rows.count(); ++row) {
      const std::span<const float> gates = slots_[op.gate][row];
      for (std::size_t i = 0; i < rows.width(); ++i) rows[row][i] *= sigmoid(gates[i % gates.size()]);
    }
    store(std::move(rows), op.output, op.accumulate);
  }

  Rows up_values(const Mlp& op, const Rows& input) const {
    if (const auto* linear = std::get_if<Linear>(&op.up)) return product(*linear, input);
    Rows up(op.gate.weight.rows(), input.count());
    std::ranges::fill(up.all(), 1.0F);
    if (const auto* columns = std::get_if<Columns>(&op.up)) {
      for (std::size_t row = 0; row < up.count(); ++row) {
        std::ranges::copy(slots_[columns->slot][row].subspan(columns->first, up.width()), up[row].begin());
      }
    }
    return up;
  }

  void execute(const Mlp& op) {
    const Rows input = normalised(slots_[op.input], op.norm);
    store(mlp(op.gate, up_values(op, input), op.activation, op.down, input), op.output, op.accumulate);
  }

  void execute(const Experts& op) {
    const Rows input = normalised(slots_[op.input], op.norm);
    const Rows logits = product(op.router, normalised(slots_[op.input], op.router_norm.value_or(op.norm)));
    std::vector<std::vector<std::optional<float>>> weights(input.count());
    for (std::size_t row = 0; row < input.count(); ++row) weights[row] = route(op, logits[row]);
    Rows sum(slots_[op.output].width(), input.count());
    expert_rows_.clear();
    for (std::size_t id = 0; id < op.experts.size(); ++id) {
      std::vector<std::size_t> rows;
      for (std::size_t row = 0; row < input.count(); ++row) {
        if (weights[row][id]) rows.push_back(row);
      }
      expert_rows_.push_back(static_cast<int>(rows.size()));
      Rows own(input.width(), rows.size());
      for (std::size_t i = 0; i < rows.size(); ++i) std::ranges::copy(input[rows[i]], own[i].begin());
      const auto& [gate, up, down] = op.experts[id];
      const Rows result = mlp(gate, product(up, own), op.activation, down, own);
      for (std::size_t i = 0; i < rows.size(); ++i) add(sum[rows[i]], result[i], *weights[rows[i]][id]);
    }
    store(std::move(sum), op.output, op.accumulate);
  }

  void execute(const KeepLogitRows& op) {
    only_logit_rows_ = true;
    std::erase_if(runs_, [](const Run& run) { return run.segment->logit_rows == 0; });
    int rows = 0;
    for (Run& run : runs_) {
      const int kept = run.segment->logit_rows;
      const int dropped = run.segment->first_logit_row();
      for (const Slot slot : op.slots) {
        std::memmove(slots_[slot][rows].data(), slots_[slot][run.first_row + dropped].data(),
                     kept * slots_[slot].width() * sizeof(float));
      }
      run = {run.segment, rows, run.first_position + dropped, kept};
      rows += kept;
    }
    for (Rows& slot : slots_) slot.resize(rows);
  }

  void execute(const Logits& op) {
    // Freed first, so that two steps' logits are never held at once.
    logits_ = Rows(1);
    logits_ = product(op.linear, normalised(slots_[op.input], op.norm));
    for (float& logit : logits_.all()) logit = softcap(logit, op.softcap);
  }

  void execute(const Output& op) { logits_ = slots_[op.input]; }

  Program program_;
  std::vector<Stretch> stretches_;
  BackendOptions options_;
  ProductInputs inputs_;
  StateSlots states_;
  KvPages pages_;
  Profiler profiler_;
  std::map<Matrix::Identity, Buffer> converted_;
  std::vector<Rows> slots_;
  const Batch* batch_ = nullptr;
  bool only_logit_rows_ = false;
  std::vector<Run> runs_;
  std::vector<int> expert_rows_;  // Of the last mixture.
  Rows logits_{1};
};

}  // namespace
}  // namespace reference

std::unique_ptr<Backend> make_reference_backend(Program program, const BackendOptions& options, ProductInputs inputs) {
  return std::make_unique<reference::ReferenceBackend>(Part{std::move(program)}, options, inputs);
}

std::unique_ptr<PartBackend> make_reference_part(Part part, const BackendOptions& options, ProductInputs inputs) {
  return std::make_unique<reference::ReferenceBackend>(std::move(part), options, inputs);
}

BackendFootprint reference_footprint(const Program& program, const BackendOptions& options) {
  int widest = std::ranges::max(program.slot_widths);
  int held_rows = 3;  // Beside the slots, an op holds its input and two products.
  std::uint64_t routing = 0;
  std::uint64_t recurrence = 0;  // A copy of one layer's matrices, and the inputs before a segment's own.
  for (const Op& op : program.ops) {
    if (const auto* mlp = std::get_if<Mlp>(&op)) widest = std::max(widest, mlp->gate.weight.rows());
    if (const auto* delta = std::get_if<GatedDelta>(&op)) {
      recurrence = std::max<std::uint64_t>(
          recurrence, delta->state_values() + 2 * (delta->taps + options.max_tentative) * delta->channels());
    }
    if (const auto* mixture = std::get_if<Experts>(&op)) {
      widest = std::max(widest, mixture->experts.front().gate.weight.rows());
      held_rows = 5;                                                            // And an expert's input, and the sum.
      routing = std::max<std::uint64_t>(routing, 3 * mixture->experts.size());  // A logit and an optional weight.
    }
  }
  const std::uint64_t per_token =
      std::accumulate(program.slot_widths.begin(), program.slot_widths.end(), held_rows * widest + routing);
  const std::uint64_t per_logit_row = program.output_width();
  const std::uint64_t weights_in_hand = 2 * reference::kRowsPerRead * widest;  // As stored, and as floats.
  std::uint64_t weights = 0;
  for (const Matrix* matrix : distinct_matrices(program)) weights += matrix->bytes();
  return {.weights = weights,
          .per_page = reference::KvPages::page_bytes(program, options),
          .scratch =
              (per_token * options.max_tokens + per_logit_row * options.max_logit_rows + weights_in_hand + recurrence) *
              sizeof(float),
          .per_state_slot =
              StateSlots::layout_only(program, options, reference::KvPages::state_page_bytes(program, options.kv_type))
                  .slot_bytes()};
}

}  // namespace tickwise
