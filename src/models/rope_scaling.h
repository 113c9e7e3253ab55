#pragma once

#include <optional>
#include <span>

#include "program/program.h"

// The arithmetic of each kind of RoPE, as transformers does it, in F32 where it does.
namespace tickwise {

// For `values` of a head, with Pairing::Halves.
Rope plain_rope(int values, double base);

void scale_linearly(Rope& rope, double factor);

// One for each pair.
void divide_frequencies(Rope& rope, std::span<const float> divisors);

struct Llama3Scaling {
  double factor = 1;
  int original_context = 0;
  double few_turns = 0;
  double many_turns = 0;
};

// Pairs that turn often within the original context are kept, those that turn seldom are slowed.
void scale_llama3(Rope& rope, const Llama3Scaling& scaling);

struct Yarn {
  double base = 0;
  double factor = 1;
  int original_context = 0;
  std::optional<double> amplitude;
  std::optional<double> many_turns;
  std::optional<double> few_turns;
  std::optional<bool> whole_pairs;
};

double yarn_amplitude(double factor, double strength);

// As llama3, but the blend is linear in the pair's index, and attention is sharpened.
void scale_yarn(Rope& rope, const Yarn& yarn);

// The same for the short factors and the long ones. The original context is at least 2.
double long_rope_amplitude(double factor, int original_context);

}  // namespace tickwise
