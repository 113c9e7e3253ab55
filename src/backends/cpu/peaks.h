#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/weights.h"
#include "program/backend.h"

namespace tickwise::cpu {

// Reads the weights themselves, which costs no memory, and multiplies with the instruction that most of them use.
Peaks measure_peaks(const Program& program, const Weights& weights, const Kernels& kernels, ThreadPool& pool);

}  // namespace tickwise::cpu
