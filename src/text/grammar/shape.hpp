// What several schemas demand together of one type of value.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/grammar/number_rules.hpp"
#include "text/grammar/schema.hpp"

namespace ingot::grammar {

/// All of them must hold. With none, any value will do.
using Schemas = std::vector<const Schema*>;

enum class Type { null, boolean, number, string, array, object };

struct Property {
  std::string_view name;
  Schemas schemas;
  bool required = false;
};

struct Shape {
  Type type = Type::null;
  Schemas parts;  // whose own keywords it merges
  /// Valid, but not what the author had in mind, as a number is for `{"properties": ...}` with no `type`.
  bool is_incidental = false;

  /// If set, the only values. Those of arrays and objects are in their members instead.
  std::optional<std::vector<const Json*>> values;
  NumberRange range;
  int min = 0;  // characters, items or properties
  int max = kUnbounded;
  std::optional<Automaton> strings;  // by patterns, without formats
  std::vector<Schemas> prefix;
  Schemas items;
  std::vector<Property> properties;
  /// The object lists its properties, and does not ask for others.
  bool is_closed = false;
};

/// For each type that may satisfy all of `parts`, whose `$ref`, `allOf`, `anyOf` and `oneOf` are not read.
std::vector<Shape> merge_shapes(Document& document, const Schemas& parts);

/// The keys of an object's undeclared properties, split by the schemas that their values must satisfy.
std::vector<std::pair<Automaton, Schemas>> other_properties(Document& document, const Shape& object);

/// Of the parts that have `keyword`, its subschemas.
Schemas children(Document& document, const Schemas& parts, std::string_view keyword);

/// The same for scalars that are equal in JSON.
std::string spell_scalar(const Json& value);

}  // namespace ingot::grammar
