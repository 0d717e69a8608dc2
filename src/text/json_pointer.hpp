#pragma once

#include <string_view>

#include "text/jinja/value.hpp"

namespace ingot {

/// What a reference such as `#/$defs/a~1b` names in `root`. Null if it names nothing, or another document.
const jinja::Value* follow_reference(const jinja::Value& root, std::string_view reference);

}  // namespace ingot
