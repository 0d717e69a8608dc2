#include "text/tokenizer/limits.hpp"

#include "base/fail.hpp"

namespace ingot::tokenizing {

void Allowance::spend(size_t steps) {
  if (try_spend(steps)) return;
  fail(ErrorCode::invalid_argument, "the tokenizer's rules pass the limit of {} steps for each byte of text",
       steps_per_byte);
}

void Allowance::check_size(size_t bytes) const {
  if (bytes <= most_bytes_) return;
  fail(ErrorCode::invalid_argument, "the tokenizer's rules grow a text past the limit of {} times its size",
       growth);
}

}  // namespace ingot::tokenizing
