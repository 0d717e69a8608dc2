#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "ingot/generation.hpp"

namespace ingot::server {

/// How long the parts of a reply took, from when this was made. Clients divide by them, so none is zero.
class ReplyTimes {
 public:
  void note(const Event& event) {
    last_ = event.time;
    if (!first_token_ && event.kind == Event::Kind::text) first_token_ = event.time;
  }

  /// Until the first token, with the wait for a slot.
  std::chrono::nanoseconds prompt() const { return between(started_, first_token_.value_or(last_)); }
  /// From then until the latest event.
  std::chrono::nanoseconds generation() const { return between(first_token_.value_or(last_), last_); }

 private:
  using Time = std::chrono::steady_clock::time_point;

  static std::chrono::nanoseconds between(Time begin, Time end) {
    return std::max<std::chrono::nanoseconds>(end - begin, std::chrono::nanoseconds(1));
  }

  Time started_ = std::chrono::steady_clock::now();
  Time last_ = started_;
  std::optional<Time> first_token_;
};

}  // namespace ingot::server
