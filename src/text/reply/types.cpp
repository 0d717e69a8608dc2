#include "text/reply/types.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "text/chat_json.hpp"
#include "text/jinja/strings.hpp"
#include "text/reply/input.hpp"

namespace ingot {
namespace {

using jinja::Value;

unsigned type_of(const Value& value) {
  if (value.is_text()) return JsonTypes::string;
  if (value.is_list()) return JsonTypes::array;
  if (value.is_dict()) return JsonTypes::object;
  if (value.is_absent()) return JsonTypes::null;
  if (value.kind() == Value::Kind::boolean) return JsonTypes::boolean;
  return value.number() == std::floor(value.number()) ? JsonTypes::integer : JsonTypes::fraction;
}

unsigned named_type(const Value& name) {
  constexpr std::array<std::pair<std::string_view, unsigned>, 7> kNames{{
      {"string", JsonTypes::string},
      {"integer", JsonTypes::integer},
      {"number", JsonTypes::integer | JsonTypes::fraction},
      {"boolean", JsonTypes::boolean},
      {"null", JsonTypes::null},
      {"array", JsonTypes::array},
      {"object", JsonTypes::object},
  }};
  for (const auto& [spelling, bits] : kNames) {
    if (name.is_text() && change_case(name.text(), jinja::Case::lower).view() == spelling) return bits;
  }
  return JsonTypes::any;
}

/// One question to a schema. References may form cycles, so its work is bounded.
class SchemaWalk {
 public:
  explicit SchemaWalk(const Value& root) : root_(root) {}

  unsigned types(const Value& schema) {
    if (!enter(schema)) return JsonTypes::any;
    const jinja::Dict& keywords = schema.dict();
    const auto either = [&](std::string_view keyword, auto bits_of) {
      const Value& items = keywords.get(keyword);
      if (!items.is_list()) return unsigned{JsonTypes::any};
      unsigned bits = 0;
      for (const Value& item : items.list()) bits |= bits_of(item);
      return bits;
    };
    const auto walk = [&](const Value& item) { return types(item); };
    unsigned bits = named_type(keywords.get("type")) & either("type", named_type) & either("enum", type_of);
    bits &= either("anyOf", walk) & either("oneOf", walk);
    bits &= types(referred(keywords));
    if (const Value& only = keywords.get("const"); !only.is_undefined()) bits &= type_of(only);
    if (const Value& all = keywords.get("allOf"); all.is_list()) {
      for (const Value& item : all.list()) bits &= types(item);
    }
    return keywords.get("nullable").truthy() ? bits | JsonTypes::null : bits;
  }

  /// The types of an object's property, or 0 if the schema does not declare it.
  unsigned property(const Value& schema, std::string_view name) {
    if (!enter(schema)) return 0;
    const jinja::Dict& keywords = schema.dict();
    if (const Value& all = keywords.get("properties");
        all.is_dict() && !all.dict().get(name).is_undefined()) {
      return types(all.dict().get(name));
    }
    unsigned bits = property(referred(keywords), name);
    for (const std::string_view keyword : {"allOf", "anyOf", "oneOf"}) {
      if (!keywords.get(keyword).is_list()) continue;
      for (const Value& item : keywords.get(keyword).list()) bits |= property(item, name);
    }
    if (!keywords.get("patternProperties").is_undefined()) return bits;
    const Value& others = keywords.get("additionalProperties");
    return bits == 0 && others.is_dict() ? types(others) : bits;
  }

 private:
  bool enter(const Value& schema) { return schema.is_dict() && --visits_left_ >= 0; }

  /// What a `$ref` within the document points to.
  Value referred(const jinja::Dict& keywords) const {
    const Value& pointer = keywords.get("$ref");
    if (!pointer.is_text() || !pointer.text().view().starts_with('#')) return {};
    Value target = root_;
    const jinja::List steps =
        split(pointer.text(), jinja::Text("/"), jinja::max_value_depth, jinja::Side::left);
    for (size_t i = 1; i < steps.size(); ++i) {
      const std::string_view step = steps[i].text().view();
      const auto index = jinja::parse_integer(step, 10);
      if (target.is_list() && index && static_cast<size_t>(*index) < target.list().size()) {
        target = Value(target.list()[*index]);
      } else {
        target = target.is_dict() ? Value(target.dict().get(step)) : Value();
      }
    }
    return target;
  }

  const Value& root_;
  int visits_left_ = 200;
};

bool is_json_number(std::string_view word) {
  const auto eat = [&](std::string_view bytes) {
    if (word.empty() || !is_one_of(word[0], bytes)) return false;
    word.remove_prefix(1);
    return true;
  };
  const auto eat_digits = [&] {
    const size_t before = word.size();
    while (eat("0123456789")) continue;
    return word.size() < before;
  };
  eat("-");
  if (!eat("0") && !eat_digits()) return false;
  if (eat(".") && !eat_digits()) return false;
  if (!eat("eE")) return word.empty();
  eat("+-");
  return eat_digits() && word.empty();
}

}  // namespace

ToolSchema::ToolSchema(std::string_view json) : root_(try_json_value(json)) {}

unsigned ToolSchema::find(std::string_view parameter) const {
  return SchemaWalk(root_).property(root_, parameter);
}

JsonTypes ToolSchema::types_of(std::string_view parameter) const {
  const unsigned bits = find(parameter);
  return {bits == 0 ? JsonTypes::any : bits};
}

std::string_view json_literal(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  return is_json_number(word) ? word : "";
}

std::string typed_json(std::string_view text, JsonTypes types) {
  const size_t begin = std::min(text.find_first_not_of(kSpaces), text.size());
  const std::string_view trimmed = text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
  const std::string_view literal = json_literal(trimmed);
  const std::string_view json = literal.empty() ? trimmed : literal;
  const Value value = try_json_value(json);
  if (!value.is_undefined() && !value.is_text() &&
      (types.allows(type_of(value)) || !types.allows(JsonTypes::string))) {
    return std::string(json);
  }
  return '"' + escape_json(text) + '"';
}

void append_escaped(std::string& json, char byte) {
  constexpr std::string_view special = "\"\\\n\r\t";
  if (const size_t at = special.find(byte); at != std::string_view::npos) {
    json += {'\\', "\"\\nrt"[at]};
  } else if (static_cast<uint8_t>(byte) < ' ') {
    json += fmt::format("\\u{:04x}", static_cast<int>(byte));
  } else {
    json += byte;
  }
}

std::string escape_json(std::string_view text) {
  std::string json;
  for (const char byte : text) append_escaped(json, byte);
  return json;
}

}  // namespace ingot
