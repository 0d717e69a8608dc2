// The instructions that only sm_90a has: tensor copies (TMA), their barriers, and warpgroup matmuls (wgmma).
// A kernel built on them has one warpgroup that loads and others that multiply.
#pragma once

#include "device/cuda/kernels/primitives.cuh"
#include "device/cuda/tensor_map.hpp"

namespace ingot::cuda {

constexpr int kWarpgroupThreads = 128;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// True in the first lane of a whole warp.
__device__ inline bool elected() {
  int first;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(first));
  return first != 0;
}

template <int Registers>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// Named barriers, for a part of the block. Number 0 is that of `__syncthreads`.
__device__ inline void sync_at(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// 0 in a grid that is not paired.
__device__ inline int rank_in_pair() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// In a grid that is paired: for all threads of both blocks.
__device__ inline void sync_pair() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// One thread's place in a ring of buffers. Each has a barrier that tells when it is full, and one that tells
/// when every consumer warp has finished with it. `Paired` blocks fill their rings together, each a half.
template <int Stages, bool Paired = false>
class StageRing {
 public:
  static constexpr int kBytes = 16 * Stages;

  __device__ explicit StageRing(Shared barriers) : barriers_(barriers) {}

  /// By one thread, before a barrier of the whole block. `producers` arrive to fill a stage.
  __device__ void initialize(int producers, int consumer_warps) const {
    for (int i = 0; i < 2 * Stages; ++i) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barriers_ + 8 * i),
                   "r"(i % 2 == 0 ? producers : kBlocks * consumer_warps));
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ int stage() const { return stage_; }
  __device__ Shared full() const { return barriers_ + 16 * stage_; }
  __device__ void advance() {
    if (++stage_ == Stages) stage_ = 0, phase_ ^= 1;
  }

  __device__ void await_empty() const { await(full() + 8, phase_ ^ 1); }
  /// A block must outlive the other's arrivals at its barriers.
  __device__ void drain() {
    for (int i = 0; i < Stages; ++i, advance()) await_empty();
  }
  /// Arrives, and keeps the stage from being full until tensor copies have brought these bytes.
  __device__ void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full()), "r"(bytes)
                 : "memory");
  }
  /// Arrives once this thread's `copy_async`s are done.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full()) : "memory");
  }

  __device__ void await_full() const { await(full(), phase_); }
  /// By a whole warp.
  __device__ void release() const {
    if (threadIdx.x % 32 >= kBlocks) return;
    if constexpr (!Paired) {
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(full() + 8) : "memory");
    } else {
      asm volatile(
          "{ .reg .u32 there;\n"
          "mapa.shared::cluster.u32 there, %0, %1;\n"
          "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(full() + 8),
          "r"(threadIdx.x % 2)
          : "memory");
    }
  }

 private:
  static constexpr int kBlocks = Paired ? 2 : 1;

  __device__ static void await(Shared barrier, int phase) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(barrier),
        "r"(phase)
        : "memory");
  }

  Shared barriers_;
  int stage_ = 0;
  int phase_ = 0;
};

__device__ inline void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts copying the box of `map` that begins at (x, y, z). What lies outside the tensor arrives as zeros.
__device__ inline void copy_box(Shared to, const TensorMap& map, Shared barrier, int x, int y, int z = 0) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z)
      : "memory");
}

/// Likewise, to the same place in both blocks of a pair.
__device__ inline void copy_box_to_pair(Shared to, const TensorMap& map, Shared barrier, int x, int y,
                                        int z = 0) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(uint16_t{3})
      : "memory");
}

/// Orders ordinary accesses to shared memory with those of tensor copies and wgmma.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Stores four 8 x 8 matrices transposed. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ inline void store_fragments_transposed(Shared row, const uint32_t (&r)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(r[0]),
               "r"(r[1]), "r"(r[2]), "r"(r[3])
               : "memory");
}

/// How wgmma finds a swizzled tile. Only a transposed one spans several blocks of 64 columns, which lie
/// `block_bytes` apart.
struct TileDescriptor {
  uint32_t low;

  // In a pair, the address has the block's rank above those bits.
  __device__ explicit TileDescriptor(Shared tile, int block_bytes = 16)
      : low(tile % (1 << 18) / 16 | block_bytes / 16 << 16) {
    asm volatile(
        ""
        : "+r"(low));  // Or the operands would all be worked out before a loop, and fill the registers.
  }

  /// The operand that starts `offset` bytes into the tile.
  __device__ uint64_t at(int offset) const {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62 | uint64_t{8 * kLineBytes / 16} << 32;
    return kSwizzled | (low + offset / 16);
  }
};

