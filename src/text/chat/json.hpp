#pragma once

#include <string_view>

#include "base/json_text.hpp"
#include "text/jinja/value.hpp"

namespace ingot {

/// Keys count too. Each takes up to 200 bytes, and a chat with a thousand tools has some 200,000.
constexpr size_t max_request_values = 2'000'000;

/// Reads JSON as Python does: keys keep their order, `1.0` stays a float, and integers of any size stay
/// exact. An error is `ErrorCode::invalid_argument`, and begins with `what`.
jinja::Value parse_json_value(std::string_view json, std::string_view what,
                              size_t most_values = max_request_values);
/// Of a tree from `read_json`.
jinja::Value to_template_value(const Json& json);
/// Undefined if `json` is not valid.
jinja::Value try_json_value(std::string_view json);
/// Writes JSON as Python does, on one line.
jinja::Text write_json_value(const jinja::Value& value);

}  // namespace ingot
