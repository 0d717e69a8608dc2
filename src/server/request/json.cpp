#include "server/request/json.hpp"

#include "base/json.hpp"
#include "ingot/error.hpp"
#include "server/request/api_error.hpp"

namespace ingot::server {

std::shared_ptr<Json> parse_json(std::string_view text) {
  // A value takes up to a hundred times the memory of its text. Numbers take least, and prompts have many.
  constexpr JsonLimits limits{.numbers = 4'000'000, .other_than_numbers = 1'000'000};
  try {
    return std::make_shared<Json>(read_json(text, "the request body", limits));
  } catch (const Error& error) {
    throw Refusal({400, error.what(), "invalid_json"});
  }
}

void JsonList::add(const Json& item) {
  if (text_.size() > 1) text_ += ',';
  append_json(text_, item);
}

Json JsonList::finish() && {
  return verbatim(text_ += ']');
}

}  // namespace ingot::server
