// What the steps of an executable share.
#pragma once

#include <algorithm>
#include <vector>

#include "device/cpu/kernels.hpp"
#include "device/cpu/packed_matrix.hpp"
#include "device/cpu/program.hpp"
#include "device/cpu/thread_pool.hpp"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#endif
#endif

namespace ingot::cpu {

/// A view of [count, width] floats.
struct Rows {
  float* data = nullptr;
  int count = 0;
  int width = 0;

  /// An odd number of cache lines, so that a column spreads over all cache sets.
  static int64_t stride_for(int width) { return (ceil_div(int64_t{width}, 16) | 1) * 16; }

  int64_t stride() const { return stride_for(width); }
  float* operator[](int row) const { return data + row * stride(); }
};

/// Hands out scratch. Without memory it only counts, so the footprint comes from the code that allocates.
class Arena {
 public:
  explicit Arena(std::byte* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(int64_t count) {
    T* taken = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    const int64_t size = count * static_cast<int64_t>(sizeof(T));
    bytes_ += round_up(size, kAlignment);
#ifdef ASAN_POISON_MEMORY_REGION  // By itself, the sanitizer sees no bounds within a mapping.
    bytes_ += kAlignment;
    if (taken != nullptr) ASAN_POISON_MEMORY_REGION(taken + count, kAlignment);
#endif
    return taken;
  }

  int64_t bytes() const {
    return bytes_;
  }

 private:
  static constexpr int kAlignment = 128;

  std::byte* memory_;
  int64_t bytes_ = 0;
};

struct Context {
  /// Reads the weights.
  Context(const Kernels& instructions, ThreadPool& threads, const ProgramWeights& weights,
          const Monitor& monitor);

  static int64_t bytes_for(const ProgramWeights& weights);

  Kernels kernels;
  ThreadPool& pool;
  PackedWeights matrices;
  std::vector<std::vector<float>> vectors;  // a panel of zeros follows each

  /// Norms each run of the norm's width, and copies where there is no norm. `out` may be `x`.
  void normalize(const Norm& norm, const float* x, int count, float* out) const {
    if (norm.bias != kNoVector) {
      kernels.standardize(x, vectors[norm.weight].data(), vectors[norm.bias].data(), norm.epsilon, count,
                          out);
    } else if (norm.weight != kNoVector) {
      const int size = norm.width / norm.groups;
      for (int first = 0; first < count; first += size)
        kernels.normalize(x + first, &vectors[norm.weight][first % norm.width], norm.epsilon, size,
                          out + first);
    } else if (out != x) {
      std::copy_n(x, count, out);
    }
  }

  /// Calls `body(row, thread)`. A few rows are not worth calling the other threads for.
  template <class Body>
  void for_each_row(int rows, const Body& body) const {
    constexpr int kTaskRows = 4;
    pool.run(ceil_div(rows, kTaskRows), [&](int task, int thread) {
      for (int row = task * kTaskRows; row < std::min(rows, (task + 1) * kTaskRows); ++row) body(row, thread);
    });
  }
};

}  // namespace ingot::cpu
