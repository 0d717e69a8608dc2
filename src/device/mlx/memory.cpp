#include "device/mlx/memory.hpp"

#include <mlx/memory.h>
#include <mlx/transforms.h>

#include <algorithm>
#include <cstdlib>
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

/// While this lives, MLX keeps no buffer that is freed.
class NoRecycling {
 public:
  NoRecycling() : cache_limit_(mx::set_cache_limit(0)) {}
  NoRecycling(const NoRecycling&) = delete;
  NoRecycling& operator=(const NoRecycling&) = delete;
  ~NoRecycling() { mx::set_cache_limit(cache_limit_); }

 private:
  size_t cache_limit_;
};

/// A recycled buffer may be larger than was asked for, and MLX updates none in place that is more than this
/// too large.
constexpr size_t kMostSpareBytes = 16384;

/// On a GPU, MLX throws if it has no memory. On the CPU it would write to a null pointer.
void check_allocatable(size_t bytes) {
  if (on_gpu() || bytes == 0) return;
  void* volatile trial = std::malloc(bytes);
  if (trial == nullptr)
    fail(ErrorCode::out_of_memory, "MLX ran out of memory: it cannot allocate {}",
         format_bytes(static_cast<int64_t>(bytes)));
  std::free(trial);
}

}  // namespace

int64_t usable_bytes() {
  if (on_cuda()) return static_cast<int64_t>(std::get<size_t>(mx::device_info().at("free_memory")));
  const size_t most = working_set_bytes();
  return std::min(free_memory_bytes(), static_cast<int64_t>(most - std::min(most, mx::get_active_memory())));
}

mx::array allocate(mx::Shape shape, mx::Dtype type) {
  int64_t bytes = type.size();
  for (const int length : shape) bytes *= length;
  mx::clear_cache();
  check_allocatable(bytes);
  return mx::array(mx::allocator::malloc(bytes), std::move(shape), type);
}

void grow(mx::array& store, int axis, int length) {
  const auto padded = [&] {
    mx::array longer = mx::pad(store, {axis}, {0}, {length - store.shape(axis)}, mx::array(0, store.dtype()));
    check_allocatable(longer.nbytes());
    mx::eval(longer);
    return longer;
  };
  // Emptying MLX's cache makes the next step allocate all its scratch again, so that is the last resort.
  mx::array longer = padded();
  if (longer.buffer_size() > longer.nbytes() + kMostSpareBytes) {
    mx::clear_cache();
    longer = padded();
  }
  const NoRecycling freeing;
  store = longer;
}

void move_to_gpu(mx::array& array) {
  if (!on_cuda()) return;
  mx::clear_cache();  // It may hold managed memory too.
  grow(array, 0, array.shape(0));
}

mx::array alias(const mx::array& owner) {
  mx::array view(owner.shape(), owner.dtype(), nullptr, {});
  view.copy_shared_buffer(owner);
  view.set_status(mx::array::available);
  // The same buffer under a count of its own, whose deleter keeps the owner's count above zero.
  auto& data = const_cast<std::shared_ptr<mx::array::Data>&>(view.data_shared_ptr());
  data = {data.get(), [kept = data](mx::array::Data* /*data*/) {}};
  return view;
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
