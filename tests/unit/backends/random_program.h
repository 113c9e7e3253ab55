#pragma once

#include <deque>
#include <random>
#include <span>
#include <vector>

#include "compute/isa.h"
#include "program/program.h"
#include "tickwise/token.h"

namespace tickwise::test {

// The instruction sets of the CPU back end that this processor runs. Throws when there is none.
std::vector<Isa> tuned_isas();

// Makes random weights, and owns their bytes.
class RandomWeights {
 public:
  explicit RandomWeights(unsigned seed) : random_(seed) {}

  // Quantised types get random codes, so every bit of a block matters. A product keeps its input's magnitude.
  Matrix matrix(TensorType type, int rows, int columns);
  // A quantised type but INT4, with runs of the least and the largest codes and scales.
  Matrix extreme_matrix(TensorType type, int rows, int columns);
  Matrix int4_matrix(int rows, int columns, int group_columns, TensorType scale_type);
  std::vector<float> values(int count, float mean, float deviation);
  std::vector<Token> tokens(int count, int vocabulary);

 private:
  std::span<std::byte> bytes(std::size_t count);
  // Sets the blocks' factors.
  Matrix of_blocks(TensorType type, int rows, int columns, std::span<std::byte> blocks);

  std::mt19937 random_;
  std::deque<std::vector<std::byte>> bytes_;
};

struct Shape {
  TensorType type = TensorType::F32;
  int width = 72;
  int hidden = 100;
  int heads = 6;
  int kv_heads = 2;
  int head_size = 16;
  int vocabulary = 75;
  int window = 0;  // Of the first layer.
};

// Two transformer layers with biases and head norms. The first pairs RoPE by halves, the second by neighbours.
Program random_program(RandomWeights& weights, const Shape& shape);

}  // namespace tickwise::test
