// The instructions that the kernels share, and how they are launched.
#pragma once

#include <cuda_bf16.h>

#include <atomic>
#include <cstdint>

#include "device/cuda/driver.hpp"
#include "plan/plan.hpp"

namespace ingot::cuda {

constexpr unsigned kWholeWarp = 0xffffffff;

struct Grid {
  dim3 blocks;
  bool paired = false;  // in clusters of two, which takes `Queue::wgmma`

  Grid(dim3 blocks) : blocks(blocks) {}
  Grid(int blocks, bool paired = false) : blocks(blocks), paired(paired) {}
};

/// From sm_90 on, a kernel may start while those before it still run, so that it loads weights in their
/// shadow. Every kernel launched here calls `await_previous` before it touches anything that a step writes.
template <auto Kernel, class... Args>
void launch(const Queue& queue, Grid grid, dim3 threads, int shared_bytes, const Args&... args) {
  enum State : uint8_t { unprepared, waits, overlaps };
  static std::atomic<State> states[kMostDevices];
  std::atomic<State>& state = states[queue.device];
  if (state == unprepared)
    state = prepare_kernel(reinterpret_cast<const void*>(Kernel), queue) ? overlaps : waits;
  cudaLaunchAttribute attributes[2]{{.id = cudaLaunchAttributeProgrammaticStreamSerialization},
                                    {.id = cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{grid.blocks,  threads,    static_cast<size_t>(shared_bytes),
                                  queue.stream, attributes, grid.paired ? 2U : state == overlaps ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, Kernel, args...), "launch a kernel");
}

__device__ inline void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// An address in shared memory.
using Shared = uint32_t;

__device__ inline Shared shared_address(const void* pointer) {
  return static_cast<Shared>(__cvta_generic_to_shared(pointer));
}

/// A line is 64 bf16 values of a row in shared memory. Its 16-byte pieces are swizzled by its place among
/// eight lines, as wgmma expects, and so that `load_fragments` meets no bank conflict.
constexpr int kLineBytes = 128;

__device__ inline int line_piece(int line, int piece) {
  return line * kLineBytes + (piece ^ line % 8) * 16;
}

/// Starts a copy of 16 bytes.
__device__ inline void copy_async(Shared to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

/// Writes zeros instead unless `wanted`.
__device__ inline void copy_async_or_zero(Shared to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0)
               : "memory");
}

/// For bytes that are read once. L2 drops them before anything else, and so keeps the small arrays and the
/// code that every kernel waits for.
__device__ inline uint64_t read_once() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

/// The same address, but no longer a sum with a warp-wide term. ptxas 13.0 makes an illegal instruction of a
/// copy that has both such a sum and a policy.
__device__ inline Shared lanes_own(Shared address) {
  return min(address, Shared{INT32_MAX});
}

/// `copy_async` of bytes that are `read_once`, to a constant offset from `lanes_own`.
__device__ inline void stream_async(Shared to, const void* from) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "l"(read_once())
               : "memory");
}

