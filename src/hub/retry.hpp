// When a request to the hub is sent again.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "hub/http.hpp"
#include "ingot/progress.hpp"

namespace ingot {

/// What a refusal's `Retry-After` asks for, in seconds or as a date, or else the time until the quota in its
/// `RateLimit` is renewed.
std::optional<std::chrono::seconds> wait_asked_by(const HttpResponse& response);

/// Repeats `attempt` while it throws `TransientError`: after the wait that the server asked for, with a
/// notice, or else after growing pauses. Both have bounds, which start anew whenever `progress` reaches a new
/// height.
void retry(const Monitor& monitor, const std::function<void()>& attempt, const int64_t& progress = 0);

/// Sleeps for a moment, then throws if the caller has cancelled.
void nap(const CancelToken& cancel);

}  // namespace ingot
