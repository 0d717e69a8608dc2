#include "engine/machine.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ingot {

Machine::Machine(OpenedDevice opened, int64_t memory_bytes, const FreeMemory& free)
    : device(std::move(opened.device)),
      budget(*device, memory_bytes),
      uses_host_memory_(opened.uses_host_memory),
      unused_gpu_(std::move(opened.unused_gpu)),
      asked_bytes_(memory_bytes),
      granted_bytes_(budget.left_bytes()),
      first_free_bytes_(free.bytes) {
  if (!uses_host_memory_ || !budget.is_all_that_is_free()) return;
  if (free.limit != nullptr) budget_cause_ = fmt::format(", which is what {} leaves", free.limit);
  if (memory_bytes > 0 || !free.idle_bytes) return;
  idle_bytes_ = free.idle_bytes;
  budget_cause_ = ", which by default leaves room for other programs";
}

int64_t Machine::sparing_bytes(int64_t needed_bytes) const {
  const int64_t left_bytes = budget.left_bytes();
  const int64_t idle_bytes = idle_bytes_.value() - (granted_bytes_ - left_bytes);
  return std::min(left_bytes, needed_bytes + std::max<int64_t>(idle_bytes - needed_bytes, 0) / 2);
}

int64_t Machine::spare_bytes() const {
  constexpr int64_t kRequestBytes = int64_t{1} << 30;  // the most that a server holds of bodies and replies
  return uses_host_memory_ && budget.is_all_that_is_free() && !spares_desktop() ? kRequestBytes : 0;
}

int64_t Machine::spare_host_bytes() const {
  if (!uses_host_memory_) return free_memory().bytes;
  // What is free now would include the pages that a cache has yet to touch.
  return std::max<int64_t>(first_free_bytes_ - (granted_bytes_ - budget.left_bytes()), 0);
}

void Machine::note_shortfalls(const Monitor& monitor) const {
  if (!unused_gpu_.empty())
    notify(monitor, "the model runs on the CPU, as this machine's GPU cannot be used: {}", unused_gpu_);
  if (granted_bytes_ < asked_bytes_) {
    notify(monitor, "{} of memory is more than is free, so the budget is {}{}", format_bytes(asked_bytes_),
           format_bytes(granted_bytes_), budget_cause_);
  }
}

void Machine::note_shortfalls(const MemoryRequest& request, const MemoryPlan& plan,
                              const Monitor& monitor) const {
  const auto note = [&](const char* what, int wanted, int granted, const char* unit) {
    if (granted >= wanted) return;
    notify(monitor, "{} is cut from {} to {} {}, to fit a memory budget of {}{}", what, wanted, granted, unit,
           format_bytes(request.budget_bytes), budget_cause_);
  };
  note("the context", request.context_tokens, plan.options.context_tokens, "tokens");
  note("the largest image", request.image_tokens, plan.image_tokens, "tokens");
  note("the batch", request.max_running, plan.options.limits.segments, "running requests");
}

}  // namespace ingot
