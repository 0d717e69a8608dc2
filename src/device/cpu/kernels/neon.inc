// The vector layer of NEON with the dot product.

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));

constexpr int kFloatTileRows = 5;
constexpr int kFloatTileStrips = 2;
template <int Bits>
constexpr int kQuantizedTileRows = 8;

inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

inline Floats load_f16(const void* from) {
  return Floats(vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(static_cast<const uint8_t*>(from)))));
}

inline void store_f16(void* to, Floats x) {
  vst1_u8(static_cast<uint8_t*>(to), vreinterpret_u8_f16(vcvt_f16_f32(float32x4_t(x))));
}

inline Ints load_int8(const void* from) {
  int32_t word = 0;
  __builtin_memcpy(&word, from, sizeof(word));
  return Ints(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word))))));
}

inline void store_int8(void* to, Ints x) {
  const int16x4_t halves = vmovn_s32(int32x4_t(x));
  const int32_t word = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0);
  __builtin_memcpy(to, &word, sizeof(word));
}

inline Floats load_fp8(const void* from) {
  int32_t word = 0;
  __builtin_memcpy(&word, from, sizeof(word));
  const int16x4_t codes = vget_low_s16(vshll_n_s8(vreinterpret_s8_s32(vdup_n_s32(word)), 7));
  return Floats(vcvt_f32_f16(vreinterpret_f16_s16(vbic_s16(codes, vdup_n_s16(0x4000)))));
}

inline Ints look_up(Ints table, Ints indices) {
  return Ints(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(indices)));
}

/// sdot takes signed bytes, so 8-bit codes are centred.
template <int Bits>
class BlockDot {
 public:
  static constexpr int kCentre = Bits == 8 ? 128 : 0;

  static uint32_t start_of(int first, int second) { return first + second; }
  void start(Ints starts) { sum_ = int32x4_t(starts); }

  void add(Ints codes, int32_t x) {
    // The intrinsic wants a whole vector, which compilers would spend an instruction on filling.
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum_) : "w"(int8x16_t(codes) ^ vdupq_n_s8(-kCentre)), "w"(__builtin_bit_cast(float, x)));
  }

  Ints total() const { return Ints(sum_); }

 private:
  int32x4_t sum_{};
};
