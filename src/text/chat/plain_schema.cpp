#include "text/chat/plain_schema.hpp"

#include <algorithm>

#include "text/chat/json.hpp"
#include "text/json_pointer.hpp"

namespace ingot {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::make_text;
using jinja::Value;

/// Inlining can grow a schema exponentially, and templates recurse into it. Past these it is cut off.
constexpr int kMostInlinedSchemas = 2000;
constexpr int kDeepestInlining = 24;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_word(const Value& value, std::string_view word) {
  return value.is_text() && value.text().view() == word;
}

/// The items of a list, or else the value alone, if there is one.
std::vector<Value> listed(const Value& value) {
  if (value.is_list()) return value.list().items();
  return value.is_undefined() ? std::vector<Value>() : std::vector{value};
}

Value concatenate(const Value& first, const Value& second) {
  List all(listed(first));
  for (const Value& item : listed(second)) {
    jinja::spend(all.size());
    if (std::ranges::none_of(all, [&](const Value& other) { return equal(item, other); })) all.add(item);
  }
  return all;
}

/// The type that a schema without one implies.
const char* implied_type(const Dict& schema) {
  if (schema.get("properties").is_dict()) return "object";
  if (schema.get("items").is_dict()) return "array";
  const std::vector<Value> values = listed(schema.get("enum"));
  return !values.empty() && std::ranges::all_of(values, &Value::is_text) ? "string" : "any";
}

/// Whether it says more of a value than its type.
bool has_details(const Dict& schema) {
  const Value& items = schema.get("items");
  return schema.get("enum").truthy() || schema.get("properties").truthy() ||
         (items.is_dict() && has_details(items.dict()));
}

/// A plain schema has a `type`, and of the keywords that hold schemas only `properties` and `items`.
class PlainSchemaWriter {
 public:
  PlainSchemaWriter(const Value& root, const SchemaForms& forms) : root_(root), forms_(forms) {}

  /// `level` is 0 for the root, 1 for a parameter, and so on.
  Value write(const Value& schema, int level) {
    Value plain = gather(schema, level);
    const Dict& keywords = plain.dict();
    const bool is_string = is_word(keywords.get("type"), "string");
    if (keywords.get("enum").truthy() && !is_string) lost_ = true;
    if (keywords.get("type").is_list() && has_details(keywords)) lost_ = true;
    if (level > 1 && keywords.get("description").truthy() && !forms_.inner_descriptions) lost_ = true;
    // Templates join the default of an enum to a string, and read an object's keywords as its fields.
    if (keywords.get("enum").truthy() && !keywords.get("default").is_text())
      plain = with_member(plain, "default", {});
    if (is_word(plain.dict().get("type"), "object") && !plain.dict().get("properties").is_dict())
      plain = with_member(plain, "properties", Dict());
    return plain;
  }

  /// Whether the template will not show some field, value or description.
  bool lost() const { return lost_; }

 private:
  /// A schema's own keywords, over those that it takes from others.
  Dict gather(const Value& schema, int level) {
    --schemas_left_;
    Dict plain;
    if (schema.is_dict() && open_.size() < kDeepestInlining) {
      const Dict& keywords = schema.dict();
      open_.push_back(&keywords);
      if (const Value& reference = keywords.get("$ref"); reference.is_text())
        overlay(plain, follow(reference, level));
      for (const Value& part : listed(keywords.get("allOf"))) overlay(plain, gather(part, level));
      for (const char* name : {"anyOf", "oneOf"}) {
        Value either;
        for (const Value& part : listed(keywords.get(name))) either = unite(either, gather(part, level));
        if (either.is_dict()) overlay(plain, either.dict());
      }
      overlay(plain, own_keywords(keywords, level));
      open_.pop_back();
    } else if (schema.is_dict()) {
      lost_ = true;
    }
    if (plain.get("type").is_undefined()) plain.set("type", make_text(implied_type(plain)));
    return plain;
  }

  Dict follow(const Value& reference, int level) {
    const Value* target = follow_reference(root_, reference.text().view());
    const bool is_schema = target != nullptr && target->is_dict();
    if (is_schema && schemas_left_ > 0 && std::ranges::find(open_, &target->dict()) == open_.end())
      return gather(*target, level);
    lost_ = true;
    Dict stub;
    if (is_schema && target->dict().get("type").is_text()) stub.set("type", target->dict().get("type"));
    return stub;
  }

