// MLX's allocator and its limits. Callers hold the lock of `with_mlx`.
#pragma once

#include <algorithm>

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

/// What is free, and within what the GPU may keep resident.
int64_t usable_bytes();

/// An array that has not been written, in a buffer of its own size. The host may fill it.
mx::array allocate(mx::Shape shape, mx::Dtype type);

/// The length to give a store that needs `wanted` places and may have `most`: a sixteenth more, so that the
/// copying stays in proportion to its final size.
inline int with_headroom(int wanted, int most) {
  return std::min(wanted + wanted / 16, most);
}

/// Lengthens an axis of `store` with zeros, in a new buffer of its own size. It waits for the copy, so that
/// only one store at a time is held twice.
void grow(mx::array& store, int axis, int length);

/// On CUDA, what the host has written is managed memory, which would come over page by page during steps.
void move_to_gpu(mx::array& array);

/// A new array over the buffer of `owner`, for a scatter to update in place. MLX does that only if nothing
/// else holds the buffer, and a step in flight holds all that it reads. Nothing holds this one yet. Steps
/// still run in order: on one thread on the CPU, and on a GPU because MLX tracks writes by buffer.
mx::array alias(const mx::array& owner);

/// Throws unless the updates of aliases, once scheduled, are in their owners' buffers: any others are lost.
void check_same_buffers(const Arrays& updated, const Arrays& owners);

/// One model's part of MLX's limits, which belong to the whole process. While any lives, their sum is wired,
/// evaluation waits for earlier work rather than pass it, and freed buffers are kept within their scratch.
/// It takes the lock itself.
class MemoryShare {
 public:
  MemoryShare(int64_t total_bytes, int64_t scratch_bytes);
  MemoryShare(const MemoryShare&) = delete;
  MemoryShare& operator=(const MemoryShare&) = delete;
  ~MemoryShare();

 private:
  int64_t total_bytes_;
  int64_t scratch_bytes_;
};

}  // namespace ingot::mlx_device
