#include "device/mlx/backend.hpp"

#include <mlx/backend/cuda/cuda.h>

#include <algorithm>
#include <string_view>

namespace ingot::mlx_device {

bool on_gpu() {
  return mx::default_device().type == mx::Device::gpu;
}

bool on_cuda() {
  return mx::cu::is_available();
}

mx::Dtype dtype_of(FloatType type) {
  if (type == FloatType::f32) return mx::float32;
  return type == FloatType::f16 ? mx::float16 : mx::bfloat16;
}

FloatType product_type(const WeightFormat& format, bool experts) {
  // Metal sums in f32. MLX's CPU kernel sums in the rows' type, which in bf16 is off by 4% over 1,024
  // columns.
  // For float experts it has no other type.
  return (format.quantized() || experts) && !on_gpu() ? FloatType::f32 : format.type;
}

void fail_with(const std::exception& error) {
  // MLX has no type for a lack of memory. These are the words of its CPU, Metal and CUDA allocators, and of a
  // Metal command buffer.
  const std::string_view message = error.what();
  for (const char* words : {"[malloc]", "[metal::malloc]", "out of memory", "Insufficient Memory"}) {
    if (message.find(words) != std::string_view::npos)
      fail(ErrorCode::out_of_memory, "MLX ran out of memory: {}", message);
  }
  fail(ErrorCode::device, "MLX failed: {}", message);
}

void use_shared_stream() {
  static const mx::Stream stream = mx::new_thread_unsafe_stream(mx::default_device());
  mx::set_default_stream(stream);
}

std::recursive_mutex& mlx_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

mx::array narrow(const mx::array& x, int axis, int first, int count) {
  mx::Shape start(x.ndim(), 0);
  mx::Shape stop = x.shape();
  start[axis] = first;
  stop[axis] = first + count;
  return mx::slice(x, std::move(start), std::move(stop));
}

RowChoice::RowChoice(const std::vector<int32_t>& rows)
    : first_(rows.at(0)), count_(static_cast<int>(rows.size())) {
  const auto apart = [](int32_t row, int32_t next) { return next != row + 1; };
  if (std::adjacent_find(rows.begin(), rows.end(), apart) != rows.end()) indices_ = upload(rows);
}

}  // namespace ingot::mlx_device
