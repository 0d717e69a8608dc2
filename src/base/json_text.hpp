// The JSON value, its parser and its writer. Code that looks into a tree includes "base/json.hpp", and code
// that checks one "base/json_field.hpp".
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/error.hpp"

namespace ingot {

template <class Value, class Enable = void>
struct JsonSerializer;

/// nlohmann's tree, as a type of our own: it is freed differently from those of a program that embeds ingot.
/// Members keep their order, which a schema gives to the reply and a tool to the prompt. So its `operator[]`
/// and `parse` scan them: read a large object with `read_json` and `JsonField`, and build one with
/// `to_object`.
using Json = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool, int64_t, uint64_t,
                                  double, std::allocator, JsonSerializer>;

constexpr size_t max_json_depth = 100;

/// Keys count as values.
struct JsonLimits {
  size_t depth = max_json_depth;
  size_t values = SIZE_MAX;
  size_t numbers = SIZE_MAX;
  size_t other_than_numbers = SIZE_MAX;
  size_t other_than_keys = SIZE_MAX;
};

/// Takes linear time, as it keeps repeated keys. Integers past 64 bits become `verbatim`. Text that is bad or
/// past a limit throws `code`, with a message that begins with `what`.
Json read_json(std::string_view text, std::string_view what, const JsonLimits& limits,
               ErrorCode code = ErrorCode::invalid_argument);
/// The last member with this key. Null if there is none, or if `object` is no object.
const Json* find_member(const Json& object, std::string_view key);
/// An object whose members are sorted by key.
Json to_object(std::map<std::string, Json> members);

/// A value that `dump` writes as this JSON text.
Json verbatim(std::string_view text);
/// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& value);
void append_json(std::string& out, const Json& value);
/// `text` as a JSON string.
std::string quote(std::string_view text);

}  // namespace ingot
