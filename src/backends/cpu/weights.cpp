#include "backends/cpu/weights.h"

#include <algorithm>
#include <vector>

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
  return kStripRows * row_bytes(matrix.stored_type(), matrix.columns());
}

}  // namespace

std::size_t Weights::bytes_for(const Program& program) {
  std::size_t bytes = 0;
  for (const Matrix* matrix : distinct_matrices(program)) bytes += PackedMatrix(*matrix, 1).part_bytes(0);
  return bytes;
}

void Weights::allocate(const std::vector<const Matrix*>& matrices, const Placement& placement) {
  for (const Matrix* matrix : matrices) packed_.emplace(matrix->identity(), PackedMatrix(*matrix, placement.nodes()));
  for (int node = 0; node < placement.nodes(); ++node) {
    std::size_t bytes = 0;
    for (const Matrix* matrix : matrices) bytes += (*this)[*matrix].part_bytes(node);
    std::byte* next = memory_.emplace_back(bytes).data();
    placement.bind_memory({next, bytes}, node);
    for (const Matrix* matrix : matrices) {
      PackedMatrix& packed = packed_.at(matrix->identity());
      packed.set_memory(node, next);
      next += packed.part_bytes(node);
    }
  }
}

Weights::Weights(const Program& program, const ThreadPool& pool) {
  const std::vector<const Matrix*> matrices = distinct_matrices(program);
  allocate(matrices, pool.placement());
  std::vector<PackJob> jobs;
  for (const Matrix* matrix : matrices) {
    const int strips = (*this)[*matrix].strips();
    const int per_job = static_cast<int>(divide_up(kBytesPerJob, stored_strip_bytes(*matrix)));
    for (int first = 0; first < strips; first += per_job)
      jobs.push_back({matrix, first, std::min(first + per_job, strips)});
  }
  ThreadPool(pool.size()).parallel_for(static_cast<int>(jobs.size()), [&](int index, int /*thread*/) {
    const auto [matrix, first, end] = jobs[index];
    for (int strip = first; strip < end; ++strip) (*this)[*matrix].pack_strip(*matrix, strip);
    matrix->release_rows(first * kStripRows, std::min(end * kStripRows, matrix->rows()) - first * kStripRows);
  });
  // A page fault also maps the pages around it, some of which a neighbouring job had given back.
  for (const Matrix* matrix : matrices) matrix->release_rows(0, matrix->rows());
}

}  // namespace tickwise::cpu
