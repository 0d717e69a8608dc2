#include "server/request/body.hpp"

#include <fmt/core.h>

#include "base/json.hpp"
#include "server/request/api_error.hpp"

namespace ingot::server {
namespace {

const char* code_of(JsonFault fault) {
  switch (fault) {
    case JsonFault::missing:
      return "missing_required_parameter";
    case JsonFault::wrong_type:
      return "invalid_type";
    case JsonFault::unsupported_value:
      return "unsupported_value";
    case JsonFault::unsupported_field:
      return "unsupported_parameter";
    default:
      return "invalid_value";
  }
}

}  // namespace

Json parse_json(std::string_view text) {
  // A value takes up to a hundred times the memory of its text. Numbers take least, and prompts have many.
  constexpr JsonLimits limits{.numbers = 4'000'000, .other_than_numbers = 1'000'000};
  try {
    return read_json(text, "the request body", limits);
  } catch (const Error& error) {
    throw Refusal({400, error.what(), "invalid_json"});
  }
}

JsonField parse_body(std::string_view text) {
  Json root = parse_json(text);
  if (!root.is_object()) throw Refusal({400, "the request body must be a JSON object", "invalid_json"});
  return JsonField::tracked(std::move(root),
                            [](const JsonField& field, JsonFault fault, std::string_view problem) {
                              refuse_field(field, problem, code_of(fault));
                            });
}

std::optional<Json> parse_arguments(std::string_view text) {
  try {
    return verbatim(dump(parse_json(text)));
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

size_t overhead_bytes(const Json& tree) {
  size_t bytes = 96;  // A value with its key.
  if (tree.is_structured()) {
    for (const Json& item : tree) bytes += overhead_bytes(item);
  }
  return bytes;
}

void refuse_field(const JsonField& field, std::string_view problem, std::string code) {
  throw Refusal({400, fmt::format("'{}' {}", field.name(), problem), std::move(code), field.name()});
}

}  // namespace ingot::server
