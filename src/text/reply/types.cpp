#include "text/reply/types.hpp"

#include <array>
#include <cmath>
#include <utility>

#include "text/chat/json.hpp"
#include "text/jinja/strings.hpp"
#include "text/json_pointer.hpp"
#include "text/reply/input.hpp"

namespace ingot {
namespace {

using jinja::Value;

// References may form cycles, so a question to a schema has bounded work.
constexpr int kDeepestWalk = 64;
constexpr int kLongestWalk = 2000;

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
  if (!name.is_text()) return JsonTypes::any;
  const jinja::Text lower = change_case(name.text(), jinja::Case::lower);
  for (const auto& [spelling, bits] : kNames) {
    if (lower.view() == spelling) return bits;
  }
  return JsonTypes::any;
}

}  // namespace

ToolSchema::ToolSchema(std::string_view json) : root_(try_json_value(json)) {}

unsigned ToolSchema::find(std::string_view parameter) const {
  int steps_left = kLongestWalk;
  return property(root_, parameter, 0, steps_left);
}

/// The types of an object's property, or 0 if the schema does not declare it.
unsigned ToolSchema::property(const Value& schema, std::string_view name, int depth, int& steps_left) const {
  if (--steps_left < 0 || depth > kDeepestWalk) return JsonTypes::any;
  if (!schema.is_dict()) return 0;
  const jinja::Dict& keywords = schema.dict();
  if (const Value& all = keywords.get("properties"); all.is_dict() && !all.dict().get(name).is_undefined()) {
    return types(all.dict().get(name), 0);
  }
  unsigned bits = property(referred(keywords), name, depth + 1, steps_left);
  for (const std::string_view keyword : {"allOf", "anyOf", "oneOf"}) {
    if (!keywords.get(keyword).is_list()) continue;
    for (const Value& item : keywords.get(keyword).list()) {
      if (bits == JsonTypes::any) return bits;
      bits |= property(item, name, depth + 1, steps_left);
    }
  }
  if (!keywords.get("patternProperties").is_undefined()) return bits == 0 ? JsonTypes::any : bits;
  const Value& others = keywords.get("additionalProperties");
  return others.is_dict() ? bits | types(others, 0) : bits;
}

unsigned ToolSchema::types(const Value& schema, int depth) const {
  if (!schema.is_dict() || depth > kDeepestWalk) return JsonTypes::any;
  const jinja::Dict& keywords = schema.dict();
  if (const auto [found, added] = types_.try_emplace(&keywords, JsonTypes::any); !added) return found->second;
  const auto either = [&](std::string_view keyword, auto bits_of) {
    const Value& items = keywords.get(keyword);
    if (!items.is_list()) return unsigned{JsonTypes::any};
    unsigned bits = 0;
    for (const Value& item : items.list()) bits |= bits_of(item);
    return bits;
  };
  const auto walk = [&](const Value& item) { return types(item, depth + 1); };
  unsigned bits = named_type(keywords.get("type")) & either("type", named_type) & either("enum", type_of);
  bits &= either("anyOf", walk);
  bits &= either("oneOf", walk);
  bits &= walk(referred(keywords));
  if (const Value& only = keywords.get("const"); !only.is_undefined()) bits &= type_of(only);
  if (const Value& all = keywords.get("allOf"); all.is_list()) {
    for (const Value& item : all.list()) bits &= walk(item);
  }
  return types_[&keywords] = keywords.get("nullable").truthy() ? bits | JsonTypes::null : bits;
}

/// Undefined if there is no `$ref` within the document.
const Value& ToolSchema::referred(const jinja::Dict& keywords) const {
  static const Value nothing;
  const Value& reference = keywords.get("$ref");
  if (!reference.is_text()) return nothing;
  const auto [found, added] = targets_.try_emplace(&keywords);
  if (added) found->second = follow_reference(root_, reference.text().view());
  return found->second ? *found->second : nothing;
}

JsonTypes ToolSchema::types_of(std::string_view parameter) const {
  const unsigned bits = find(parameter);
  return {bits == 0 ? JsonTypes::any : bits};
}

std::string_view json_literal(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  // What no double holds is no number to most readers of JSON.
  const bool has_digits =
      !word.empty() && is_one_of(word[0], "-0123456789") && is_one_of(word.back(), "0123456789");
  return has_digits && try_json_value(word).is_number() ? word : "";
}

std::string typed_json(std::string_view text, JsonTypes types) {
  const size_t begin = std::min(text.find_first_not_of(kSpaces), text.size());
  const std::string_view trimmed = text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
  const std::string_view literal = json_literal(trimmed);
  const std::string_view json = literal.empty() ? trimmed : literal;
  const bool may_be_json = !literal.empty() || json.starts_with('[') || json.starts_with('{');
  const Value value = may_be_json ? try_json_value(json) : Value();
  const bool fits = !value.is_undefined() && value.depth() < kDeepestArguments &&
                    (types.allows(type_of(value)) || !types.allows(JsonTypes::string));
  return fits ? std::string(json) : json_string(text);
}

void append_escaped(std::string& json, char byte) {
  constexpr std::string_view special = "\"\\\b\f\n\r\t";
  if (const size_t at = special.find(byte); at != std::string_view::npos) {
    json += {'\\', "\"\\bfnrt"[at]};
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
