// The vector layer of AVX-512 with VNNI.

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

constexpr int kFloatTileRows = 8;
constexpr int kFloatTileStrips = 1;
template <int Bits>
constexpr int kQuantizedTileRows = 8;

// The unmasked conversions make GCC 12 warn of an uninitialized value in its own header.
constexpr __mmask16 kAllLanes = 0xffff;

inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

inline Floats load_f16(const void* from) {
  return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_loadu_si256(static_cast<const __m256i*>(from)));
}

inline void store_f16(void* to, Floats x) {
  _mm256_storeu_si256(static_cast<__m256i*>(to),
                      _mm512_maskz_cvtps_ph(kAllLanes, x, _MM_FROUND_TO_NEAREST_INT));
}

inline Ints load_int8(const void* from) {
  return Ints(_mm512_maskz_cvtepi8_epi32(kAllLanes, _mm_loadu_si128(static_cast<const __m128i*>(from))));
}

inline void store_int8(void* to, Ints x) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm512_maskz_cvtsepi32_epi8(kAllLanes, __m512i(x)));
}

inline Floats load_fp8(const void* from) {
  const __m256i codes = _mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_slli_epi16(codes, 7) & _mm256_set1_epi16(~0x4000));
}

inline Ints look_up(Ints table, Ints indices) {
  return Ints(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
}

template <int Bits>
class BlockDot {
 public:
  static constexpr int kCentre = 0;

  static uint32_t start_of(int first, int second) { return first + second; }
  void start(Ints starts) { sum_ = starts; }

  void add(Ints codes, int32_t x) {
    // GCC 12 copies the sum to another register and back around each use of the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum_) : "v"(codes), "v"(Ints{} + x));
  }

  Ints total() const { return sum_; }

 private:
  Ints sum_{};
};
