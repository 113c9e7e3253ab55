#include "backends/ggml/weights.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "backends/ggml/weight_types.h"
#include "base/error.h"
#include "base/units.h"

namespace tickwise::ggml {
namespace {

constexpr int kValuesPerRead = 1 << 19;
// Some matrices lie transposed in their file, where few rows are slow to read.
constexpr int kLeastRowsPerRead = 32;
// Quantising or unpacking while loading is slower than the bus.
constexpr unsigned kMostReaders = 8;
// Kernels work in tiles of rows, so pieces end on whole ones where they can.
constexpr std::uint64_t kTileRows = 64;

int rows_per_read(const Matrix& matrix) {
  return std::min(matrix.rows(), std::max(kLeastRowsPerRead, kValuesPerRead / matrix.columns()));
}

unsigned reader_count() {
  return std::clamp(std::thread::hardware_concurrency(), 1U, kMostReaders);
}

}  // namespace

Pieces Weights::plan(std::span<const Matrix* const> matrices, bool input_order) {
  const Matrix& shape = *matrices.front();
  const TensorType type = device_type(matrices, input_order);
  std::uint64_t most = device_.info.largest_buffer / (row_bytes(type, shape.columns()) * matrices.size());
  if (most == 0) {
    fail(Status::Unimplemented, "the largest buffer of {}, {}, cannot hold a row of tensor {}", device_.label(),
         format_size(device_.info.largest_buffer), quote(shape.name()));
  }
  if (most < static_cast<std::uint64_t>(shape.rows()) && most > kTileRows) most -= most % kTileRows;
  Pieces pieces;
  for (int first = 0; first < shape.rows(); first += pieces.back()->ne[1]) {
    pieces.push_back(store_.add(ggml_type_of(type), shape.columns(),
                                std::min<std::uint64_t>(most, shape.rows() - first), std::ssize(matrices)));
    for (int layer = 0; layer < std::ssize(matrices); ++layer)
      transfers_.push_back({matrices[layer], type, input_order, first, pieces.back(), layer});
  }
  return pieces;
}

const Pieces& Weights::matrix(const Matrix& matrix) {
  Pieces& pieces = matrices_[matrix.identity()];
  if (pieces.empty()) {
    const Matrix* only = &matrix;
    pieces = plan({&only, 1}, false);
    dense_pieces_.insert(dense_pieces_.end(), pieces.begin(), pieces.end());
  }
  return pieces;
}

const Pieces& Weights::experts(const Experts& op, Role role) {
  Pieces& pieces = experts_[&(op.experts.front().*role)];
  if (pieces.empty()) {
    std::vector<const Matrix*> matrices;
    matrices.reserve(op.experts.size());
    for (const Experts::Expert& expert : op.experts) matrices.push_back(&(expert.*role).weight);
    pieces = plan(matrices, true);
  }
  return pieces;
}

ggml_tensor* Weights::column_order(const std::vector<int>& order) {
  ggml_tensor*& tensor = small_[&order];
  if (tensor == nullptr) {
    tensor = store_.add(GGML_TYPE_I32, std::ssize(order));
    small_transfers_.emplace_back(
        [tensor, &order] { ggml_backend_tensor_set(tensor, order.data(), 0, ggml_nbytes(tensor)); });
  }
  return tensor;
}

ggml_tensor* Weights::derived(const void* source, int columns, int rows,
                              const std::function<std::vector<float>()>& make) {
  ggml_tensor*& tensor = small_[source];
  if (tensor == nullptr) {
    tensor = store_.add(GGML_TYPE_F32, columns, rows);
    small_transfers_.emplace_back(
        [tensor, make] { ggml_backend_tensor_set(tensor, make().data(), 0, ggml_nbytes(tensor)); });
  }
  return tensor;
}

ggml_tensor* Weights::vector(const std::vector<float>& values) {
  return derived(&values, static_cast<int>(values.size()), 1, [&values] { return values; });
}

ggml_tensor* Weights::expert_biases(const Experts& op, Role role) {
  if (std::ranges::all_of(op.experts, [&](const auto& expert) { return (expert.*role).bias.empty(); })) return nullptr;
  const Linear& first = op.experts.front().*role;
  const int rows = first.weight.rows();
  return derived(&first.bias, rows, static_cast<int>(op.experts.size()), [&op, role, rows] {
    std::vector<float> biases(op.experts.size() * rows);
    for (std::size_t id = 0; id < op.experts.size(); ++id)
      std::ranges::copy((op.experts[id].*role).bias, &biases[id * rows]);
    return biases;
  });
}

std::uint64_t Weights::staging_bytes() const {
  std::uint64_t values = 0;
  for (const Transfer& transfer : transfers_)
    values = std::max<std::uint64_t>(values, rows_per_read(*transfer.matrix) * transfer.matrix->columns());
  // As stored, and as converted.
  return 2 * sizeof(float) * values * reader_count();
}

void Weights::upload(Stream& stream) {
  store_.allocate(stream, GGML_BACKEND_BUFFER_USAGE_WEIGHTS, "the weights");
  for (const auto& transfer : small_transfers_) transfer();

  std::atomic<std::size_t> next = 0;
  std::mutex bus;
  const auto send = [&](const Transfer& transfer) {
    const auto& [matrix, type, input_order, first_row, piece, layer] = transfer;
    const int rows = static_cast<int>(piece->ne[1]);
    for (int row = 0; row < rows; row += rows_per_read(*matrix)) {
      const int count = std::min(rows_per_read(*matrix), rows - row);
      const std::vector<std::byte> bytes = read_rows_as(*matrix, type, input_order, first_row + row, count);
      matrix->release_rows(first_row + row, count);
      const std::scoped_lock lock(bus);
      ggml_backend_tensor_set(piece, bytes.data(), layer * piece->nb[2] + row * piece->nb[1], bytes.size());
    }
    matrix->release_rows(first_row, rows);
  };
  const auto read = [&] {
    try {
      for (std::size_t index = next++; index < transfers_.size(); index = next++) send(transfers_[index]);
    } catch (...) {
      next = transfers_.size();
      throw;
    }
  };
  std::vector<std::future<void>> readers(reader_count() - 1);
  // Where no thread can be started, a reader is deferred and finds nothing left.
  for (std::future<void>& reader : readers) reader = std::async(std::launch::async | std::launch::deferred, read);
  read();
  for (std::future<void>& reader : readers) reader.get();
}

}  // namespace tickwise::ggml
