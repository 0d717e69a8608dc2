// What all of this folder needs to call MLX.
#pragma once

#include <mlx/ops.h>

#include <mutex>
#include <vector>

#include "base/fail.hpp"
#include "checkpoint/weight.hpp"

namespace ingot::mlx_device {

namespace mx = ::mlx::core;
using Arrays = std::vector<mx::array>;

bool on_gpu();
bool on_cuda();

mx::Dtype dtype_of(FloatType type);

/// The type in which rows are multiplied by a matrix of this format.
FloatType product_type(const WeightFormat& format, bool experts = false);

/// Throws `ErrorCode::out_of_memory` or `ErrorCode::device` for an exception of MLX's.
[[noreturn]] void fail_with(const std::exception& error);

/// Runs `work`, and turns MLX's exceptions into ours.
template <class Work>
auto with_own_errors(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "the system ran out of memory");
  } catch (const std::exception& error) {
    fail_with(error);
  }
}

/// MLX's compiler and command queues are global and unguarded, and each model runs on a thread of its own.
std::recursive_mutex& mlx_mutex();

/// Has this thread queue its work on the one stream that all models share. MLX would give each thread a
/// stream of its own, and never end it.
void use_shared_stream();

/// For all work that builds or evaluates a graph.
template <class Work>
auto with_mlx(const Work& work) {
  const std::lock_guard lock(mlx_mutex());
  return with_own_errors([&] {
    use_shared_stream();
    return work();
  });
}

template <class T>
mx::array upload(const std::vector<T>& values, mx::Shape shape) {
  return mx::array(values.begin(), std::move(shape));
}

template <class T>
mx::array upload(const std::vector<T>& values) {
  return upload(values, {static_cast<int>(values.size())});
}

/// A view of `count` places along one axis.
mx::array narrow(const mx::array& x, int axis, int first, int count);

/// Some places along the first axis: a view if they are consecutive. It is made once and used by every layer.
class RowChoice {
 public:
  explicit RowChoice(const std::vector<int32_t>& rows);

  mx::array of(const mx::array& x) const {
    return indices_ ? mx::take(x, *indices_, 0) : narrow(x, 0, first_, count_);
  }

 private:
  int first_;
  int count_;
  std::optional<mx::array> indices_;
};

}  // namespace ingot::mlx_device
