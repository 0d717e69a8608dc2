// Reads and writes the JSON of requests. Code that looks into a tree includes "base/json.hpp".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/json_fwd.hpp"

namespace ingot {

constexpr size_t max_json_depth = 100;

/// Keys count as values.
struct JsonLimits {
  size_t values = SIZE_MAX;
  size_t numbers = SIZE_MAX;
  size_t other_than_numbers = SIZE_MAX;
};

/// Takes linear time, as it keeps repeated keys. Integers past 64 bits become `verbatim`. Text that is bad or
/// past a limit throws `ErrorCode::invalid_argument`, with a message that begins with `what`.
OrderedJson read_json(std::string_view text, std::string_view what, const JsonLimits& limits);
/// The last member with this key. Null if there is none, or if `object` is no object.
const OrderedJson* find_member(const OrderedJson& object, std::string_view key);

/// A value that `dump` writes as this JSON text.
OrderedJson verbatim(std::string_view text);
/// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const OrderedJson& value);
void append_json(std::string& out, const OrderedJson& value);
/// `text` as a JSON string.
std::string quote(std::string_view text);

}  // namespace ingot
