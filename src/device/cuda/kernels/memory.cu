#include "device/cuda/kernels/memory.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kReadsEach = 8;

__global__ void copy_kernel(const PageCopy* copies, const PagedCache* caches) {
  await_previous();
  const PageCopy copy = copies[blockIdx.x];
  const PagedCache cache = caches[blockIdx.y];
  if (cache.group != copy.group) return;
  const auto* from = reinterpret_cast<const uint4*>(cache.data + copy.from * cache.page_bytes());
  auto* to = reinterpret_cast<uint4*>(cache.data + copy.to * cache.page_bytes());
  for (int i = blockIdx.z * kThreads + threadIdx.x; i < cache.page_bytes() / 16; i += gridDim.z * kThreads)
    to[i] = from[i];
}

__global__ void read_kernel(uint4* data) {
  await_previous();
  uint32_t seen = 0;
  const uint4* own = data + int64_t{blockIdx.x} * kThreads * kReadsEach + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kReadsEach; ++i) {
    const uint4 piece = __ldcg(own + i * kThreads);
    seen |= piece.x | piece.y | piece.z | piece.w;
  }
  if (seen != 0) data->x = seen;  // Never true, but the compiler cannot know.
}

}  // namespace

void copy_pages(const Queue& queue, const PageCopy* copies, int copy_count, const PagedCache* caches,
                int cache_count) {
  launch<copy_kernel>(queue, dim3(copy_count, cache_count, 8), kThreads, 0, copies, caches);
}

void read_zeros(const Queue& queue, std::byte* data, int64_t bytes, int passes) {
  launch<read_kernel>(queue, dim3(bytes / (16 * kThreads * kReadsEach), passes), kThreads, 0,
                      reinterpret_cast<uint4*>(data));
}

}  // namespace ingot::cuda
