#ifdef __x86_64__

#include <immintrin.h>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));

constexpr int kFloatTileRows = 6;
constexpr int kFloatTileStrips = 1;
template <int Bits>
constexpr int kQuantizedTileRows = Bits <= 4 ? 6 : 4;

Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

Floats load_f16(const void* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}

void store_f16(void* to, Floats x) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

Ints load_int8(const void* from) {
  return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(from))));
}

void store_int8(void* to, Ints x) {
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  _mm_storel_epi64(static_cast<__m128i*>(to), _mm_packs_epi16(halves, halves));
}

Floats load_fp8(const void* from) {
  const __m128i codes = _mm_cvtepi8_epi16(_mm_loadl_epi64(static_cast<const __m128i*>(from)));
  return _mm256_cvtph_ps(_mm_slli_epi16(codes, 7) & _mm_set1_epi16(~0x4000));
}

Ints look_up(Ints table, Ints indices) {
  return Ints(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
}

/// maddubs saturates at int16, and activations are at most 127 in size. A whole block of 4-bit codes fits:
/// 16 * 15 * 127. One pair of 6-bit codes does, and one of 8-bit codes once they are centred. Sums of
/// small levels may wrap around, but with their start they end within 16 * 16 * 127, or 8 * 32 * 127.
template <int Bits>
class BlockDot {
 public:
  static constexpr int kCentre = Bits == 8 ? 128 : 0;

  static uint32_t start_of(int first, int second) {
    return (first & 0xffff) | static_cast<uint32_t>(second) << 16;
  }
  void start(Ints starts) { sum_ = __m256i(starts); }

  void add(Ints codes, int32_t inputs) {
    const Ints x = Ints{} + inputs;
    if constexpr (Bits <= 4) {
      sum_ = _mm256_add_epi16(sum_, _mm256_maddubs_epi16(__m256i(codes), __m256i(x)));
    } else if constexpr (Bits < 8) {
      sum_ = _mm256_add_epi32(sum_, widen(_mm256_maddubs_epi16(__m256i(codes), __m256i(x))));
    } else {
      const __m256i centred = __m256i(codes) ^ _mm256_set1_epi8(-128);
      const __m256i signed_x = _mm256_sign_epi8(__m256i(x), centred);
      sum_ = _mm256_add_epi32(sum_, widen(_mm256_maddubs_epi16(_mm256_abs_epi8(centred), signed_x)));
    }
    asm volatile("" : "+x"(sum_));  // Otherwise compilers regroup the sums, and run out of registers.
  }

  Ints total() const { return Ints(Bits <= 4 ? widen(sum_) : sum_); }

 private:
  static __m256i widen(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

  __m256i sum_{};
};

}  // namespace
}  // namespace ingot::cpu

#include "device/cpu/kernels/table.inc"

constinit const ingot::cpu::Kernels ingot::cpu::kAvx2Kernels = make_table("avx2");

#endif
