#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/layout.h"
#include "base/ids.h"
#include "compute/isa.h"
#include "program/activation.h"

// The boundary between portable code and code that is compiled for one instruction set. Only plain data crosses it.
// Kernels call no inline function that portable code also has: the linker might keep their copy of it for everyone.
namespace tickwise::cpu {

// How far ahead a stream of weights is prefetched: what memory delivers to a core within its latency, and some more.
inline constexpr std::size_t kStreamingDistance = 4096;

// What a product does with the output that is already there.
enum class Combine {
  Replace,
  Add,
  Activate,  // output = activation(gate: product, up: 1)
  Gate,      // output = activation(gate: product, up: output)
  Softcap,   // output = softcap * tanh(product / softcap)
};

// Consecutive strips of a matrix times some tokens.
struct ProductTask {
  const std::byte* weights;  // The first strip.
  int rows;
  int blocks;              // Tiles in a strip.
  int group_blocks;        // INT4 only: so many tiles share a scale and a zero point.
  const std::byte* input;  // The first token's tile of InputBlocks.
  int tokens;
  const float* bias;  // Null, or one for each row.
  Combine combine;
  Activation activation;
  float softcap;
  float* output;              // [tokens][rows]
  std::size_t output_stride;  // Floats.
};

// output = ((accumulate ? output : 0) + norm(input)) * scale
struct NormTask {
  const float* weight;  // Null is ones.
  const float* bias;    // Null is zeros.
  int count;
  float epsilon;
  bool subtract_mean;
  bool accumulate;
  float scale;
};

struct WeightedRow {
  const float* values;
  float weight;
};

// Attention folds spans of this many absolute positions, left to right, each computed from zero.
inline constexpr int kSpanTokens = 4 * kPageTokens;
inline constexpr int kMaxHeadSize = 512;
inline constexpr int kMaxAttentionRows = 128;
// In a Q8_0 cache, this many values of one head of one token share an F16 scale.
inline constexpr int kKvGroup = 32;

// One KV head's part of a page: keys as [head_size][kPageTokens], so that a lane is a position, then values as
// [kPageTokens][head_size]. A Q8_0 cache follows each with its scales, as [groups][kPageTokens].
// Last come the factors that bring each position's key and value into the range of attention's 16-bit integers: a word
// for each position, with the key's BF16 factor in its high half and the value's in its low half.
inline constexpr std::size_t kKvFactorBytes = kPageTokens * sizeof(std::uint32_t);
struct KvHead {
  std::byte* pool;  // The head's keys in page 0.
  std::size_t page_stride;
  std::size_t half_bytes;  // From the keys to the values.
  int head_size;
};

struct SoftmaxState {
  float max;  // In units of ln 2.
  float sum;
};

// One head of one token. `output` and `state` carry the fold from one task to the next.
struct AttentionRow {
  const float* query;
  float* output;
  SoftmaxState* state;
  int begin;  // It attends to positions [begin, end).
  int end;
  float sink = -__builtin_inff();  // A logit that joins only the softmax's sum.
};

// One thread's.
struct alignas(64) AttentionScratch {
  // The padding keeps the rows in different cache sets.
  std::int16_t queries[kMaxAttentionRows][kMaxHeadSize + 32];
  float query_scales[kMaxAttentionRows];
  std::int16_t span[2 * kSpanTokens * kMaxHeadSize];
};

// Some pages of one KV head.
struct KvPages {
  const std::byte* pool = nullptr;
  const PageId* pages = nullptr;
  int count = 0;
};

struct SpanSummary {
  float max;  // In units of ln 2.
  float sum;
  float weight_scale;  // What the integer weights stand for.
};

// The results of spans that are computed before the fold has reached them, as [spans][rows][head_size +
// kSpanSummaryFloats]: the weighted values, and a SpanSummary in a cache line of its own.
inline constexpr int kSpanSummaryFloats = 16;
struct SpanRecords {
  float* floats = nullptr;
  int begin = 0;  // The first span's position.
};

// Folds positions [begin, end) into rows that all find them in the same pages. The bounds are multiples of
// kSpanTokens, or lie past the rows' own. A row's output is final once its last position is folded.
struct AttentionTask {
  KvHead head;
  const PageId* pages;
  const AttentionRow* rows;
  int row_count;
  int begin;
  int end;
  float scale;
  AttentionScratch* scratch;
  float softcap = 0;         // Scores become softcap * tanh(score / softcap), unless it is 0.
  KvPages next = {};         // What the thread is likely to read next, to be fetched meanwhile.
  SpanRecords records = {};  // If there are any, `attend` writes these and leaves the rows as they are.
};

struct KvKernels {
  void (*write)(const KvHead& head, PageId page, int slot, const float* key, const float* value);
  void (*attend)(const AttentionTask& task);
  // Folds the task's records up to its `end` into rows that have reached the first of them.
  void (*fold_records)(const AttentionTask& task);
};

// One head's queries from `first_query` to `end_query`, over all tokens of their segment. The pointers are to the head
// in the segment's first row.
inline constexpr int kBidirectionalPadding = 32;
inline constexpr int kBidirectionalTile = 8;
struct BidirectionalTask {
  const float* queries;
  const float* keys;
  const float* values;
  float* output;
  std::size_t stride;  // Floats, of all four.
  int head_size;
  int tokens;
  int first_query;
  int end_query;
  float scale;
  float* scratch;  // head_size + kBidirectionalTile floats for each token, up to a multiple of kBidirectionalPadding.
};

// output = silu(causal convolution) of some channels, for consecutive tokens.
struct ConvolutionTask {
  const float* const* inputs;  // A row of all channels for each of the taps - 1 tokens before, then for each token.
  int tokens;
  const float* weights;  // [taps][weight_stride]
  int weight_stride;
  int taps;
  int first_channel;
  int channels;  // A multiple of 16.
  float length;  // Unless 0, each token's output is scaled by length / sqrt(its sum of squares + epsilon).
  float epsilon;
  float* output;
  std::size_t output_stride;  // Floats.
};

inline constexpr int kMaxDeltaSize = 256;
// A head's value columns are split at multiples of this.
inline constexpr int kDeltaColumns = 32;

// One token's part in a DeltaTask. `value` and `output` start at the task's first column.
struct alignas(64) DeltaToken {
  float query[kMaxDeltaSize];
  float key[kMaxDeltaSize];
  float value[kMaxDeltaSize];
  float retention;  // What the state is multiplied by.
  float strength;
  float* output;  // Null where it is not wanted.
};

// The gated delta rule on some value columns of one head. Their state is columns * key_size floats, in strips of
// [key_size][a width that the instruction set chooses].
struct DeltaTask {
  const float* from;  // The state before the tokens,
  float* to;          // and after them. They may be the same.
  int key_size;
  int columns;
  const DeltaToken* tokens;
  int token_count;
};

struct Kernels {
  bool has_bf16_dot;
  // By InputForm. Writes one token's blocks, kTileTokens apart. `values` is readable to the end of its last block.
  void (*encode[kInputFormCount])(const float* values, int blocks, std::byte* first_block);
  // By TensorType.
  void (*multiply[kTensorTypeCount])(const ProductTask& task);
  // `input` and `output` may be the same.
  void (*normalize)(const NormTask& task, const float* input, float* output);
  // Sums `terms` rows of `count` values from first to last. `output` may be one of them.
  void (*sum_rows)(const WeightedRow* rows, int terms, int count, bool accumulate, float* output);
  // Turns values i and i + pairs, or 2i and 2i + 1, by the angle whose cosine and sine are at i.
  void (*rotate_halves)(float* head, const float* cosines, const float* sines, int pairs);
  void (*rotate_adjacent)(float* head, const float* cosines, const float* sines, int pairs);
  // output (+)= input * sigmoid(gate), or input * silu(gate). Each goes on to the end of its last cache line.
  void (*gate_by_sigmoid)(const float* input, const float* gates, int count, bool accumulate, float* output);
  void (*gate_by_silu)(const float* input, const float* gates, int count, bool accumulate, float* output);
  void (*convolve)(const ConvolutionTask& task);
  void (*delta_rule)(const DeltaTask& task);
  void (*attend_bidirectionally)(const BidirectionalTask& task);
  KvKernels kv_f16;
  KvKernels kv_q8;
  // For measuring the machine's limits. The second goes by InputForm, and returns the operations that it did.
  void (*read_through)(const std::byte* memory, std::size_t bytes);
  double (*multiply_idly[kInputFormCount])(int rounds);
};

Kernels kernels_for(Isa isa);

// One source in isa/ defines each of these.
Kernels avx2_kernels();
Kernels avx_vnni_kernels();
Kernels avx512_kernels();
Kernels avx512_bf16_kernels();
Kernels neon_kernels();
Kernels neon_i8mm_kernels();

}  // namespace tickwise::cpu
