#include "runtime/mask_source.hpp"

#include <algorithm>

#include "base/current_error.hpp"

namespace ingot {
namespace {

/// Even without credit. It is enough to look up a mask that has been made before.
constexpr int64_t kLeastSteps = 2000;
/// A row that ran ahead of a slow mask is wasted, and one slow mask is often followed by more.
constexpr int kWaryTokens = 32;
/// More than any mask may take.
constexpr int64_t kLongestSliceSteps = int64_t{1} << 30;

}  // namespace

bool MaskSource::make(int64_t steps) {
  const int64_t allowed = steps;
  try {
    std::optional<TokenMask> made = constraint_->mask(steps);
    credit_steps_ = std::max(credit_steps_ - (allowed - steps), -kStepsPerToken);
    if (!made) return false;
    mask_ = std::move(*made);
  } catch (...) {
    failure_ = current_error(ErrorCode::invalid_argument);
  }
  return true;
}

bool MaskSource::make_quickly(int64_t& spare_steps) {
  const int64_t credit = credit_steps_ = std::min(credit_steps_ + kStepsPerToken, kSpareSteps);
  const bool made = make(kLeastSteps + std::min(credit, spare_steps));
  spare_steps = std::max<int64_t>(spare_steps - (credit - credit_steps_), 0);
  slice_steps_ = kSpareSteps;
  if (!made) return false;
  state_ = State::ready;
  wary_tokens_ = std::max(wary_tokens_ - 1, 0);
  return true;
}

void MaskSource::defer() {
  state_ = State::slow;
  wary_tokens_ = kWaryTokens;
}

bool MaskSource::make_slowly() {
  const int64_t steps = std::exchange(slice_steps_, std::min(2 * slice_steps_, kLongestSliceSteps));
  if (!closed_ && !make(steps)) return false;
  finished_ = true;
  return true;
}

void MaskSource::collect() {
  if (state_ == State::slow && finished_.exchange(false)) state_ = State::ready;
}

TokenMask MaskSource::take() {
  missed_ = !ready();
  return ready() ? mask_ : nullptr;
}

void MaskSource::accept(Token token) {
  state_ = State::due;
  mask_ = nullptr;
  constraint_->accept(token);
}

}  // namespace ingot
