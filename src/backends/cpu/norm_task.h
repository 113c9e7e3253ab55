#pragma once

#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "program/program.h"

namespace tickwise::cpu {

// Kernels take null where a Program has an empty vector.
inline const float* data_or_null(const std::vector<float>& values) {
  return values.empty() ? nullptr : values.data();
}

inline NormTask norm_task(const Norm& norm, int count) {
  return {.weight = data_or_null(norm.weight),
          .bias = data_or_null(norm.bias),
          .count = count,
          .epsilon = norm.epsilon,
          .subtract_mean = norm.kind == Norm::Kind::Layer,
          .accumulate = false,
          .scale = 1};
}

}  // namespace tickwise::cpu
