#include "server/http/held_bytes.hpp"

#include "base/fail.hpp"

namespace ingot::server {

void HeldBytes::add(size_t bytes) const noexcept {
  if (!share_) return;
  share_->bytes += bytes;
  share_->total.bytes += bytes;
}

void HeldBytes::remove(size_t bytes) const noexcept {
  if (!share_) return;
  share_->bytes -= bytes;
  share_->total.bytes -= bytes;
}

bool HeldBytes::is_too_much() const noexcept {
  return share_ && share_->bytes >= large && share_->total.bytes > share_->total.limit;
}

std::string HeldBytes::excess() const {
  return fmt::format("the requests in progress pass the limit of {} for their bodies, images and replies",
                     format_bytes(static_cast<int64_t>(share_->total.limit)));
}

}  // namespace ingot::server
