#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/cache_writer.h"
#include "backends/cpu/encoder_attention.h"
#include "backends/cpu/norm_task.h"
#include "backends/cpu/paged_attention.h"
#include "backends/cpu/peaks.h"
#include "backends/cpu/recurrent_layers.h"
#include "backends/cpu/routed_experts.h"
#include "backends/cpu/weights.h"

namespace tickwise {
namespace cpu {
namespace {

// The widths of the program's slots, and last that of the rows that an op keeps to itself.
std::vector<int> activation_widths(const Program& program) {
  int own = 0;
  for (const Op& op : program.ops) {
    if (const auto* mlp = std::get_if<Mlp>(&op)) own = std::max(own, mlp->gate.weight.rows());
    const auto* embed = std::get_if<Embed>(&op);
    if (embed != nullptr && embed->positions) own = std::max(own, embed->positions->columns());
  }
  std::vector<int> widths = program.slot_widths;
  widths.push_back(own);
  return widths;
}

std::size_t activation_bytes(const Program& program, const BackendOptions& options) {
  std::size_t floats = 0;
  for (const int width : activation_widths(program)) floats += stride_for(width) * options.max_tokens;
  return floats * sizeof(float);
}

std::size_t logit_bytes(const Program& program, const BackendOptions& options) {
  return sizeof(float) * options.max_logit_rows * program.output_width();
}

Combine add_if(bool accumulate) {
  return accumulate ? Combine::Add : Combine::Replace;
}

const Norm* norm_or_null(const std::optional<Norm>& norm) {
  return norm ? &*norm : nullptr;
}

// A whole program is a part without stretches.
class CpuBackend final : public Backend, public PartBackend {
 public:
  CpuBackend(Part part, const BackendOptions& options, Isa isa, ThreadPool& pool)
      : program_(std::move(part.program)),
        stretches_(std::move(part.stretches)),
        options_(options),
        kernels_(kernels_for(isa)),
        pool_(pool),
        weights_(program_, pool),
        states_(program_, options, KvPool::state_page_bytes(program_, options.kv_type),
                [this](const GatedDelta& op, const Segment& segment) {
                  recurrent_.run(op, {&segment, 1}, slots_);
                }),
        kv_(program_, options.kv_type, options.pages, &states_),
        products_(program_, options.max_tokens, kernels_, pool),
        experts_(program_, options.max_tokens, weights_, kernels_, products_, pool),
        cache_writer_(program_, options, kv_, kernels_, pool),
        attention_(program_, options, kv_, kernels_, pool),
        encoder_attention_(program_, options.max_tokens, kernels_, pool),
        recurrent_(program_, states_, kernels_, pool),
        activations_(activation_bytes(program_, options)),
        logits_(logit_bytes(program_, options)),
        profiler_(program_, options, KvPool::state_page_bytes(program_, options.kv_type)) {
    auto* next = activations_.as<float>();
    for (const int width : activation_widths(program_)) {
      slots_.push_back({next, stride_for(width)});
      next += stride_for(width) * options.max_tokens;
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
    place_rows(batch);
    profiler_.start(batch);
  }

  StretchResult run_stretch(int index, HostSlots host) override {
    const Stretch& stretch = stretches_[index];
    if (stretch.only_logit_rows) execute(KeepLogitRows{});
    for (const Slot slot : stretch.imports) copy_rows(slot, dense_rows(host, slot), slots_[slot]);
    profiler_.resume(stretch.only_logit_rows);
    const std::span<float> output = run_ops(stretch.first_op, stretch.end_op);
    for (const Slot slot : stretch.exports) copy_rows(slot, slots_[slot], dense_rows(host, slot));
    return {output};
  }

  void finish() override { states_.advance(*batch_); }

  const Profile& profile() const override { return profiler_.profile(); }
  Peaks measure_peaks() override { return cpu::measure_peaks(program_, weights_, kernels_, pool_); }

  std::size_t page_bytes() const override { return kv_.page_bytes(); }
  void read_page(PageId page, std::span<std::byte> bytes) const override {
    std::copy_n(kv_.page(page).data(), page_bytes(), bytes.data());
  }
  void write_page(PageId page, std::span<const std::byte> bytes) override {
    kv_.make_resident({&page, 1}, pool_);
    std::copy_n(bytes.data(), page_bytes(), kv_.page(page).data());
  }
  void copy_page(PageId from, PageId to) override { write_page(to, kv_.page(from)); }

  std::size_t state_bytes(int position) const override { return states_.state_bytes(position); }
  void read_state(StateSlot slot, int position, std::span<std::byte> bytes) override {
    states_.read(slot, position, bytes);
  }
  void write_state(StateSlot slot, int position, std::span<const std::byte> bytes) override {
    states_.write(slot, position, bytes);
  }
  void copy_state(StateSlot from, StateSlot to, int position) override { states_.copy(from, to, position); }

 private:
  int row_count() const { return static_cast<int>(rows_.size()); }

  std::span<float> run_ops(int first, int end) {
    for (int index = first; index < end && !rows_.empty(); ++index) {
      const Op& op = program_.ops[index];
      std::visit([this](const auto& typed) { execute(typed); }, op);
      profiler_.finished(op, experts_.expert_rows());
    }
    if (end < std::ssize(program_.ops)) return {};
    return {logits_.as<float>(), rows_.size() * program_.output_width()};
  }

  Rows dense_rows(HostSlots host, Slot slot) const {
    return {host[slot], static_cast<std::size_t>(program_.slot_widths[slot])};
  }

  void copy_rows(Slot slot, Rows from, Rows to) const {
    for (int row = 0; row < row_count(); ++row) std::copy_n(from[row], program_.slot_widths[slot], to[row]);
  }

  void place_rows(const Batch& batch) {
    batch_ = &batch;
    rows_.clear();
    logit_rows_.clear();
    written_pages_.clear();
    for (int index = 0; index < std::ssize(batch); ++index) {
      const Segment& segment = batch[index];
      const auto count = static_cast<int>(segment.tokens.size());
      for (int i = 0; i < count; ++i) {
        const int logit_row = i - segment.first_logit_row();
        if (logit_row >= 0 && logit_row < segment.logit_rows) logit_rows_.push_back(row_count());
        rows_.push_back({segment.first_position + i, segment.pages.data(), index, segment.state_slot});
        if (kv_.page_bytes() > 0) written_pages_.push_back(segment.pages[rows_.back().position / kPageTokens]);
      }
      kv_.extend_rings(segment.end_position());
    }
    kv_.make_resident(written_pages_, pool_);
    set_rows();
  }

  void set_rows() {
    if (program_.states.empty()) return;
    cache_writer_.set_rows(rows_);
    attention_.set_rows(rows_);
  }

  void execute(const Embed& op) {
    const PackedMatrix& table = weights_[op.table];
    const PackedMatrix* positions = op.positions ? &weights_[*op.positions] : nullptr;
    const auto width = static_cast<std::size_t>(table.columns());
    pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
      float* output = slots_[op.output][row];
      float* position = slots_.back()[row];
      const Segment& segment = (*batch_)[rows_[row].segment];
      const int index = rows_[row].position - segment.first_position;
      table.read_row(segment.tokens[index], {output, width});
      WeightedRow terms[3] = {{output, op.scale}};
      int count = 1;
      if (positions != nullptr) {
        positions->read_row(rows_[row].position, {position, width});
        terms[count++] = {position, 1};
      }
      if (!op.token_types.empty()) terms[count++] = {op.type_row(segment.in_second_text(index)).data(), 1};
      kernels_.sum_rows(terms, count, table.columns(), false, output);
    });
  }

