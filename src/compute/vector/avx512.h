#pragma once

#include <immintrin.h>

#include <cstdint>

namespace tickwise::vector {

// The vector layer: what kernels need from an instruction set, beyond the + - * / that its float type already has.
// Include it only in a source that is compiled for that instruction set. Avx2 and Neon have the same members.
struct Avx512 {
  using Floats = __m512;
  using Ints = __m512i;
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr bool kHasBf16Dot = false;
  static constexpr bool kHasPairDot = false;
  static constexpr bool kSumsInHalves = false;  // Bytes multiply only into 16-bit sums, as in avx2.h.

  static Floats splat(float value) { return _mm512_set1_ps(value); }
  static Floats load(const float* from) { return _mm512_loadu_ps(from); }
  static void store(float* to, Floats values) { _mm512_storeu_ps(to, values); }
  static Floats load_f16(const void* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  static Floats splat_f16(const void* from) { return splat(_cvtsh_ss(*static_cast<const std::uint16_t*>(from))); }
  static void store_f16(void* to, Floats values) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  // NaN where b is.
  static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  static Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
  static Floats abs(Floats values) { return _mm512_abs_ps(values); }
  // a < b ? then : otherwise
  static Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
  }
  static float sum_lanes(Floats values) { return _mm512_reduce_add_ps(values); }
  static float max_lane(Floats values) { return _mm512_reduce_max_ps(values); }

  static Floats to_floats(Ints values) { return _mm512_cvtepi32_ps(values); }
  static Ints round_to_ints(Floats values) { return _mm512_cvtps_epi32(values); }
  static Floats as_floats(Ints bits) { return _mm512_castsi512_ps(bits); }
  static Ints as_ints(Floats values) { return _mm512_castps_si512(values); }

  static Ints splat(std::int32_t value) { return _mm512_set1_epi32(value); }
  static Ints load_bytes(const void* from) { return _mm512_loadu_si512(from); }
  static void store_bytes(void* to, Ints values) { _mm512_storeu_si512(to, values); }
  // One signed byte to each lane, and back.
  static Ints widen_bytes(const void* from) {
    return _mm512_cvtepi8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  static void narrow_to_bytes(void* to, Ints values) {
    _mm_storeu_si128(static_cast<__m128i*>(to), _mm512_cvtsepi32_epi8(values));
  }
  // Two unsigned bytes to each lane, as 16-bit halves.
  static Ints widen_byte_pairs(const void* from) {
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  // Each byte, which is below 16, picks one of the table's bytes.
  static Ints look_up(const void* table, Ints indexes) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(static_cast<const __m128i*>(table))), indexes);
  }
  static Ints add(Ints a, Ints b) { return _mm512_add_epi32(a, b); }
  static Ints multiply(Ints a, Ints b) { return _mm512_mullo_epi32(a, b); }
  // A negative count shifts right.
  static Ints shift_left(Ints values, int count) {
    return count >= 0 ? _mm512_slli_epi32(values, count) : _mm512_srli_epi32(values, -count);
  }
  static std::int32_t sum_lanes(Ints values) { return _mm512_reduce_add_epi32(values); }
  // sum + the dot product of each lane's two signed 16-bit halves.
  // With the intrinsics for this and Dot::step, GCC keeps each sum twice, as two vector types, and spills them.
  static Ints dot_pairs(Ints sum, Ints a, Ints b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
  // The low 16 bits of each lane, stored in order, or beside those of another vector for dot_paired.
  static void narrow_to_halves(void* to, Ints values) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtepi32_epi16(values));
  }
  static Ints pair_up(Ints first, Ints second) {
    const Ints low_halves = _mm512_set4_epi32(0x0D0C0000, 0x09080000, 0x05040000, 0x01000000);
    return _mm512_mask_shuffle_epi8(first, 0xCCCCCCCCCCCCCCCC, second, low_halves);
  }
  // dot_pairs of what pair_up made with one word in every lane.
  static Ints dot_paired(Ints sum, Ints paired, Ints word) { return dot_pairs(sum, paired, word); }

  // An exact dot product, in each lane, of up to 32 unsigned codes of `Bits` bits with signed bytes, four at a time.
  // `offset` is added to it, and is the term that takes the codes' zero point out.
  template <int Bits>
  struct Dot {
    static Ints start(std::int32_t offset) { return splat(offset); }
    static Ints step(Ints sum, Ints codes, Ints bytes) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(bytes));
      return sum;
    }
  };
};

#if defined(__AVX512BF16__)
struct Avx512Bf16 : Avx512 {
  static constexpr bool kHasBf16Dot = true;

  static void store_bf16(void* to, Floats values) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values)));
  }
  // sum + the dot product of each lane's two BF16 halves.
  static Floats dot_bf16(Floats sum, Ints a, Ints b) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
  }
};
#endif

}  // namespace tickwise::vector
