// One thread's rate for each kernel on each instruction set, with its data in the cache: a kernel's own ceiling.
// For example: build/bench/kernels_bench --benchmark_filter='multiply/avx2/Q4_K'

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <numeric>

#include "backends/cpu/kv_pool.h"
#include "backends/cpu/products.h"
#include "backends/cpu/weights.h"
#include "backends/random_program.h"

namespace tickwise::cpu {
namespace {

constexpr int kColumns = 2048;
constexpr int kRows = 256;
constexpr int kHeadSize = 64;
constexpr int kPositions = 1024;

void count(benchmark::State& state, const char* name, double each_iteration) {
  state.counters[name] = {each_iteration, benchmark::Counter::kIsIterationInvariantRate};
}

struct OneMatrix {
  explicit OneMatrix(TensorType type) : matrix(random.matrix(type, kRows, kColumns)) {
    program.ops.emplace_back(Embed{matrix});
  }

  test::RandomWeights random{1};
  Matrix matrix;
  Program program;
};

// With the encoding of its input, which is a larger share here than beside a real matrix's thousands of rows.
void multiply(benchmark::State& state, const Kernels& kernels, TensorType type) {
  const auto tokens = static_cast<int>(state.range(0));
  OneMatrix one(type);
  ThreadPool pool(1);
  const Weights weights(one.program, pool);
  Products products(one.program, tokens, kernels, pool);
  std::vector<float> input = one.random.values(tokens * kColumns, 0, 1);
  std::vector<float> output(tokens * kRows);
  const Product product = {.matrix = &weights[one.matrix], .output = {output.data(), kRows}};
  while (state.KeepRunning()) products.run({input.data(), kColumns}, tokens, nullptr, {&product, 1});
  count(state, "operations", 2.0 * tokens * kRows * kColumns);
}

void repack(benchmark::State& state, TensorType type) {
  const OneMatrix one(type);
  PackedMatrix packed(one.matrix, 1);
  const Buffer memory(packed.part_bytes(0));
  packed.set_memory(0, memory.data());
  while (state.KeepRunning()) {
    for (int strip = 0; strip < packed.strips(); ++strip) packed.pack_strip(one.matrix, strip);
  }
  count(state, "bytes", static_cast<double>(memory.size()));
}

// One KV head that holds kPositions random tokens.
struct FilledHead {
  FilledHead(const Kernels& all, KvType type)
      : kernels(type == KvType::F16 ? all.kv_f16 : all.kv_q8),
        pool({.states = {{1, kHeadSize}}}, type, kPositions / kPageTokens) {
    fill();
  }

  void fill() const {
    for (int at = 0; at < kPositions; ++at) {
      kernels.write(pool.head(0, 0), at / kPageTokens, at % kPageTokens, &values[at], &values[at + kHeadSize]);
    }
  }

  KvKernels kernels;
  KvPool pool;
  std::vector<float> values = test::RandomWeights(2).values(kPositions + 2 * kHeadSize, 0, 1);
};

void write_cache(benchmark::State& state, const Kernels& kernels, KvType type) {
  const FilledHead head(kernels, type);
  while (state.KeepRunning()) head.fill();
  count(state, "values", 2.0 * kPositions * kHeadSize);
}

void attend(benchmark::State& state, const Kernels& kernels, KvType type) {
  const auto row_count = static_cast<int>(state.range(0));
  const FilledHead head(kernels, type);
  std::vector<PageId> pages(kPositions / kPageTokens);
  std::iota(pages.begin(), pages.end(), 0);
  std::vector<float> output(row_count * kHeadSize);
  std::vector<AttentionScratch> scratch(1);
  std::vector<SoftmaxState> states(row_count);
  std::vector<AttentionRow> rows(row_count);
  for (int row = 0; row < row_count; ++row)
    rows[row] = {&head.values[row], &output[row * kHeadSize], &states[row], 0, kPositions};
  while (state.KeepRunning()) {
    head.kernels.attend(
        {head.pool.head(0, 0), pages.data(), rows.data(), row_count, 0, kPositions, 0.125F, scratch.data()});
  }
  count(state, "operations", 4.0 * row_count * kPositions * kHeadSize);
}

void norm_and_rotate(benchmark::State& state, const Kernels& kernels) {
  const std::vector<float> values = test::RandomWeights(3).values(kColumns, 0, 1);
  std::vector<float> row(kColumns);
  while (state.KeepRunning()) {
    kernels.normalize({.weight = values.data(), .count = kColumns, .epsilon = 1e-5F, .scale = 1}, values.data(),
                      row.data());
    for (int at = 0; at < kColumns; at += kHeadSize)
      kernels.rotate_halves(&row[at], values.data(), &values[kHeadSize], kHeadSize / 2);
  }
  count(state, "values", kColumns);
}

template <class... Arguments>
auto* add(const std::string& name, const Arguments&... arguments) {
  return benchmark::RegisterBenchmark(name.c_str(), arguments...);
}

void add_all() {
  for (const Isa isa : test::tuned_isas()) {
    const Kernels kernels = kernels_for(isa);
    for (const TensorTypeInfo& type : kTensorTypes) {
      auto* sizes = add(fmt::format("multiply/{}/{}", isa_name(isa), type.name), multiply, kernels, type.type);
      sizes->Arg(1)->Arg(4)->Arg(8)->Arg(128);
    }
    for (const auto& [type, name] : {std::pair(KvType::F16, "f16"), std::pair(KvType::Q8_0, "q8_0")}) {
      add(fmt::format("attend/{}/{}", isa_name(isa), name), attend, kernels, type)
          ->Arg(1)
          ->Arg(4)
          ->Arg(kMaxAttentionRows);
      add(fmt::format("write_cache/{}/{}", isa_name(isa), name), write_cache, kernels, type);
    }
    add(fmt::format("norm_and_rotate/{}", isa_name(isa)), norm_and_rotate, kernels);
  }
  for (const TensorTypeInfo& type : kTensorTypes) add(fmt::format("repack/{}", type.name), repack, type.type);
}

}  // namespace
}  // namespace tickwise::cpu

int main(int argc, char** argv) {
  tickwise::cpu::add_all();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
