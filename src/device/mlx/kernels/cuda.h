// What paged_attention.h needs of CUDA.
#define INGOT_KERNEL __device__ __forceinline__
#define INGOT_GLOBAL
#define INGOT_UNROLL _Pragma("unroll")

INGOT_KERNEL float value_of_lane(float value, int lane) {
  return __shfl_sync(0xffffffff, value, lane);
}

INGOT_KERNEL float fast_exp(float x) {
  return __expf(x);
}
