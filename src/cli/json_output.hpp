#pragma once

#include "base/json.hpp"
#include "cli/console.hpp"

namespace ingot::cli {

using Json = OrderedJson;

/// One line on standard output. Bytes that are not UTF-8, as in a path or part of a character, become U+FFFD.
inline void write_json(const Json& value) {
  write_output(value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace ingot::cli
