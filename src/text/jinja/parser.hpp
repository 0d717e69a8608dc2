#pragma once

#include <string_view>

#include "text/jinja/syntax.hpp"

namespace ingot::jinja {

/// The block that is the whole template. A syntax error is `ErrorCode::bad_checkpoint`, with its line.
Node parse(std::string_view source);

}  // namespace ingot::jinja
