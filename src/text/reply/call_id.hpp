#pragma once

#include <string>
#include <string_view>

#include "text/reply/syntax.hpp"

namespace ingot {

/// A new id for a tool call, of the kind that this family's template accepts.
std::string make_call_id(CallSyntax syntax);
/// Nine letters and digits that depend only on `id`, as Mistral's templates demand. Such an id stays as it
/// is.
std::string shorten_call_id(std::string_view id);

}  // namespace ingot
