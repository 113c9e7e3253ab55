#include "models/forward.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "base/memory.h"
#include "formats/quantize.h"
#include "formats/safetensors.h"

namespace tickwise::test {

Recording read_recording(const std::filesystem::path& path) {
  const MappedFile file(path);
  Recording recording;
  for (const Tensor& tensor : parse_safetensors(file.bytes()).tensors) {
    std::vector<float> values(tensor.bytes.size() / sizeof(float));
    dequantize_row(tensor.type, tensor.bytes.data(), values);
    if (tensor.name == "tokens") recording.tokens.assign(values.begin(), values.end());
    if (tensor.name == "positions") recording.positions.assign(values.begin(), values.end());
    if (tensor.name == "columns") recording.columns.assign(values.begin(), values.end());
    if (tensor.name == "logits") recording.logits = values;
    if (tensor.name == "logits_without_windows") recording.logits_without_windows = values;
    if (tensor.name.starts_with('{')) recording.variants[tensor.name] = values;
  }
  return recording;
}

std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options, Isa isa) {
  static ThreadPool pool(1);
  return isa == Isa::Scalar ? make_reference_backend(program, options) : make_cpu_backend(program, options, isa, pool);
}

std::vector<float> logits_for(const Recording& recording, const Program& program, Isa isa, KvType kv_type) {
  const int length = static_cast<int>(recording.tokens.size());
  std::vector<PageId> pages(divide_up(length, kPageTokens));
  std::iota(pages.rbegin(), pages.rend(), 0);
  const int slots = program.is_recurrent() ? 1 : 0;
  const auto backend = make_backend(program, {static_cast<int>(pages.size()), length, 1, kv_type, slots}, isa);
  std::vector<float> logits;
  int done = 0;
  for (const int position : recording.positions) {
    const auto chunk = std::span(recording.tokens).subspan(done, position + 1 - done);
    const auto row = backend->run({{chunk, done, 1, pages, slots > 0 ? 0 : kNoStateSlot}});
    if (recording.columns.empty()) logits.insert(logits.end(), row.begin(), row.end());
    for (const int column : recording.columns) logits.push_back(row[column]);
    done = position + 1;
  }
  return logits;
}

std::vector<float> rows_for(Segment segment, const Program& program, Isa isa) {
  const int length = static_cast<int>(segment.tokens.size());
  std::vector<PageId> pages(program.is_encoder() ? 0 : divide_up(length, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  BackendOptions options{static_cast<int>(pages.size()), length, length};
  segment.pages = pages;
  if (program.is_recurrent()) {
    options.state_slots = 1;
    segment.state_slot = 0;
  }
  const auto backend = make_backend(program, options, isa);
  const std::span<const float> rows = backend->run({segment});
  return {rows.begin(), rows.end()};
}

double tolerance(const Program& program, Isa isa) {
  double bound = kF16Cache;
  for (const Matrix* matrix : distinct_matrices(program)) {
    if (isa != Isa::Scalar && is_quantized(matrix->type)) return kEightBits;
    if (isa == Isa::Avx512Bf16 && matrix->type == TensorType::BF16) bound = kBf16Activations;
  }
  return bound;
}

double worst_row_error(std::span<const float> actual, std::span<const float> expected, std::size_t rows) {
  if (expected.empty() || actual.size() != expected.size()) return INFINITY;
  const std::size_t width = expected.size() / rows;
  double worst = 0;
  for (std::size_t start = 0; start < expected.size(); start += width) {
    const double mean = std::accumulate(&expected[start], &expected[start] + width, 0.0) / static_cast<double>(width);
    double misses = 0;
    double spread = 0;
    for (std::size_t i = start; i < start + width; ++i) {
      misses += std::pow(actual[i] - expected[i], 2);
      spread += std::pow(expected[i] - mean, 2);
    }
    if (std::isnan(misses)) return INFINITY;
    worst = std::max(worst, std::sqrt(misses / spread));
  }
  return worst;
}

}  // namespace tickwise::test
