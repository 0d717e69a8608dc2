#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "ingot/error.hpp"
#include "ingot/progress.hpp"

namespace ingot {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Passes on progress, and throws if the caller has cancelled.
void report(const Monitor& monitor, const Progress& progress);

/// Tells the user of something that is no error, but that they would not expect.
template <class... Args>
void notify(const Monitor& monitor, fmt::format_string<Args...> format, Args&&... args) {
  if (monitor.on_notice) monitor.on_notice(fmt::format(format, std::forward<Args>(args)...));
}

/// A size for messages, such as "1.50 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace ingot
