#pragma once

#include <string_view>

#include "text/jinja/evaluator.hpp"

namespace ingot {

/// Puts a blank line on each side of every `marker` that the template wrote. Gemma 3's template stands for an
/// image by the token that begins one, and leaves those lines to its processor. They must be there before the
/// text is encoded, since they make one token with any line break beside them.
jinja::Rendering with_image_margins(const jinja::Rendering& rendering, std::string_view marker);

}  // namespace ingot
