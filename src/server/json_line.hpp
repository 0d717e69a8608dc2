#pragma once

#include <string>

#include "base/json_text.hpp"

namespace ingot::server {

/// `value` and a line feed. No reader finds another line's end in it: Python's `splitlines`, and so httpx,
/// also breaks at U+0085, U+2028 and U+2029, which JSON need not escape.
std::string json_line(const Json& value);

}  // namespace ingot::server