/// Keeps the compiler from moving work on these registers across the wgmma fences and waits.
template <class T, int Count>
__device__ void pin(T (&values)[Count]) {
#pragma unroll
  for (T& value : values) {
    if constexpr (std::is_array_v<T>) {
      pin(value);
    } else if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(value)::"memory");
    } else {
      asm volatile("" : "+r"(value)::"memory");
    }
  }
}

__device__ inline void begin_wgmma_group() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void end_wgmma_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for this warp's matmuls, except those of its last `Pending` groups.
template <int Pending>
__device__ void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// An instruction names each of its sums, so macros spell out the lists, by the number of columns.
// clang-format off
#define INGOT_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define INGOT_NAMES_64 INGOT_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define INGOT_NAMES_96 INGOT_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define INGOT_NAMES_128 INGOT_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define INGOT_NAMES_256 INGOT_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95" \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define INGOT_FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define INGOT_SIXTEEN(i) INGOT_FOUR(i), INGOT_FOUR((i) + 4), INGOT_FOUR((i) + 8), INGOT_FOUR((i) + 12)
#define INGOT_SUMS_32 INGOT_SIXTEEN(0)
#define INGOT_SUMS_64 INGOT_SUMS_32, INGOT_SIXTEEN(16)
#define INGOT_SUMS_96 INGOT_SUMS_64, INGOT_SIXTEEN(32)
#define INGOT_SUMS_128 INGOT_SUMS_96, INGOT_SIXTEEN(48)
#define INGOT_SUMS_256 INGOT_SUMS_128, INGOT_SIXTEEN(64), INGOT_SIXTEEN(80), INGOT_SIXTEEN(96), INGOT_SIXTEEN(112)
#define INGOT_WGMMA(N, TYPES, OPERANDS, ...) \
  if constexpr (Columns == (N)) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" INGOT_NAMES_##N "}, " OPERANDS ";" \
                 : INGOT_SUMS_##N : __VA_ARGS__)
#define INGOT_FRAGMENT "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

/// Starts sums[64, Columns] += a[64, 16] * b[Columns, 16]^T in bf16, or = unless `Adds`. Each warp holds 16
/// rows of `a` and of the sums, as for `multiply_add`. `Transposed` means that b is [16, Columns].
template <int Columns, bool Adds = true, bool Transposed = false, int Count>
__device__ void wgmma(float (&sums)[Count], const uint32_t (&a)[4], uint64_t b) {
#define INGOT_CASE(N, A, B, ADDS, TRANSPOSED) \
  INGOT_WGMMA(N, "k16.f32.bf16.bf16", "{" A "}, " B ", " ADDS ", 1, 1, " TRANSPOSED, \
              INGOT_FRAGMENT, "l"(b), "n"(int{Adds}), "n"(int{Transposed}))
  INGOT_CASE(32, "%16,%17,%18,%19", "%20", "%21", "%22");
  INGOT_CASE(64, "%32,%33,%34,%35", "%36", "%37", "%38");
  INGOT_CASE(96, "%48,%49,%50,%51", "%52", "%53", "%54");
  INGOT_CASE(128, "%64,%65,%66,%67", "%68", "%69", "%70");
  INGOT_CASE(256, "%128,%129,%130,%131", "%132", "%133", "%134");
#undef INGOT_CASE
}

/// Likewise for 32 columns of E4M3.
template <int Columns, int Count>
__device__ void wgmma_fp8(float (&sums)[Count], const uint32_t (&a)[4], uint64_t b) {
#define INGOT_CASE(N, A, B) INGOT_WGMMA(N, "k32.f32.e4m3.e4m3", "{" A "}, " B ", 1, 1, 1", INGOT_FRAGMENT, "l"(b))
  INGOT_CASE(32, "%16,%17,%18,%19", "%20");
  INGOT_CASE(64, "%32,%33,%34,%35", "%36");
  INGOT_CASE(96, "%48,%49,%50,%51", "%52");
  INGOT_CASE(128, "%64,%65,%66,%67", "%68");
#undef INGOT_CASE
}

/// In bf16, with `a` in shared memory.
template <int Columns, bool Adds = true, int Count>
__device__ void wgmma(float (&sums)[Count], uint64_t a, uint64_t b) {
  static_assert(Columns == 64);
  INGOT_WGMMA(64, "k16.f32.bf16.bf16", "%32, %33, %34, 1, 1, 0, 0", "l"(a), "l"(b), "n"(int{Adds}));
}
// clang-format on

#endif

}  // namespace ingot::cuda