  Dict own_keywords(const Dict& keywords, int level) {
    Dict plain;
    for (const auto& [key, value] : keywords) {
      const std::string_view name = key.text().view();
      if (is_among(name, {"$ref", "$defs", "definitions", "allOf", "anyOf", "oneOf"})) continue;
      if (name == "properties" && value.is_dict()) {
        plain.set(key, write_fields(value.dict(), level + 1));
      } else if (name == "items" && !value.is_list()) {
        const Value items = write(value, level + 1);
        if (!forms_.item_details && has_details(items.dict())) lost_ = true;
        plain.set(key, items);
      } else if (name == "const") {
        plain.set("enum", List(std::vector{value}));
      } else if (name == "type" || name == "enum") {
        std::vector<Value> choices = listed(value);
        const auto is_null = [&](const Value& item) {
          return name == "type" ? is_word(item, "null") : item.is_absent();
        };
        if (choices.size() > 1 && std::erase_if(choices, is_null) > 0) plain.set("nullable", true);
        plain.set(key, name == "type" && choices.size() == 1 ? choices[0] : List(choices));
      } else if (value.depth() == 0 || is_among(name, {"required", "default", "examples"})) {
        plain.set(key, value);
      } else if (value.truthy()) {
        lost_ = true;  // Tuples, maps, conditions and the like.
      }
    }
    return plain;
  }

  Dict write_fields(const Dict& fields, int level) {
    Dict plain;
    for (const auto& [name, schema] : fields) {
      if (!forms_.keyword_names &&
          is_among(name.text().view(), {"type", "description", "properties", "required", "nullable"}))
        lost_ = true;
      plain.set(name, write(schema, level));
    }
    return plain;
  }

  /// Makes `plain` say what `more` says too.
  void overlay(Dict& plain, const Dict& more) {
    for (const auto& [key, value] : more) {
      const std::string_view name = key.text().view();
      const Value earlier = plain.get(name);
      if (name == "type" && is_word(value, "any")) continue;
      if (name == "properties" && earlier.is_dict() && value.is_dict()) {
        plain.set(key, join_fields(earlier.dict(), value.dict()));
      } else {
        if (earlier.truthy() && is_among(name, {"items", "enum"})) lost_ = true;
        plain.set(key, name == "required" && earlier.is_list() ? concatenate(earlier, value) : value);
      }
    }
  }

  Dict join_fields(const Dict& first, const Dict& second) {
    Dict fields = first.copy();
    for (const auto& [name, schema] : second) {
      const Value* earlier = first.find(name);
      if (earlier != nullptr) lost_ = true;
      fields.set(name, earlier == nullptr ? schema : unite(*earlier, schema));
    }
    return fields;
  }

  /// A plain schema that allows what either does. `first` may be undefined.
  Value unite(const Value& first, const Value& second) {
    if (first.is_undefined()) return second;
    const Dict& a = first.dict();
    const Dict& b = second.dict();
    if (is_word(a.get("type"), "null")) return with_member(second, "nullable", true);
    if (is_word(b.get("type"), "null")) return with_member(first, "nullable", true);
    Dict either;
    const Value types = concatenate(a.get("type"), b.get("type"));
    either.set("type", types.list().size() == 1 ? types.list()[0] : types);
    if (a.get("nullable").truthy() || b.get("nullable").truthy()) either.set("nullable", true);
    if (a.get("description").truthy() || b.get("description").truthy()) lost_ = true;
    if (a.get("enum").truthy() && b.get("enum").truthy()) {
      either.set("enum", concatenate(a.get("enum"), b.get("enum")));
    } else if (has_details(a) || has_details(b)) {
      lost_ = true;
    }
    if (a.get("properties").is_dict() && b.get("properties").is_dict())
      either.set("properties", join_fields(a.get("properties").dict(), b.get("properties").dict()));
    return either;
  }

  const Value& root_;
  const SchemaForms& forms_;
  std::vector<const Dict*> open_;  // The schemas being gathered: a reference to one of them is a cycle.
  int schemas_left_ = kMostInlinedSchemas;
  bool lost_ = false;
};

}  // namespace

Value with_plain_schema(const Value& tool, const SchemaForms& forms) {
  Value function = tool.dict().get("function");
  const Value schema = function.dict().get("parameters");
  if (!schema.truthy()) return tool;
  PlainSchemaWriter writer(schema, forms);
  const Value plain = with_member(writer.write(schema, 0), "type", make_text("object"));
  function = with_member(function, "parameters", plain);
  if (writer.lost()) {
    const Value& description = function.dict().get("description");
    const Value in_full = jinja::Text("The JSON Schema of its parameters: ") + write_json_value(schema);
    function = with_member(function, "description",
                           join_contents({description.is_text() ? description : Value(), in_full}, " "));
  }
  return with_member(tool, "function", function);
}

}  // namespace ingot