  void execute(const Project& op) {
    targets_.clear();
    for (const Project::Target& target : op.targets) {
      targets_.push_back(product_of(weights_, target.linear, slots_[target.output], add_if(target.accumulate)));
    }
    products_.run(slots_[op.input], row_count(), norm_or_null(op.norm), targets_);
  }

  void execute(const Normalize& op) {
    const int width = program_.slot_widths[op.input];
    NormTask task = norm_task(op.norm, op.norm.weight.empty() ? width : static_cast<int>(op.norm.weight.size()));
    task.accumulate = op.accumulate;
    task.scale = op.scale;
    pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
      for (int first = 0; first < width; first += task.count) {
        kernels_.normalize(task, slots_[op.input][row] + first, slots_[op.output][row] + first);
      }
    });
  }

  void execute(const RopeAndCache& op) { cache_writer_.run(op, slots_); }

  void execute(const Attention& op) { attention_.attend(op, slots_[op.query], slots_[op.output]); }

  void execute(const BidirectionalAttention& op) { encoder_attention_.run(op, *batch_, slots_); }

  void execute(const GatedDelta& op) { recurrent_.run(op, *batch_, slots_); }

  void execute(const Deinterleave& op) {
    pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
      for (int first = 0; first < program_.slot_widths[op.even]; first += op.run) {
        const float* pair = slots_[op.input][row] + 2 * first;
        std::copy_n(pair, op.run, slots_[op.even][row] + first);
        std::copy_n(pair + op.run, op.run, slots_[op.odd][row] + first);
      }
    });
  }

  void execute(const Gate& op) {
    const int width = program_.slot_widths[op.input];
    pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
      const float* input = slots_[op.input][row];
      const float* gates = slots_[op.gate][row];
      float* output = slots_[op.output][row];
      if (program_.slot_widths[op.gate] > 1)
        return kernels_.gate_by_sigmoid(input, gates, width, op.accumulate, output);
      const WeightedRow term = {input, 1 / (1 + std::exp(-gates[0]))};
      kernels_.sum_rows(&term, 1, width, op.accumulate, output);
    });
  }

  void execute(const Mlp& op) {
    const Rows hidden = slots_.back();
    Product widen = product_of(weights_, op.gate, hidden, Combine::Activate);
    widen.activation = op.activation;
    if (const auto* up = std::get_if<Linear>(&op.up)) {
      gate_with(widen, weights_, *up);
    } else if (const auto* columns = std::get_if<Columns>(&op.up)) {
      widen.combine = Combine::Gate;
      pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
        std::copy_n(slots_[columns->slot][row] + columns->first, op.gate.weight.rows(), hidden[row]);
      });
    }
    products_.run(slots_[op.input], row_count(), norm_or_null(op.norm), {&widen, 1});
    const Product narrow = product_of(weights_, op.down, slots_[op.output], add_if(op.accumulate));
    products_.run(hidden, row_count(), nullptr, {&narrow, 1});
  }

  void execute(const Experts& op) { experts_.run(op, slots_[op.input], row_count(), slots_[op.output]); }

  void execute(const KeepLogitRows& op) {
    if (logit_rows_.size() == rows_.size()) return;
    for (int kept = 0; kept < std::ssize(logit_rows_); ++kept) {
      const int row = logit_rows_[kept];
      if (row == kept) continue;
      for (const Slot slot : op.slots) std::copy_n(slots_[slot][row], program_.slot_widths[slot], slots_[slot][kept]);
      rows_[kept] = rows_[row];
    }
    rows_.resize(logit_rows_.size());
    set_rows();
  }

  void execute(const Logits& op) {
    const Rows logits = {logits_.as<float>(), static_cast<std::size_t>(program_.vocabulary())};
    Product product = product_of(weights_, op.linear, logits, op.softcap != 0 ? Combine::Softcap : Combine::Replace);
    product.softcap = op.softcap;
    products_.run(slots_[op.input], row_count(), &op.norm, {&product, 1});
  }

  void execute(const Output& op) {
    const std::size_t width = program_.output_width();
    pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
      std::copy_n(slots_[op.input][row], width, logits_.as<float>() + row * width);
    });
  }

  const Program program_;
  const std::vector<Stretch> stretches_;
  const BackendOptions options_;
  const Kernels kernels_;
  ThreadPool& pool_;
  const Weights weights_;
  StateSlots states_;
  KvPool kv_;
  Products products_;
  RoutedExperts experts_;
  CacheWriter cache_writer_;
  PagedAttention attention_;
  EncoderAttention encoder_attention_;
  RecurrentLayers recurrent_;
  Buffer activations_;
  Buffer logits_;
  Profiler profiler_;
  std::vector<Rows> slots_;
  // Of the batch that is running.
  const Batch* batch_ = nullptr;
  std::vector<RowPlace> rows_;
  std::vector<int> logit_rows_;
  std::vector<PageId> written_pages_;
  std::vector<Product> targets_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(Program program, const BackendOptions& options, Isa isa, ThreadPool& pool) {
  return std::make_unique<cpu::CpuBackend>(Part{std::move(program)}, options, isa, pool);
}

