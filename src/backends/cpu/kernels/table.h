#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/bidirectional.h"
#include "backends/cpu/kernels/delta_rule.h"
#include "backends/cpu/kernels/limits.h"
#include "backends/cpu/kernels/matmul.h"

// Instantiates the kernels for one vector layer.
namespace tickwise::cpu {

template <class V, TensorType... Types>
void set_products(Kernels& kernels) {
  ((kernels.multiply[static_cast<int>(Types)] = multiply<V, Types>), ...);
}

template <class V, InputForm... Forms>
void set_forms(Kernels& kernels) {
  ((kernels.encode[static_cast<int>(Forms)] = encode<V, Forms>), ...);
  ((kernels.multiply_idly[static_cast<int>(Forms)] = multiply_idly<V, Forms>), ...);
}

template <class V>
void set_quantized_products(Kernels& kernels) {
  set_forms<V, InputForm::Int8x32, InputForm::Int8x256>(kernels);
  using enum TensorType;
  set_products<V, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K, Q4_1, Q5_1, Q2_K, Q3_K, IQ4_NL, IQ4_XS, MXFP4, INT4>(kernels);
}

template <class V>
void set_attention(Kernels& kernels) {
  kernels.kv_f16 = {write_to_cache<V, KvF16<V>>, attend<V, KvF16<V>>, fold_records<V>};
  kernels.kv_q8 = {write_to_cache<V, KvQ8<V>>, attend<V, KvQ8<V>>, fold_records<V>};
}

template <class V>
Kernels make_kernels() {
  Kernels kernels{};
  set_forms<V, InputForm::F32>(kernels);
  set_products<V, TensorType::F32, TensorType::F16, TensorType::BF16>(kernels);
  set_quantized_products<V>(kernels);
  kernels.normalize = normalize<V>;
  kernels.sum_rows = sum_rows<V>;
  kernels.rotate_halves = rotate<V, false>;
  kernels.rotate_adjacent = rotate<V, true>;
  kernels.gate_by_sigmoid = apply_gate<V, false>;
  kernels.gate_by_silu = apply_gate<V, true>;
  kernels.convolve = convolve<V>;
  kernels.delta_rule = delta_rule<V>;
  kernels.attend_bidirectionally = attend_bidirectionally<V>;
  set_attention<V>(kernels);
  kernels.read_through = read_through<V>;
  return kernels;
}

}  // namespace tickwise::cpu
