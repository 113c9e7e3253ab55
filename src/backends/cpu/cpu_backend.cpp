#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/paged_attention.h"
#include "backends/cpu/peaks.h"
#include "backends/cpu/weights.h"

namespace tickwise {
namespace cpu {
namespace {

// Rows start on a cache line. An odd number of lines keeps a column's values in different cache sets.
std::size_t stride_for(int width) {
  constexpr int kLineFloats = 16;
  return static_cast<std::size_t>(divide_up(width, kLineFloats) | 1) * kLineFloats;
}

// The widths of the program's slots, and last that of the MLPs' hidden rows.
std::vector<int> activation_widths(const Program& program) {
  int hidden = 0;
  for (const Op& op : program.ops) {
    if (const auto* mlp = std::get_if<GatedMlp>(&op)) hidden = std::max(hidden, mlp->gate.rows());
  }
  std::vector<int> widths = program.slot_widths;
  widths.push_back(hidden);
  return widths;
}

std::size_t activation_bytes(const Program& program, const BackendOptions& options) {
  std::size_t floats = 0;
  for (const int width : activation_widths(program)) floats += stride_for(width) * options.max_tokens;
  return floats * sizeof(float);
}

std::size_t logit_bytes(const Program& program, const BackendOptions& options) {
  return sizeof(float) * options.max_logit_rows * program.vocabulary();
}

// Kernels read a bias to the end of its last strip.
Program with_padded_biases(Program program) {
  for (Op& op : program.ops) {
    auto* project = std::get_if<Project>(&op);
    if (project == nullptr) continue;
    for (Project::Target& target : project->targets) target.bias.resize(round_up(target.bias.size(), kStripRows));
  }
  return program;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(Program program, const BackendOptions& options, Isa isa, ThreadPool& pool)
      : program_(with_padded_biases(std::move(program))),
        options_(options),
        kernels_(kernels_for(isa)),
        pool_(pool),
        weights_(program_, pool),
        kv_(program_, options.kv_type, options.pages),
        products_(program_, options.max_tokens, kernels_, pool),
        attention_(program_, options, kv_, kernels_, pool),
        activations_(activation_bytes(program_, options)),
        logits_(logit_bytes(program_, options)),
        profiler_(program_, options.pages, kv_.page_bytes()) {
    auto* next = activations_.as<float>();
    for (const int width : activation_widths(program_)) {
      slots_.push_back({next, stride_for(width)});
      next += stride_for(width) * options.max_tokens;
    }
  }

  std::span<float> run(const Batch& batch) override {
    check_batch(batch, options_, program_.vocabulary());
    place_rows(batch);
    profiler_.start(batch);
    for (const Op& op : program_.ops) {
      if (rows_.empty()) break;
      std::visit([this](const auto& typed) { execute(typed); }, op);
      profiler_.finished(op);
    }
    return {logits_.as<float>(), rows_.size() * program_.vocabulary()};
  }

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

 private:
  int row_count() const { return static_cast<int>(rows_.size()); }

  void place_rows(const Batch& batch) {
    rows_.clear();
    tokens_.clear();
    logit_rows_.clear();
    written_pages_.clear();
    for (int index = 0; index < std::ssize(batch); ++index) {
      const Segment& segment = batch[index];
      const auto count = static_cast<int>(segment.tokens.size());
      for (int i = 0; i < count; ++i) {
        if (i >= count - segment.logit_rows) logit_rows_.push_back(row_count());
        rows_.push_back({segment.first_position + i, segment.pages.data(), index});
        tokens_.push_back(segment.tokens[i]);
        written_pages_.push_back(segment.pages[rows_.back().position / kPageTokens]);
      }
    }
    kv_.make_resident(written_pages_, pool_);
    attention_.set_rows(rows_);
  }

  void execute(const Embed& op) {
    const PackedMatrix& table = weights_[op.table];
    pool_.parallel_for(row_count(), [&](int row, int /*thread*/) {
      table.read_row(tokens_[row], {slots_[op.output][row], static_cast<std::size_t>(table.columns())});
    });
  }

  void execute(const Project& op) {
    targets_.clear();
    for (const Project::Target& target : op.targets) {
      targets_.push_back({.matrix = &weights_[target.weight],
                          .output = slots_[target.output],
                          .combine = target.accumulate ? Combine::Add : Combine::Replace,
                          .bias = target.bias.empty() ? nullptr : target.bias.data()});
    }
    products_.run(slots_[op.input], row_count(), op.norm ? &*op.norm : nullptr, targets_);
  }

  void execute(const RopeAndCache& op) {
    attention_.rotate_and_cache(op, slots_[op.query], slots_[op.key], slots_[op.value]);
  }

  void execute(const Attention& op) { attention_.attend(op, slots_[op.query], slots_[op.output]); }

  void execute(const GatedMlp& op) {
    const Rows hidden = slots_.back();
    const Product expand = {.matrix = &weights_[op.up], .output = hidden, .gate = &weights_[op.gate]};
    products_.run(slots_[op.residual], row_count(), &op.norm, {&expand, 1});
    const Product contract = {.matrix = &weights_[op.down], .output = slots_[op.residual], .combine = Combine::Add};
    products_.run(hidden, row_count(), nullptr, {&contract, 1});
  }

  void execute(const KeepLogitRows& op) {
    if (logit_rows_.size() == rows_.size()) return;
    for (int kept = 0; kept < std::ssize(logit_rows_); ++kept) {
      const int row = logit_rows_[kept];
      if (row == kept) continue;
      for (const Slot slot : op.slots) std::copy_n(slots_[slot][row], program_.slot_widths[slot], slots_[slot][kept]);
      rows_[kept] = rows_[row];
    }
    rows_.resize(logit_rows_.size());
    attention_.set_rows(rows_);
  }

  void execute(const Logits& op) {
    const Product product = {.matrix = &weights_[op.weight],
                             .output = {logits_.as<float>(), static_cast<std::size_t>(op.weight.rows())}};
    products_.run(slots_[op.input], row_count(), &op.norm, {&product, 1});
  }

  const Program program_;
  const BackendOptions options_;
  const Kernels kernels_;
  ThreadPool& pool_;
  const Weights weights_;
  KvPool kv_;
  Products products_;
  PagedAttention attention_;
  Buffer activations_;
  Buffer logits_;
  Profiler profiler_;
  std::vector<Rows> slots_;
  // Of the batch that is running.
  std::vector<RowPlace> rows_;
  std::vector<Token> tokens_;
  std::vector<int> logit_rows_;
  std::vector<PageId> written_pages_;
  std::vector<Product> targets_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(Program program, const BackendOptions& options, Isa isa, ThreadPool& pool) {
  return std::make_unique<cpu::CpuBackend>(std::move(program), options, isa, pool);
}

BackendFootprint cpu_footprint(const Program& program, const BackendOptions& options, int threads) {
  return {
      .weights = cpu::Weights::bytes_for(program),
      .per_page = cpu::KvPool(program, options.kv_type, 0).page_stride(),
      .scratch = cpu::activation_bytes(program, options) + cpu::logit_bytes(program, options) +
                 cpu::Products::scratch_bytes(program, options.max_tokens, threads) +
                 cpu::PagedAttention::scratch_bytes(program, options.max_tokens, threads),
  };
}

}  // namespace tickwise
