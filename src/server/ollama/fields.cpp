#include "server/ollama/fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

namespace ingot::server {

int read_num_ctx(const JsonField& body) {
  const JsonField options = body["options"];
  return options ? std::max(options.integer("num_ctx", -1, INT_MAX).value_or(0), 0) : 0;
}

void refuse_in_place_of(const JsonField& body, std::string_view given, std::string_view wanted,
                        std::string_view route) {
  const JsonField field = body[given];
  if (!field) return;
  field.refuse(fmt::format("is a field of {}; this route takes '{}'", route, wanted),
               JsonFault::unsupported_field);
}

}  // namespace ingot::server
