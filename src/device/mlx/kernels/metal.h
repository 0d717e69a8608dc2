// What the kernels need of Metal.
#define INGOT_KERNEL METAL_FUNC
#define INGOT_GLOBAL device
#define INGOT_UNROLL _Pragma("clang loop unroll(full)")

METAL_FUNC float value_of_lane(float value, int lane) {
  return metal::simd_shuffle(value, ushort(lane));
}

METAL_FUNC float fast_exp(float x) {
  return metal::fast::exp(x);
}

METAL_FUNC float inverse_root(float x) {
  return metal::precise::rsqrt(x);
}

METAL_FUNC float sine(float x) {
  return metal::precise::sin(x);
}

METAL_FUNC float cosine(float x) {
  return metal::precise::cos(x);
}

METAL_FUNC bool is_finite(float x) {
  return (as_type<uint>(x) & 0x7f800000) != 0x7f800000;
}

METAL_FUNC float not_a_number() {
  return as_type<float>(0x7fc00000U);
}
