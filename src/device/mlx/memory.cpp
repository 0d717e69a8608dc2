#include "device/mlx/memory.hpp"

#include <mlx/memory.h>

#include <algorithm>
#include <limits>

#include "base/system.hpp"

namespace ingot::mlx_device {
namespace {

struct Limits {
  size_t memory = 0;
  size_t cache = 0;
  size_t wired = 0;
};

Limits all_shares;  // the sum of all shares
Limits found;       // what was set before the first

size_t working_set_bytes() {
  const auto& info = mx::device_info();
  const auto size = info.find("max_recommended_working_set_size");
  return size != info.end() ? std::get<size_t>(size->second) : std::numeric_limits<int64_t>::max();
}

Limits exchange_limits(const Limits& limits) {
  return {mx::set_memory_limit(limits.memory), mx::set_cache_limit(limits.cache),
          mx::set_wired_limit(std::min(limits.wired, working_set_bytes()))};
}

void add_share(int64_t total_bytes, int64_t scratch_bytes) {
  const bool first = all_shares.memory == 0;
  all_shares.wired = all_shares.memory += total_bytes;
  all_shares.cache += scratch_bytes;
  const Limits before = exchange_limits(all_shares.memory == 0 ? found : all_shares);
  if (first) found = before;
}

}  // namespace

int64_t usable_bytes() {
  const size_t most = working_set_bytes();
  return std::min(free_memory_bytes(), static_cast<int64_t>(most - std::min(most, mx::get_active_memory())));
}

mx::array allocate(mx::Shape shape, mx::Dtype type) {
  int64_t bytes = type.size();
  for (const int length : shape) bytes *= length;
  // A recycled buffer may be larger than was asked for, and MLX does not update those in place.
  const size_t cache_limit = mx::set_cache_limit(0);
  mx::clear_cache();
  mx::allocator::Buffer buffer(nullptr);
  std::string reason = "out of memory";
  try {
    buffer = mx::allocator::malloc(bytes);
  } catch (const std::runtime_error& error) {
    reason = error.what();
  }
  mx::set_cache_limit(cache_limit);
  if (buffer.ptr() == nullptr) {
    fail(ErrorCode::out_of_memory, "MLX cannot allocate {}: {}", format_bytes(bytes), reason);
  }
  return mx::array(buffer, std::move(shape), type);
}

mx::array alias(mx::array owner) {
  return mx::array(owner.buffer(), owner.shape(), owner.dtype(),
                   [owner](mx::allocator::Buffer /*buffer*/) {});
}

void check_same_buffers(const Arrays& updated, const Arrays& owners) {
  for (size_t i = 0; i < updated.size(); ++i) {
    if (updated[i].buffer().ptr() != owners[i].buffer().ptr())
      fail(ErrorCode::device, "MLX wrote to a copy of a cache");
  }
}

MemoryShare::MemoryShare(int64_t total_bytes, int64_t scratch_bytes)
    : total_bytes_(total_bytes), scratch_bytes_(scratch_bytes) {
  with_mlx([&] { add_share(total_bytes_, scratch_bytes_); });
}

MemoryShare::~MemoryShare() {
  const std::lock_guard lock(mlx_mutex());
  mx::clear_cache();
  add_share(-total_bytes_, -scratch_bytes_);
}

}  // namespace ingot::mlx_device
