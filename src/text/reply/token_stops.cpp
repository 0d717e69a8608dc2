#include "text/reply/token_stops.hpp"

#include <algorithm>
#include <utility>

namespace ingot {

std::vector<TokenStops::Spelled> TokenStops::push(Spelled token, bool may_stop) {
  held_.push_back(std::move(token));
  // Ordinary tokens that spell the same are left to the search of the answer's text.
  may_stop = may_stop && std::ranges::any_of(held_, &Spelled::is_control);
  cleared_bytes_ += matcher_.push(held_.back().bytes, may_stop).size();
  auto end = held_.begin();
  for (; end != held_.end() && end->bytes.size() <= cleared_bytes_; ++end)
    cleared_bytes_ -= end->bytes.size();
  if (matcher_.stopped() && cleared_bytes_ > 0) {
    end->stop_bytes = end->bytes.size() - cleared_bytes_;
    ++end;
  }
  std::vector<Spelled> ready(held_.begin(), end);
  held_.erase(held_.begin(), matcher_.stopped() ? held_.end() : end);
  return ready;
}

std::vector<TokenStops::Spelled> TokenStops::flush() {
  matcher_.flush();
  cleared_bytes_ = 0;
  return std::exchange(held_, {});
}

}  // namespace ingot
