#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compute/isa.h"
#include "models/model.h"
#include "program/backend.h"

namespace tickwise::test {

// What transformers gave for one prompt: a row of logits for each of `positions`.
struct Recording {
  std::vector<Token> tokens;
  std::vector<int> positions;
  std::vector<int> columns;  // The tokens whose logits were kept. Empty for all.
  std::vector<float> logits;
  std::vector<float> logits_without_windows;  // Empty for a model that has none.
  // The last row under changes to the language model's settings, by those changes in JSON.
  std::map<std::string, std::vector<float>> variants;
};

Recording read_recording(const std::filesystem::path& path);

// Isa::Scalar is the reference back end.
std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options, Isa isa);

// Runs the prompt in chunks that end at the recorded positions, and returns logits laid out as the recorded ones.
std::vector<float> logits_for(const Recording& recording, const Program& program, Isa isa,
                              KvType kv_type = KvType::F16);

// The rows that the program yields for one whole input. The pages and the slot are filled in.
std::vector<float> rows_for(Segment segment, const Program& program, Isa isa);

// Bounds on worst_row_error, by the coarsest rounding on the way. Each is about twice the worst that was measured.
inline constexpr double kF16Cache = 0.004;
inline constexpr double kBf16Activations = 0.04;
inline constexpr double kEightBits = 0.1;

double tolerance(const Program& program, Isa isa);

// The root mean square of the difference over the standard deviation of `expected`, in the worst of the rows.
double worst_row_error(std::span<const float> actual, std::span<const float> expected, std::size_t rows);

}  // namespace tickwise::test