__device__ inline void stream_async_or_zero(Shared to, const void* from, bool wanted) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(to),
               "l"(from), "r"(wanted ? 16 : 0), "l"(read_once())
               : "memory");
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ inline void end_copy_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for this thread's copies, except those of its last `Pending` groups.
template <int Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ inline void load_fragments(uint32_t (&r)[4], Shared row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

__device__ inline void load_fragments_transposed(uint32_t (&r)[4], Shared row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

/// c[16, 8] += a[16, 16] * b[16, 8] in bf16. Lane l holds rows l / 4 and l / 4 + 8 of c, two columns of each
/// from 2 * (l % 4) on.
__device__ inline void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A "pair" is two bf16 values in a word, the first in its low half.

__device__ inline uint32_t make_pair(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ inline float2 split_pair(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

__device__ inline uint32_t pair_fma(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

/// Of an `Operand`.
template <class Rows>
__device__ float value_at(const Rows& rows, int64_t index) {
  return rows.f32 != nullptr ? rows.f32[index] : split_pair(rows.bf16[index]).x;
}

/// The cosine and the sine of `position * frequency`.
__device__ inline float2 cos_sin(float position, float frequency) {
  // The fast sine is accurate only near zero, so whole turns are removed first, with 2 pi in two parts.
  const float angle = __fmul_rn(position, frequency);
  const float turns = rintf(angle * 0.15915494F);
  float2 result;
  __sincosf(fmaf(turns, 1.7484555e-7F, fmaf(turns, -6.2831855F, angle)), &result.y, &result.x);
  return result;
}

/// (word & mask) | fill, in one instruction.
__device__ inline uint32_t mask_and_fill(uint32_t word, uint32_t mask, uint32_t fill) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(fill));
  return result;
}

constexpr uint32_t kPairOfOnes = 0x3f803f80;

/// Signed bytes 0 and 2, exactly: 128 plus the low seven bits, less 128 or, by the sign bit, 256.
__device__ inline uint32_t pair_from_bytes(uint32_t word) {
  return pair_fma(mask_and_fill(word, 0x007f007f, 0x43004300), kPairOfOnes,
                  mask_and_fill(word, 0x00800080, 0xc300c300));
}

/// By a whole warp. The shuffle keeps ptxas from working the value out again in every round of a loop.
__device__ inline int kept(int value) {
  return __shfl_sync(kWholeWarp, value, threadIdx.x % 32);
}

/// The same in all lanes, in a way that the compiler can see.
__device__ inline int uniform(int value) {
  return __shfl_sync(kWholeWarp, value, 0);
}

/// Over each aligned run of `Lanes` lanes.
template <int Lanes = 32, class T>
__device__ T lane_sum(T value) {
#pragma unroll
  for (int step = Lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}

/// Likewise, but neighbours are added first. A thread may then hold several of the terms.
template <int Lanes>
__device__ float pairwise_sum(float value, unsigned lanes = kWholeWarp) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) value += __shfl_xor_sync(lanes, value, step);
  return value;
}

template <int Lanes = 32, class T>
__device__ T lane_max(T value) {
#pragma unroll
  for (int step = Lanes / 2; step > 0; step /= 2)
    value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

/// Gives every thread the result of `reduce`, a warp-wide reduction for which 0 changes nothing.
template <class T, class Reduce>
__device__ T over_block(T value, Reduce reduce) {
  __shared__ T warps[32];
  value = reduce(value);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : T{0};
  __syncthreads();
  return reduce(value);
}

template <class T>
__device__ T block_sum(T value) {
  return over_block(value, [](T x) { return lane_sum(x); });
}

/// In a block of 1,024 threads: the sum of the values of all threads before this one, and in `total` of all
/// threads.
__device__ inline uint64_t sum_before(uint64_t value, uint64_t& total) {
  __shared__ uint64_t warp_sums[32];
  const int lane = threadIdx.x % 32;
  uint64_t sum = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const uint64_t earlier = __shfl_up_sync(kWholeWarp, sum, step);
    if (lane >= step) sum += earlier;
  }
  if (lane == 31) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  const uint64_t own = warp_sums[lane];
  total = lane_sum(own);
  sum += lane_sum(lane < threadIdx.x / 32 ? own : 0);
  return sum - value;
}

/// Maps floats to integers of the same order, with NaN above all.
__device__ inline uint32_t ordinal_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // The sum makes every NaN and zero positive.
  return bits ^ (static_cast<int32_t>(bits) < 0 ? 0xffffffff : 0x80000000);
}

__device__ inline float from_ordinal(uint32_t ordinal) {
  return __uint_as_float(ordinal ^ (static_cast<int32_t>(ordinal) < 0 ? 0x80000000 : 0xffffffff));
}

/// Whether this block is the last of `count` to get here, and so sees what the others wrote. `arrivals`
/// starts at zero and ends so.
__device__ inline bool arrives_last(int32_t* arrivals, int count) {
  __syncthreads();
  int earlier = -1;
  if (threadIdx.x == 0) {  // The barriers extend this release and acquire to the whole block.
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(arrivals), "r"(count - 1)
                 : "memory");
  }
  return __syncthreads_or(earlier == count - 1) != 0;
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float kLog2E = 1.442695F;

/// 1 / (1 + 2^x).
__device__ inline float logistic(float x) {
  x = 1 + fast_exp2(x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float sigmoid(float x) {
  return logistic(-kLog2E * x);
}

/// The activations of a gated pair as one formula with no branch: `g * sigmoid(g * (a + b * g * g)) * up`.
/// That covers gelu_tanh, since (1 + tanh(y)) / 2 is sigmoid(2y).
class GatedActivation {
 public:
  __device__ GatedActivation(Activation activation, float limit) {
    if (activation == Activation::gelu_tanh) a_ = -kLog2E * 1.5957691F, b_ = -kLog2E * 0.0713548F;
    if (activation == Activation::clamped_swiglu) a_ = -kLog2E * 1.702F, limit_ = limit, shift_ = 1;
  }

  __device__ float operator()(float gate, float up) const {
    gate = capped(gate);
    up = shift_ - capped(-capped(up));
    return logistic(gate * fmaf(b_ * gate, gate, a_)) * (gate * up);
  }

 private:
  /// Unlike `fminf`, it keeps a NaN.
  __device__ float capped(float x) const {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit_));
    return x;
  }

  float a_ = -kLog2E;
  float b_ = 0;
  float limit_ = INFINITY;
  float shift_ = 0;
};

/// What `Activation::relu` makes of a value that is its own gate. It keeps a NaN.
__device__ inline float squared_relu(float x) {
  return x < 0 ? 0 : x * x;
}

/// `activation(gate) * x`, but not for relu.
__device__ inline float activate(Activation activation, float gate, float x, float limit = 0) {
  return activation == Activation::sigmoid ? sigmoid(gate) * x : GatedActivation(activation, limit)(gate, x);
}

/// `cap * tanh(x / cap)`, unless the cap is 0.
__device__ inline float soft_capped(float x, float cap) {
  return cap != 0 ? fmaf(2 * cap, logistic(__fdividef(-2 * kLog2E, cap) * x), -cap) : x;
}

}  // namespace ingot::cuda
