// The types of a tool's arguments, for syntaxes that write none and for models that write the wrong one.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "text/jinja/value.hpp"

namespace ingot {

/// Of the brackets in a call's arguments. Low enough for them to come back in a request.
constexpr int kDeepestArguments = 64;

/// A set of JSON's types.
struct JsonTypes {
  enum Bit : unsigned {
    string = 1,
    integer = 2,
    fraction = 4,
    boolean = 8,
    null = 16,
    array = 32,
    object = 64,
    any = 127
  };

  unsigned bits = any;

  bool allows(unsigned some) const { return (bits & some) != 0; }
  bool only_string() const { return (bits & ~null) == string; }
};

/// A tool's JSON Schema. What it leaves open, or says in a way not understood here, may have any type.
/// One thread at a time uses it.
class ToolSchema {
 public:
  ToolSchema() = default;
  explicit ToolSchema(std::string_view json);

  bool declares(std::string_view parameter) const { return find(parameter) != 0; }
  JsonTypes types_of(std::string_view parameter) const;

 private:
  unsigned find(std::string_view parameter) const;
  unsigned property(const jinja::Value& schema, std::string_view name, int depth, int& steps_left) const;
  unsigned types(const jinja::Value& schema, int depth) const;
  const jinja::Value& referred(const jinja::Dict& keywords) const;

  jinja::Value root_;
  // What is known of each subschema, so that no long list or reference is read twice.
  mutable std::unordered_map<const jinja::Dict*, unsigned> types_;
  mutable std::unordered_map<const jinja::Dict*, const jinja::Value*> targets_;
};

/// The JSON for a number, or for JSON's or Python's word for true, false or null. Empty for other text.
std::string_view json_literal(std::string_view word);
/// The JSON for a value that was written as bare text: a string, unless the text spells a value of another
/// type that fits.
std::string typed_json(std::string_view text, JsonTypes types);
/// Appends a byte as it stands inside a JSON string.
void append_escaped(std::string& json, char byte);
/// With only the escapes that JSON requires.
std::string escape_json(std::string_view text);
inline std::string json_string(std::string_view text) {
  return '"' + escape_json(text) + '"';
}

}  // namespace ingot
