#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace ingot::server {

/// Members keep their order, which a schema gives to the reply and a tool to the prompt.
using Json = nlohmann::ordered_json;

/// Takes linear time, as it keeps repeated keys. Bad or very deep text throws a `Refusal`.
Json parse_json(std::string_view text);
/// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& value);
/// `text` as a JSON string.
std::string quote(std::string_view text);

}  // namespace ingot::server
