// Intel's matrix unit, beside the kernels of AVX-512.
#ifdef __x86_64__

#include <immintrin.h>

#include <utility>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

// GCC 12's intrinsics take no constant from a template, and do not say that they touch memory.

void configure_tiles(const void* config) {
  asm volatile("ldtilecfg (%0)" : : "r"(config) : "memory");
}

void release_tiles() {
  asm volatile("tilerelease");
}

template <int Tile>
void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <int Tile>
void load_tile(const void* from, int64_t row_bytes) {
  asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(Tile), "r"(from), "r"(row_bytes) : "memory");
}

template <int Tile>
void store_tile(void* to, int64_t row_bytes) {
  asm volatile("tilestored %%tmm%c0, (%1,%2)" : : "i"(Tile), "r"(to), "r"(row_bytes) : "memory");
}

template <int Sums, int Inputs, int Weights>
void add_bf16_products() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

/// Of signed inputs and unsigned weights.
template <int Sums, int Inputs, int Weights>
void add_byte_products() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

#include "device/cpu/kernels/tiles.inc"

}  // namespace

constinit const MatrixKernels kAmxKernels{"amx", multiply_codes, multiply_wide, split, multiply_pairs};

}  // namespace ingot::cpu

#endif
