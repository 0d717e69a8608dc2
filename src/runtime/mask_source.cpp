#include "runtime/mask_source.hpp"

namespace ingot {

TokenMask MaskSource::next() {
  const std::lock_guard lock(mutex_);
  if (listener_ == nullptr || failure_) return nullptr;
  try {
    return listener_->next_mask();
  } catch (const Error& error) {
    failure_ = error;
  } catch (const std::bad_alloc&) {
    failure_.emplace(ErrorCode::out_of_memory, "the system ran out of memory");
  } catch (const std::exception& error) {
    failure_.emplace(ErrorCode::invalid_argument, error.what());
  }
  return nullptr;
}

void MaskSource::close() {
  const std::lock_guard lock(mutex_);
  listener_ = nullptr;
}

std::optional<Error> MaskSource::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace ingot
