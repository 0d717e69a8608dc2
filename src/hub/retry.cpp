#include "hub/retry.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <sstream>
#include <thread>

#include "base/fail.hpp"

namespace ingot {
namespace {

using std::chrono::seconds;

constexpr int kMaxAttempts = 4;
constexpr std::chrono::milliseconds kFirstPause(500);
constexpr std::chrono::milliseconds kNap(100);
constexpr int kMaxWaits = 10;
constexpr seconds kMaxWaitInAll(600);  // The hub counts its quotas over five minutes.

/// Nothing unless `text` is all digits.
std::optional<seconds> parse_seconds(std::string_view text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
  int32_t count = INT32_MAX;  // which a larger number leaves in place
  std::from_chars(text.data(), text.data() + text.size(), count);
  return seconds(count);
}

/// By the server's clock if it gave its time, as ours may be wrong.
std::optional<seconds> time_until(const std::string& date, const HttpResponse& response) {
  const time_t then = curl_getdate(date.c_str(), nullptr);
  if (then < 0) return std::nullopt;
  const time_t now = curl_getdate(response.header("date").c_str(), nullptr);
  return seconds(then - (now < 0 ? std::time(nullptr) : now));
}

/// `quotas` is such as `"api";r=0;t=55, "pages";r=9;t=3`, where r requests remain for the next t seconds.
std::optional<seconds> time_until_renewal(const std::string& quotas) {
  std::optional<seconds> longest;
  std::istringstream list(quotas);
  for (std::string quota; std::getline(list, quota, ',');) {
    std::erase(quota, ' ');
    bool is_spent = false;
    std::optional<seconds> renewal;
    std::istringstream parameters(quota);
    for (std::string parameter; std::getline(parameters, parameter, ';');) {
      is_spent = is_spent || parameter == "r=0";
      if (parameter.starts_with("t=")) renewal = parse_seconds(parameter.substr(2));
    }
    // One more, since t is rounded.
    if (is_spent && renewal) longest = std::max(longest.value_or(seconds(0)), *renewal + seconds(1));
  }
  return longest;
}

void pause_for(std::chrono::milliseconds time, const CancelToken& cancel) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) nap(cancel);
}

/// What the failures since the last progress have used up.
struct Patience {
  int failures = 0;
  int waits = 0;
  seconds waited{0};

  void wait_as_asked(const Error& refusal, seconds asked, const Monitor& monitor) {
    const seconds wait = std::max(asked, seconds(1));
    if (waits == kMaxWaits)
      fail(ErrorCode::network, "{}, even after {} waits of the length that it asked for", refusal.what(),
           waits);
    if (waited + wait > kMaxWaitInAll) {
      fail(ErrorCode::network,
           "{}, and asked for a wait of {} s, but the limit is {} s in all: try again later", refusal.what(),
           wait.count(), kMaxWaitInAll.count());
    }
    notify(monitor, "{}; waiting {} s, as it asks", refusal.what(), wait.count());
    pause_for(wait, monitor.cancel);
    ++waits;
    waited += wait;
  }
};

}  // namespace

std::optional<seconds> wait_asked_by(const HttpResponse& response) {
  const std::string retry_after = response.header("retry-after");
  if (const auto wait = parse_seconds(retry_after)) return wait;
  if (const auto wait = time_until(retry_after, response)) return wait;
  return time_until_renewal(response.header("ratelimit"));
}

void retry(const Monitor& monitor, const std::function<void()>& attempt, const int64_t& progress) {
  Patience patience;
  for (int64_t highest = progress;;) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      if (progress > highest) patience = {};
      highest = std::max(highest, progress);
      if (const std::optional<seconds> asked = error.wait()) {
        patience.wait_as_asked(error, *asked, monitor);
        continue;
      }
      if (patience.failures + 1 == kMaxAttempts) throw;
      pause_for(kFirstPause * (1 << patience.failures++), monitor.cancel);
    }
  }
}

void nap(const CancelToken& cancel) {
  std::this_thread::sleep_for(kNap);
  if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
}

}  // namespace ingot
