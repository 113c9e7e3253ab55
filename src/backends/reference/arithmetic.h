#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "program/program.h"

// The ops' formulas over plain floats, written to be read.
namespace tickwise::reference {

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

float dot(std::span<const float> a, std::span<const float> b);

// sum += factor * term. An empty term adds nothing.
void add(std::span<float> sum, std::span<const float> term, float factor = 1);

// Takes each run of `size` values by itself. Without a norm, nothing changes.
void normalise(std::span<float> values, std::size_t size, const std::optional<Norm>& norm);

void rotate(std::span<float> heads, std::size_t head_size, const Rope& rope, int position);

float sigmoid(float value);

float activate(const Activation& activation, float gate, float up);

// Rounds one token's input as a product with quantised weights does: in each of the type's blocks, to the nearest
// 127th of the largest magnitude. For float weights nothing changes.
void round_to_eight_bits(std::span<float> input, const Matrix& weight);

// A cap of 0 is none.
float softcap(float value, float cap);

// The weight of each expert that a token goes to, by id.
std::vector<std::optional<float>> route(const Experts& op, std::span<const float> logits);

}  // namespace tickwise::reference
