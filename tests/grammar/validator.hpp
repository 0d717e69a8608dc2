#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

#include "text/json_pointer.hpp"

namespace ingot::grammar {

/// Validates JSON by the letter of the keywords, with none of the compiler's reasoning. It passes over
/// patterns and formats, takes oneOf for anyOf, and accepts what takes too long to check.
class Validator {
 public:
  using Value = jinja::Value;

  explicit Validator(Value root) : root_(std::move(root)) {}

  bool accepts(const Value& value) { return holds(root_, value); }

 private:
  bool holds(const Value& schema, const Value& value) {
    if (schema.kind() == Value::Kind::boolean) return schema.truthy();
    if (!schema.is_dict() || --visits_left_ < 0) return true;
    return std::ranges::all_of(schema.dict(),
                               [&](const auto& entry) {
                                 const std::string_view keyword = entry.first.text().view();
                                 if (entry.second.is_number() && !within(keyword, entry.second, value))
                                   return false;
                                 return holds_for_any(keyword, entry.second, value);
                               }) &&
           (!value.is_list() || holds_for_items(schema.dict(), value.list())) &&
           (!value.is_dict() || holds_for_members(schema.dict(), value.dict()));
  }

  static bool is_number(const Value& value) {
    return value.is_number() && value.kind() != Value::Kind::boolean;
  }

  static bool has_type(const Value& value, std::string_view name) {
    if (is_number(value)) return name == "number" || (name == "integer" && std::fmod(value.number(), 1) == 0);
    if (value.is_text()) return name == "string";
    if (value.is_list()) return name == "array";
    if (value.is_dict()) return name == "object";
    return name == (value.is_absent() ? "null" : "boolean");
  }

  static bool within(std::string_view keyword, const Value& limit, const Value& value) {
    if (!is_number(limit)) return true;
    const double bound = limit.number();
    if (is_number(value)) {
      const double number = value.number();
      if (keyword == "multipleOf") {
        // Neither a decimal step nor its multiples are exact as doubles.
        const double slack = std::fmod(bound, 1) == 0 ? 0 : 1e-15 * std::abs(number);
        return std::abs(number) > 1e15 || std::abs(std::remainder(number, bound)) <= slack;
      }
      if (keyword == "minimum") return number >= bound;
      if (keyword == "maximum") return number <= bound;
      if (keyword == "exclusiveMinimum") return number > bound;
      return keyword != "exclusiveMaximum" || number < bound;
    }
    const auto sized = [&](std::string_view ending, double size) {
      if (keyword.size() != 3 + ending.size() || !keyword.ends_with(ending)) return true;
      return keyword.starts_with("min") ? size >= bound : !keyword.starts_with("max") || size <= bound;
    };
    if (value.is_list()) return sized("Items", value.list().size());
    if (value.is_dict()) return sized("Properties", value.dict().size());
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    return !value.is_text() || sized("Length", std::ranges::count_if(value.text().view(), starts_character));
  }

  bool holds_for_any(std::string_view keyword, const Value& given, const Value& value) {
    if (keyword == "const") return jinja::equal(given, value);
    if (given.is_text()) {
      const Value* target = keyword == "$ref" ? follow_reference(root_, given.text().view()) : nullptr;
      return target ? holds(*target, value) : keyword != "type" || has_type(value, given.text().view());
    }
    if (!given.is_list()) return true;
    const auto any = [&](auto test) { return std::ranges::any_of(given.list(), test); };
    if (keyword == "type") return any([&](const Value& name) { return holds_for_any(keyword, name, value); });
    if (keyword == "enum") return any([&](const Value& one) { return jinja::equal(one, value); });
    if (keyword == "allOf") return !any([&](const Value& part) { return !holds(part, value); });
    if (keyword == "anyOf" || keyword == "oneOf")
      return any([&](const Value& part) { return holds(part, value); });
    if (keyword != "required" || !value.is_dict()) return true;
    return !any([&](const Value& name) { return name.is_text() && !value.dict().find(name); });
  }

  bool holds_for_items(const jinja::Dict& keywords, const jinja::List& items) {
    const bool is_old_tuple = keywords.get("items").is_list();
    const Value& prefix = keywords.get(is_old_tuple ? "items" : "prefixItems");
    const Value& rest = keywords.get(is_old_tuple ? "additionalItems" : "items");
    for (size_t i = 0; i < items.size(); ++i) {
      if (!holds(prefix.is_list() && i < prefix.list().size() ? prefix.list()[i] : rest, items[i]))
        return false;
      for (size_t j = 0; j < i && keywords.get("uniqueItems").truthy(); ++j) {
        if (is_number(items[i]) == is_number(items[j]) && jinja::equal(items[i], items[j])) return false;
      }
    }
    return true;
  }

  bool holds_for_members(const jinja::Dict& keywords, const jinja::Dict& members) {
    const Value& properties = keywords.get("properties");
    return std::ranges::all_of(members, [&](const auto& member) {
      if (!holds(keywords.get("propertyNames"), member.first)) return false;
      const Value* declared = properties.is_dict() ? properties.dict().find(member.first) : nullptr;
      if (declared) return holds(*declared, member.second);
      return keywords.get("patternProperties").is_dict() ||
             holds(keywords.get("additionalProperties"), member.second);
    });
  }

  Value root_;
  int visits_left_ = 1000;
};

}  // namespace ingot::grammar
