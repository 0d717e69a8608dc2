// What the kernels need of CUDA.
#define INGOT_KERNEL __device__ __forceinline__
#define INGOT_GLOBAL
#define INGOT_UNROLL _Pragma("unroll")

INGOT_KERNEL float value_of_lane(float value, int lane) {
  return __shfl_sync(0xffffffff, value, lane);
}

INGOT_KERNEL float fast_exp(float x) {
  return __expf(x);
}

INGOT_KERNEL float inverse_root(float x) {
  return rsqrtf(x);
}

INGOT_KERNEL float sine(float x) {
  return sinf(x);
}

INGOT_KERNEL float cosine(float x) {
  return cosf(x);
}

INGOT_KERNEL bool is_finite(float x) {
  return (__float_as_uint(x) & 0x7f800000) != 0x7f800000;
}

INGOT_KERNEL float not_a_number() {
  return __uint_as_float(0x7fc00000);
}
