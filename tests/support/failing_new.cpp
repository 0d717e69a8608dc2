#include "support/failing_new.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace ingot {
namespace {

std::atomic<bool> armed = false;
std::atomic<bool> keeps_failing = false;
std::atomic<int64_t> left = 0;  // allocations before the one that fails
int64_t first_left = 0;
std::atomic<size_t> least_bytes = 0;
std::atomic<bool> spares_own_thread = false;
std::atomic<bool> spares_other_threads = false;
thread_local bool is_own_thread = false;

bool is_spared(size_t bytes) {
  return bytes < least_bytes || (is_own_thread ? spares_own_thread : spares_other_threads);
}

void* allocate(size_t bytes, size_t alignment = alignof(std::max_align_t)) {
  if (armed && !is_spared(bytes)) {
    const int64_t before = left--;
    if (before == 0 || (before < 0 && keeps_failing)) return nullptr;
  }
  void* memory = nullptr;
  return posix_memalign(&memory, std::max(alignment, sizeof(void*)), bytes) == 0 ? memory : nullptr;
}

void* or_throw(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

FailingNew::FailingNew(int64_t allowed, bool lasting, Spared spared) {
  is_own_thread = true;
  spares_own_thread = spared.this_thread;
  spares_other_threads = spared.other_threads;
  least_bytes = spared.below_bytes;
  left = first_left = allowed;
  keeps_failing = lasting;
  armed = true;
}

FailingNew::~FailingNew() {
  armed = is_own_thread = false;
}

bool FailingNew::failed() {
  return left < 0;
}

int64_t FailingNew::calls() {
  return first_left - left;
}

}  // namespace ingot

// A sanitizer has its own version of each form, so none can be left to call another.
void* operator new(size_t bytes) {
  return ingot::or_throw(ingot::allocate(bytes));
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return ingot::allocate(bytes);
}

void* operator new(size_t bytes, std::align_val_t alignment) {
  return ingot::or_throw(ingot::allocate(bytes, static_cast<size_t>(alignment)));
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
