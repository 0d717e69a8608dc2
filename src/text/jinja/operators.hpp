#pragma once

#include "text/jinja/value.hpp"

// Python's operators, as Jinja's sandbox applies them.
namespace ingot::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value operate(Operator op, const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
/// Python's `int` of a number.
int64_t truncate(const Value& number);

size_t length(const Value& value);
/// A list of what a loop over `value` visits.
Value iterate(const Value& value);
/// A dict's keys with their values, as tuples.
List pairs(const Dict& dict);

/// `value.name` prefers a method to a key, and `value[key]` a key to a method.
Value get_attribute(const Value& value, const Text& name);
Value get_item(const Value& value, const Value& key);
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace ingot::jinja
