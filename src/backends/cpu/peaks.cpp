#include "backends/cpu/peaks.h"

#include <algorithm>
#include <array>

#include "base/clock.h"

namespace tickwise::cpu {
namespace {

// Far more than a last-level cache holds, and still quick.
constexpr std::size_t kMostBytesPerNode = std::size_t{512} << 20;

// The best of a few tries, since a peak is what the machine does undisturbed. `attempt` returns the amount it did.
template <class Attempt>
double best_rate(int tries, const Attempt& attempt) {
  double best = 0;
  for (int i = 0; i < tries; ++i) {
    const Clock::time_point start = Clock::now();
    const double amount = attempt();
    best = std::max(best, amount / seconds_since(start));
  }
  return best;
}

InputForm commonest_form(const Program& program, bool has_bf16_dot) {
  std::array<double, kInputFormCount> values{};
  for (const Matrix* matrix : distinct_matrices(program)) {
    values[static_cast<int>(input_form(matrix->type, has_bf16_dot))] += 1.0 * matrix->rows() * matrix->columns();
  }
  return static_cast<InputForm>(std::max_element(values.begin(), values.end()) - values.begin());
}

}  // namespace

Peaks measure_peaks(const Program& program, const Weights& weights, const Kernels& kernels, ThreadPool& pool) {
  constexpr std::size_t kPieceBytes = 256 << 10;
  std::vector<std::span<const std::byte>> pieces;
  double bytes = 0;
  for (const Buffer& buffer : weights.buffers()) {
    const std::size_t size = std::min(buffer.size(), kMostBytesPerNode);
    for (std::size_t at = 0; at < size; at += kPieceBytes)
      pieces.emplace_back(buffer.data() + at, std::min(kPieceBytes, size - at));
    bytes += static_cast<double>(size);
  }
  const auto read = [&] {
    pool.parallel_for(static_cast<int>(pieces.size()), [&](int index, int /*thread*/) {
      kernels.read_through(pieces[index].data(), pieces[index].size());
    });
    return bytes;
  };

  constexpr int kRounds = 5000;
  const auto multiply_idly = kernels.multiply_idly[static_cast<int>(commonest_form(program, kernels.has_bf16_dot))];
  const auto multiply = [&] {
    const int tasks = 8 * pool.size();
    pool.parallel_for(tasks, [&](int /*index*/, int /*thread*/) { multiply_idly(kRounds); });
    return multiply_idly(1) * kRounds * tasks;
  };
  return {.bytes_per_second = best_rate(3, read), .operations_per_second = best_rate(10, multiply)};
}

}  // namespace tickwise::cpu
