#include "backends/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "backends/reference/kv_pages.h"
#include "formats/quantize.h"

namespace tickwise {
namespace reference {
namespace {

// One row of floats for each token.
class Rows {
 public:
  explicit Rows(std::size_t width, std::size_t count = 0) : width_(width), values_(width * count) {}

  std::size_t width() const { return width_; }
  std::size_t count() const { return values_.size() / width_; }
  void resize(std::size_t count) { values_.resize(count * width_); }
  std::span<float> all() { return values_; }
  std::span<float> operator[](std::size_t row) { return {&values_[row * width_], width_}; }
  std::span<const float> operator[](std::size_t row) const { return {&values_[row * width_], width_}; }

 private:
  std::size_t width_;
  std::vector<float> values_;
};

// Eight running sums round less than one, and the compiler can keep them in vector registers.
float dot(std::span<const float> a, std::span<const float> b) {
  constexpr std::size_t kSums = 8;
  float sums[kSums] = {};
  std::size_t i = 0;
  for (; i + kSums <= a.size(); i += kSums) {
    for (std::size_t j = 0; j < kSums; ++j) sums[j] += a[i + j] * b[i + j];
  }
  float total = std::accumulate(std::begin(sums), std::end(sums), 0.0F);
  for (; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

void normalise(std::span<float> values, const RmsNorm& norm) {
  const float scale = 1 / std::sqrt(dot(values, values) / static_cast<float>(values.size()) + norm.epsilon);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = values[i] * scale * norm.weight[i];
}

Rows normalised(Rows rows, const RmsNorm& norm) {
  for (std::size_t row = 0; row < rows.count(); ++row) normalise(rows[row], norm);
  return rows;
}

// Normalises and rotates each head of one token.
void rotate(std::span<float> heads, std::size_t head_size, const std::optional<RmsNorm>& norm, const Rope& rope,
            int position) {
  for (std::size_t head = 0; norm && head < heads.size(); head += head_size) {
    normalise(heads.subspan(head, head_size), *norm);
  }
  const std::size_t pairs = rope.frequencies.size();
  const bool halves = rope.pairing == Rope::Pairing::Halves;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const float angle = static_cast<float>(position) * rope.frequencies[pair];
    const float cos = std::cos(angle) * rope.scale;
    const float sin = std::sin(angle) * rope.scale;
    for (std::size_t head = 0; head < heads.size(); head += head_size) {
      float& x = heads[head + (halves ? pair : 2 * pair)];
      float& y = heads[head + (halves ? pair + pairs : 2 * pair + 1)];
      std::tie(x, y) = std::pair(x * cos - y * sin, y * cos + x * sin);
    }
  }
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

class ReferenceBackend final : public Backend {
 public:
  ReferenceBackend(Program program, const BackendOptions& options)
      : program_(std::move(program)),
        options_(options),
        pages_(program_.states, options.kv_type, options.pages),
        profiler_(program_, options.pages, pages_.page_bytes()) {
    for (const int width : program_.slot_widths) slots_.emplace_back(width);
    for (const Matrix* matrix : distinct_matrices(program_)) {
      if (matrix->type != matrix->tensor.type) convert(*matrix);
    }
  }

  std::span<float> run(const Batch& batch) override {
    check_batch(batch, options_, program_.vocabulary());
    runs_.clear();
    int rows = 0;
    for (const Segment& segment : batch) {
      runs_.push_back({&segment, rows, segment.first_position, static_cast<int>(segment.tokens.size())});
      rows += runs_.back().count;
    }
    for (Rows& slot : slots_) slot.resize(rows);
    profiler_.start(batch);
    for (const Op& op : program_.ops) {
      std::visit([this](const auto& typed) { execute(typed); }, op);
      profiler_.finished(op);
    }
    return logits_.all();
  }

  const Profile& profile() const override { return profiler_.profile(); }

  std::size_t page_bytes() const override { return pages_.page_bytes(); }

  void read_page(PageId page, std::span<std::byte> bytes) const override {
    std::memcpy(bytes.data(), pages_.page(page), page_bytes());
  }

  void write_page(PageId page, std::span<const std::byte> bytes) override {
    std::memcpy(pages_.page(page), bytes.data(), page_bytes());
  }

  void copy_page(PageId from, PageId to) override { std::memmove(pages_.page(to), pages_.page(from), page_bytes()); }

 private:
  void convert(const Matrix& matrix) {
    const std::size_t stride = row_bytes(matrix.type, matrix.columns());
    Buffer rows(matrix.rows() * stride);
    for (int row = 0; row < matrix.rows(); ++row) matrix.read_row(row, rows.data() + row * stride);
    if (matrix.tensor.file) matrix.tensor.file->release(matrix.tensor.bytes);
    converted_.emplace(std::pair(matrix.tensor.bytes.data(), matrix.type), std::move(rows));
  }

  void read_weights(const Matrix& matrix, int row, std::span<float> values) const {
    const std::byte* rows = matrix.tensor.bytes.data();
    if (matrix.type != matrix.tensor.type) rows = converted_.at({rows, matrix.type}).data();
    dequantize_row(matrix.type, rows + row * row_bytes(matrix.type, matrix.columns()), values);
  }

  Rows product(const Matrix& matrix, const Rows& input) const {
    Rows output(matrix.rows(), input.count());
    std::vector<float> weights(matrix.columns());
    for (int row = 0; row < matrix.rows() && input.count() > 0; ++row) {
      read_weights(matrix, row, weights);
      for (std::size_t token = 0; token < input.count(); ++token) output[token][row] = dot(weights, input[token]);
    }
    return output;
  }

  static void add(std::span<float> sum, std::span<const float> term) {
    for (std::size_t i = 0; i < term.size(); ++i) sum[i] += term[i];
  }

  void execute(const Embed& op) {
    for (const Run& run : runs_) {
      for (int i = 0; i < run.count; ++i) {
        read_weights(op.table, run.segment->tokens[i], slots_[op.output][run.first_row + i]);
      }
    }
  }

  void execute(const Project& op) {
    const Rows input = op.norm ? normalised(slots_[op.input], *op.norm) : slots_[op.input];
    for (const Project::Target& target : op.targets) {
      Rows output = product(target.weight, input);
      for (std::size_t row = 0; row < output.count(); ++row) add(output[row], target.bias);
      if (target.accumulate) add(output.all(), slots_[target.output].all());
      slots_[target.output] = std::move(output);
    }
  }

  void execute(const RopeAndCache& op) {
    const KvState& state = program_.states[op.state];
    const Rope& rope = program_.ropes[op.rope];
    const std::size_t size = state.head_size;
    for (const Run& run : runs_) {
      for (int i = 0; i < run.count; ++i) {
        const int row = run.first_row + i;
        const int position = run.first_position + i;
        rotate(slots_[op.query][row], size, op.query_norm, rope, position);
        rotate(slots_[op.key][row], size, op.key_norm, rope, position);
        for (int head = 0; head < state.kv_heads; ++head) {
          pages_.store({run.segment->pages, position, op.state, head, KvAddress::Key},
                       slots_[op.key][row].subspan(head * size, size));
          pages_.store({run.segment->pages, position, op.state, head, KvAddress::Value},
                       slots_[op.value][row].subspan(head * size, size));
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
      pages_.load({run.segment->pages, position, op.state, kv_head, KvAddress::Key}, key);
      pages_.load({run.segment->pages, position, op.state, kv_head, KvAddress::Value}, value);
      const int own = position - run.first_position;
      for (int i = std::max(0, own); i < std::min(run.count, own + window); ++i) {
        for (int member = 0; member < group; ++member) {
          const float score = dot(head_of(slots_[op.query], i, member), key) * op.scale;
          softmaxes[i * group + member].add(score, value, head_of(output, i, member));
        }
      }
    }
    for (int i = 0; i < run.count * group; ++i) {
      for (float& element : head_of(output, i / group, i % group)) element /= softmaxes[i].total;
    }
  }

  void execute(const GatedMlp& op) {
    const Rows input = normalised(slots_[op.residual], op.norm);
    Rows hidden = product(op.gate, input);
    std::ranges::transform(hidden.all(), product(op.up, input).all(), hidden.all().begin(),
                           [](float gate, float up) { return gate / (1 + std::exp(-gate)) * up; });
    add(slots_[op.residual].all(), product(op.down, hidden).all());
  }

  void execute(const KeepLogitRows& op) {
    std::erase_if(runs_, [](const Run& run) { return run.segment->logit_rows == 0; });
    int rows = 0;
    for (Run& run : runs_) {
      const int kept = run.segment->logit_rows;
      const int dropped = run.count - kept;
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
    logits_ = product(op.weight, normalised(slots_[op.input], op.norm));
  }

  Program program_;
  BackendOptions options_;
  KvPages pages_;
  Profiler profiler_;
  std::map<std::pair<const std::byte*, TensorType>, Buffer> converted_;
  std::vector<Rows> slots_;
  std::vector<Run> runs_;
  Rows logits_{1};
};

}  // namespace
}  // namespace reference

std::unique_ptr<Backend> make_reference_backend(Program program, const BackendOptions& options) {
  return std::make_unique<reference::ReferenceBackend>(std::move(program), options);
}

BackendFootprint reference_footprint(const Program& program, const BackendOptions& options) {
  int widest = std::ranges::max(program.slot_widths);
  for (const Op& op : program.ops) {
    if (const auto* mlp = std::get_if<GatedMlp>(&op)) widest = std::max(widest, mlp->gate.rows());
  }
  // Beside the slots, an op holds at most its input and two products.
  const std::uint64_t per_token = std::accumulate(program.slot_widths.begin(), program.slot_widths.end(), 3 * widest);
  const std::uint64_t per_logit_row = program.vocabulary();
  return {.weights = static_cast<std::uint64_t>(cost_of(program).weight_bytes),
          .per_page = reference::KvPages::page_bytes(program.states, options.kv_type),
          .scratch = (per_token * options.max_tokens + per_logit_row * options.max_logit_rows) * sizeof(float)};
}

}  // namespace tickwise
