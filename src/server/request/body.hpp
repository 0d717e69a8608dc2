// The JSON of a request. A fault in it, or in how it is read, throws a `Refusal` that names the field.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json_field.hpp"

namespace ingot::server {

/// `read_json` with the limits of a request.
Json parse_json(std::string_view text);
/// Likewise for an object, whose members are tracked as they are read.
JsonField parse_body(std::string_view text);
/// The arguments of a call that a model has made, or nothing if they were cut short.
std::optional<Json> parse_arguments(std::string_view text);
/// About what a parsed body takes beyond the bytes of its texts.
size_t overhead_bytes(const Json& tree);

/// `JsonField::refuse` with a code of the caller's choice.
[[noreturn]] void refuse_field(const JsonField& field, std::string_view problem, std::string code);

}  // namespace ingot::server
