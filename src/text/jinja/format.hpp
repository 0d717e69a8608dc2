#pragma once

#include "text/jinja/value.hpp"

namespace ingot::jinja {

/// Python's `pattern % values` and `pattern.format(arguments)`.
Text format_percent(const Text& pattern, const Value& values);
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace ingot::jinja
