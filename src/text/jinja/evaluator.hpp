#pragma once

#include <string>

#include "text/jinja/syntax.hpp"

namespace ingot::jinja {

struct Rendering {
  std::string text;
  std::vector<Span> trusted;  // See `Text`.
};

/// Renders a parsed template as transformers' sandboxed environment does. Threads may share `root` and
/// `variables`. A failure is `ErrorCode::invalid_argument`, with the line or the template's own message.
Rendering render(const Node& root, const Dict& variables, const Limits& limits = {});

}  // namespace ingot::jinja
