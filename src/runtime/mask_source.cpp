#include "runtime/mask_source.hpp"

#include "base/current_error.hpp"

namespace ingot {

TokenMask MaskSource::next() {
  const std::lock_guard lock(mutex_);
  if (listener_ == nullptr || failure_) return nullptr;
  try {
    return listener_->next_mask();
  } catch (...) {
    failure_ = current_error(ErrorCode::invalid_argument);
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
