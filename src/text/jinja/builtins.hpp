#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "text/jinja/value.hpp"

namespace ingot::jinja {

/// A filter, a test or a method.
struct Builtin {
  std::string_view name;
  /// The names of the parameters after `self`, with spaces between. `run` gets its arguments in this order,
  /// undefined where they were left out. With "*" it gets them as they were passed.
  std::string_view parameters;
  Value (*run)(const Value& self, const Arguments& arguments);
};

/// Null if there is none of that name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
/// The filters on lists and dicts, which `find_filter` includes.
std::span<const Builtin> sequence_filters();

Value call_builtin(const Builtin& builtin, const Value& self, const Arguments& arguments);
Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& self, const Arguments& arguments);

/// `depth` is that of the values that `function` holds.
Value make_function(std::function<Value(const Arguments&)> function, int depth = 0);
/// A method together with its object.
Value bind_method(const Builtin& method, const Value& self);

inline int64_t integer_or(const Value& argument, int64_t otherwise) {
  return argument.is_absent() ? otherwise : argument.integer();
}

}  // namespace ingot::jinja
