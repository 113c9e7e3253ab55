#pragma once

#include <arm_neon.h>

#include <cstdint>

namespace tickwise::vector {

// NEON with the dot product extension. The members are described in avx512.h.
struct Neon {
  using Floats = float32x4_t;
  using Ints = int32x4_t;
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 32;
  static constexpr bool kHasBf16Dot = false;
  static constexpr bool kHasPairDot = false;
  static constexpr bool kSumsInHalves = false;

  static Floats splat(float value) { return vdupq_n_f32(value); }
  static Floats load(const float* from) { return vld1q_f32(from); }
  static void store(float* to, Floats values) { vst1q_f32(to, values); }
  static Floats load_f16(const void* from) { return widen_f16(vld1_u16(static_cast<const std::uint16_t*>(from))); }
  static Floats splat_f16(const void* from) { return widen_f16(vld1_dup_u16(static_cast<const std::uint16_t*>(from))); }
  static void store_f16(void* to, Floats values) {
    vst1_u16(static_cast<std::uint16_t*>(to), vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }
  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
  static Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
  static Floats abs(Floats values) { return vabsq_f32(values); }
  static Floats if_less(Floats a, Floats b, Floats then, Floats otherwise) {
    return vbslq_f32(vcltq_f32(a, b), then, otherwise);
  }
  static float sum_lanes(Floats values) { return vaddvq_f32(values); }
  static float max_lane(Floats values) { return vmaxvq_f32(values); }

  static Floats to_floats(Ints values) { return vcvtq_f32_s32(values); }
  static Ints round_to_ints(Floats values) { return vcvtnq_s32_f32(values); }
  static Floats as_floats(Ints bits) { return vreinterpretq_f32_s32(bits); }
  static Ints as_ints(Floats values) { return vreinterpretq_s32_f32(values); }

  static Ints splat(std::int32_t value) { return vdupq_n_s32(value); }
  static Ints load_bytes(const void* from) {
    return vreinterpretq_s32_u8(vld1q_u8(static_cast<const std::uint8_t*>(from)));
  }
  static void store_bytes(void* to, Ints values) {
    vst1q_u8(static_cast<std::uint8_t*>(to), vreinterpretq_u8_s32(values));
  }
  static Ints widen_bytes(const void* from) {
    std::uint32_t word = 0;
    __builtin_memcpy(&word, from, sizeof word);
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(word))));
  }
  static void narrow_to_bytes(void* to, Ints values) {
    const int16x4_t halves = vqmovn_s32(values);
    const int8x8_t bytes = vqmovn_s16(vcombine_s16(halves, halves));
    __builtin_memcpy(to, &bytes, kLanes);
  }
  static Ints widen_byte_pairs(const void* from) {
    return vreinterpretq_s32_u16(vmovl_u8(vld1_u8(static_cast<const std::uint8_t*>(from))));
  }
  static Ints look_up(const void* table, Ints indexes) {
    return vreinterpretq_s32_u8(vqtbl1q_u8(vreinterpretq_u8_s32(load_bytes(table)), vreinterpretq_u8_s32(indexes)));
  }
  static Ints add(Ints a, Ints b) { return vaddq_s32(a, b); }
  static Ints multiply(Ints a, Ints b) { return vmulq_s32(a, b); }
  static Ints shift_left(Ints values, int count) {
    const uint32x4_t bits = vreinterpretq_u32_s32(values);
    return vreinterpretq_s32_u32(count >= 0 ? bits << count : bits >> -count);
  }
  static std::int32_t sum_lanes(Ints values) { return vaddvq_s32(values); }
  static Ints dot_pairs(Ints sum, Ints a, Ints b) {
    const int16x8_t x = vreinterpretq_s16_s32(a);
    const int16x8_t y = vreinterpretq_s16_s32(b);
    return add(sum, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
  static void narrow_to_halves(void* to, Ints values) { vst1_s16(static_cast<std::int16_t*>(to), vmovn_s32(values)); }
  // The first vector's halves come first, since a widening multiply takes one half of a register.
  static Ints pair_up(Ints first, Ints second) {
    return vreinterpretq_s32_s16(vuzp1q_s16(vreinterpretq_s16_s32(first), vreinterpretq_s16_s32(second)));
  }
  static Ints dot_paired(Ints sum, Ints paired, Ints word) {
    const int16x8_t halves = vreinterpretq_s16_s32(paired);
    const int16x8_t factors = vreinterpretq_s16_s32(word);
    return vmlal_high_laneq_s16(vmlal_laneq_s16(sum, vget_low_s16(halves), factors, 0), halves, factors, 1);
  }

  // Both factors are signed. Narrow codes already are, and 8-bit ones lose their zero point on the way.
  template <int Bits>
  struct Dot {
    static Ints start(std::int32_t offset) { return splat(Bits == 8 ? 0 : offset); }
    static Ints step(Ints sum, Ints codes, Ints bytes) {
      return vdotq_s32(sum, as_signed(codes), vreinterpretq_s8_s32(bytes));
    }

    static int8x16_t as_signed(Ints codes) { return vreinterpretq_s8_s32(codes) ^ vdupq_n_s8(Bits == 8 ? -128 : 0); }
  };

 private:
  static Floats widen_f16(uint16x4_t halves) { return vcvt_f32_f16(vreinterpret_f16_u16(halves)); }
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
struct NeonI8mm : Neon {
  static constexpr bool kHasPairDot = true;

  // Dot for two tokens and two steps at once. From begin() to end(), the first sum holds rows 0 and 1 of both tokens
  // and the second rows 2 and 3.
  template <int Bits>
  struct PairDot {
    static void begin(Ints& first, Ints& second) { zip(first, second); }
    // Turns two steps' codes into eight columns of rows 0 and 1, and of rows 2 and 3.
    static void arrange(Ints& even_step, Ints& odd_step) { zip(even_step, odd_step); }
    static Ints load(const std::int8_t* first_token, const std::int8_t* second_token) {
      return vreinterpretq_s32_s8(vcombine_s8(vld1_s8(first_token), vld1_s8(second_token)));
    }
    static Ints step(Ints sum, Ints codes, Ints bytes) {
      return vmmlaq_s32(sum, Dot<Bits>::as_signed(codes), vreinterpretq_s8_s32(bytes));
    }
    static void end(Ints& first, Ints& second) {
      const int32x4x2_t tokens = vuzpq_s32(first, second);
      first = tokens.val[0];
      second = tokens.val[1];
    }

   private:
    static void zip(Ints& a, Ints& b) {
      const int32x4x2_t zipped = vzipq_s32(a, b);
      a = zipped.val[0];
      b = zipped.val[1];
    }
  };
};
#endif

}  // namespace tickwise::vector
