// What paged_attention.h needs of Metal.
#define INGOT_KERNEL METAL_FUNC
#define INGOT_GLOBAL device
#define INGOT_UNROLL _Pragma("clang loop unroll(full)")

METAL_FUNC float value_of_lane(float value, int lane) {
  return metal::simd_shuffle(value, ushort(lane));
}

METAL_FUNC float fast_exp(float x) {
  return metal::fast::exp(x);
}