std::unique_ptr<PartBackend> make_cpu_part(Part part, const BackendOptions& options, Isa isa, ThreadPool& pool) {
  return std::make_unique<cpu::CpuBackend>(std::move(part), options, isa, pool);
}

BackendFootprint cpu_footprint(const Program& program, const BackendOptions& options, int threads) {
  const StateSlots states =
      StateSlots::layout_only(program, options, cpu::KvPool::state_page_bytes(program, options.kv_type));
  return {
      .weights = cpu::Weights::bytes_for(program),
      .per_page = cpu::KvPool(program, options.kv_type, 0, &states).page_stride(),
      .scratch = cpu::activation_bytes(program, options) + cpu::logit_bytes(program, options) +
                 cpu::EncodedRows::bytes_for(program, options.max_tokens, threads) +
                 cpu::RoutedExperts::scratch_bytes(program, options.max_tokens) +
                 cpu::CacheWriter::scratch_bytes(program, options.max_tokens) +
                 cpu::PagedAttention::scratch_bytes(program, options.max_tokens, threads) +
                 cpu::EncoderAttention::scratch_bytes(program, options.max_tokens, threads) +
                 cpu::RecurrentLayers::scratch_bytes(program, threads),
      .per_state_slot = states.slot_bytes(),
  };
}

}  // namespace tickwise
