#pragma once

#include <immintrin.h>

#include <cstdint>

namespace tickwise::vector {

// The members are described in avx512.h.
struct Avx2 {
  using Floats = __m256;
  using Ints = __m256i;
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr bool kHasBf16Dot = false;
  static constexpr bool kHasPairDot = false;
  static constexpr bool kSumsInHalves = true;

  static Floats splat(float value) { return _mm256_set1_ps(value); }
  static Floats load(const float* from) { return _mm256_loadu_ps(from); }
  static void store(float* to, Floats values) { _mm256_storeu_ps(to, values); }
  static Floats load_f16(const void* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  static Floats splat_f16(const void* from) { return splat(_cvtsh_ss(*static_cast<const std::uint16_t*>(from))); }
  static void store_f16(void* to, Floats values) {
    _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
  static Floats abs(Floats values) { return _mm256_andnot_ps(splat(-0.0F), values); }
  static Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
  }
  static float sum_lanes(Floats values) {
    __m128 half = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
  }
  static float max_lane(Floats values) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
  }

  static Floats to_floats(Ints values) { return _mm256_cvtepi32_ps(values); }
  static Ints round_to_ints(Floats values) { return _mm256_cvtps_epi32(values); }
  static Floats as_floats(Ints bits) { return _mm256_castsi256_ps(bits); }
  static Ints as_ints(Floats values) { return _mm256_castps_si256(values); }

  static Ints splat(std::int32_t value) { return _mm256_set1_epi32(value); }
  static Ints load_bytes(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
  static void store_bytes(void* to, Ints values) { _mm256_storeu_si256(static_cast<__m256i*>(to), values); }
  static Ints widen_bytes(const void* from) { return _mm256_cvtepi8_epi32(_mm_loadu_si64(from)); }
  static void narrow_to_bytes(void* to, Ints values) {
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    _mm_storeu_si64(to, _mm_packs_epi16(halves, halves));
  }
  static Ints widen_byte_pairs(const void* from) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  static Ints look_up(const void* table, Ints indexes) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(table))),
                               indexes);
  }
  static Ints add(Ints a, Ints b) { return _mm256_add_epi32(a, b); }
  static Ints multiply(Ints a, Ints b) { return _mm256_mullo_epi32(a, b); }
  static Ints shift_left(Ints values, int count) {
    return count >= 0 ? _mm256_slli_epi32(values, count) : _mm256_srli_epi32(values, -count);
  }
  static std::int32_t sum_lanes(Ints values) {
    __m128i half = _mm_add_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    half = _mm_add_epi32(half, _mm_unpackhi_epi64(half, half));
    return _mm_cvtsi128_si32(half) + _mm_extract_epi32(half, 1);
  }
  // Holds a running sum in a register here. GCC would otherwise make all the products first, and spill them.
  static Ints settle(Ints sum) {
    asm("" : "+x"(sum));
    return sum;
  }
  static Ints dot_pairs(Ints sum, Ints a, Ints b) { return settle(add(sum, _mm256_madd_epi16(a, b))); }
  static void narrow_to_halves(void* to, Ints values) {
    const Ints low = values & splat(0xFFFF);
    _mm_storeu_si128(static_cast<__m128i*>(to),
                     _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
  }
  static Ints pair_up(Ints first, Ints second) { return _mm256_blend_epi16(first, shift_left(second, 16), 0xAA); }
  // In a loop, GCC would add into another register and move the sum back.
  static Ints dot_paired(Ints sum, Ints paired, Ints word) {
    asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(paired, word)));
    return sum;
  }

  // AVX2 multiplies bytes into saturating 16-bit sums of two. Narrow codes stay in those halves for some steps.
  static Ints step_in_halves(Ints halves, Ints codes, Ints bytes) {
    return settle(_mm256_add_epi16(halves, _mm256_maddubs_epi16(codes, bytes)));
  }
  static Ints shift_halves_right(Ints halves, int count) { return _mm256_srai_epi16(halves, count); }
  // The two halves of a lane after four steps of these bytes with codes that are all -32.
  static std::int32_t offset_in_halves(const std::int8_t* bytes) {
    __m128i halves = _mm_maddubs_epi16(_mm_set1_epi8(32), _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
    halves = _mm_add_epi16(halves, _mm_unpackhi_epi64(halves, halves));
    halves = _mm_add_epi16(halves, _mm_srli_epi64(halves, 32));
    return _mm_cvtsi128_si32(_mm_sub_epi16(_mm_setzero_si128(), halves));
  }

  // With 8-bit codes even one step overflows, unless the zero point goes first and the sign moves to the other factor.
  template <int Bits>
  struct Dot {
    static_assert(Bits == 8, "narrower codes go through step_in_halves");

    static Ints start(std::int32_t /*offset*/) { return _mm256_setzero_si256(); }
    static Ints step(Ints sum, Ints codes, Ints bytes) {
      const Ints centered = codes ^ _mm256_set1_epi8(-128);
      return dot_pairs(sum, _mm256_maddubs_epi16(_mm256_abs_epi8(centered), _mm256_sign_epi8(bytes, centered)),
                       _mm256_set1_epi16(1));
    }
  };
};

#if defined(__AVXVNNI__)
struct AvxVnni : Avx2 {
  static constexpr bool kSumsInHalves = false;

  static Ints dot_pairs(Ints sum, Ints a, Ints b) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
  static Ints dot_paired(Ints sum, Ints paired, Ints word) { return dot_pairs(sum, paired, word); }

  template <int Bits>
  struct Dot {
    static Ints start(std::int32_t offset) { return splat(offset); }
    static Ints step(Ints sum, Ints codes, Ints bytes) {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(bytes));
      return sum;
    }
  };
};
#endif

}  // namespace tickwise::vector
