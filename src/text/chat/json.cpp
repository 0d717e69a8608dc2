#include "text/chat/json.hpp"

#include <limits>

#include "base/json.hpp"
#include "text/jinja/print.hpp"

namespace ingot {

using jinja::Text;
using jinja::Value;

// Leaves room for the containers that preparation and the template put around a value.
static_assert(max_json_depth + 28 <= jinja::max_value_depth);

Value to_template_value(const Json& json) {
  using Kind = Json::value_t;
  switch (json.type()) {
    case Kind::object: {
      jinja::Dict dict;
      for (const auto& [key, item] : json.get_ref<const Json::object_t&>())
        dict.set(Text(key), to_template_value(item));
      return dict;
    }
    case Kind::array: {
      jinja::List list;
      for (const Json& item : json) list.add(to_template_value(item));
      return list;
    }
    case Kind::string:
      return Text(json.get<std::string>());
    case Kind::boolean:
      return json.get<bool>();
    case Kind::number_float:
      return json.get<double>();
    case Kind::number_integer:
      return json.get<int64_t>();
    case Kind::number_unsigned:
      if (json.get<uint64_t>() <= std::numeric_limits<int64_t>::max()) return json.get<int64_t>();
      [[fallthrough]];
    case Kind::binary:
      return jinja::BigInteger{Text(dump(json))};
    default:
      return jinja::None();
  }
}

Value parse_json_value(std::string_view json, std::string_view what, size_t most_values) {
  const Json tree = read_json(json, what, {.values = most_values});
  try {
    return to_template_value(tree);
  } catch (const Error& error) {
    jinja::refuse("{}: {}", what, error.what());
  }
}

Value try_json_value(std::string_view json) {
  try {
    return parse_json_value(json, "");
  } catch (const Error&) {
    return {};
  }
}

Text write_json_value(const Value& value) {
  return to_json(value, {.item_separator = Text(", "), .key_separator = Text(": ")});
}

}  // namespace ingot
