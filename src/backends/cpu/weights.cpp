#include "backends/cpu/weights.h"

#include <algorithm>
#include <vector>

#include "compute/thread_pool.h"

namespace tickwise::cpu {
namespace {

// A thread gives the file's pages back after this many bytes, which bounds the second copy of the weights.
constexpr std::size_t kBytesPerJob = std::size_t{4} << 20;

struct PackJob {
  const Matrix* matrix;
  int first_strip;
  int end_strip;
};

std::size_t stored_strip_bytes(const Matrix& matrix) {
  return kStripRows * row_bytes(matrix.tensor.type, matrix.columns());
}

}  // namespace

std::size_t Weights::bytes_for(const Program& program) {
  std::size_t bytes = 0;
  for (const Matrix* matrix : distinct_matrices(program)) bytes += PackedMatrix::bytes_for(*matrix);
  return bytes;
}

Weights::Weights(const Program& program, int threads) : memory_(bytes_for(program)) {
  const std::vector<const Matrix*> matrices = distinct_matrices(program);
  std::vector<PackJob> jobs;
  std::byte* next = memory_.data();
  for (const Matrix* matrix : matrices) {
    const int strips = packed_.emplace(matrix->identity(), PackedMatrix(*matrix, next)).first->second.strips();
    next += PackedMatrix::bytes_for(*matrix);
    const int per_job = static_cast<int>(divide_up(kBytesPerJob, stored_strip_bytes(*matrix)));
    for (int first = 0; first < strips; first += per_job)
      jobs.push_back({matrix, first, std::min(first + per_job, strips)});
  }
  ThreadPool(threads).parallel_for(static_cast<int>(jobs.size()), [&](int index, int /*thread*/) {
    const auto [matrix, first, end] = jobs[index];
    for (int strip = first; strip < end; ++strip) (*this)[*matrix].pack_strip(*matrix, strip);
    const std::span<const std::byte> rest = matrix->tensor.bytes.subspan(first * stored_strip_bytes(*matrix));
    if (matrix->tensor.file)
      matrix->tensor.file->release(rest.first(std::min(rest.size(), (end - first) * stored_strip_bytes(*matrix))));
  });
  // A page fault also maps the pages around it, some of which a neighbouring job had given back.
  for (const Matrix* matrix : matrices) {
    if (matrix->tensor.file) matrix->tensor.file->release(matrix->tensor.bytes);
  }
}

}  // namespace tickwise::cpu
