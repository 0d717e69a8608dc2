#pragma once

#include <string_view>

#include "text/grammar/automaton.hpp"
#include "text/grammar/pattern_syntax.hpp"

namespace ingot::grammar {

/// The strings in which `pattern` matches somewhere. Lookahead may only follow a leading `^`.
Automaton compile_pattern(std::string_view pattern, Work& work, Reading reading = Reading::narrow);
/// The strings that `pattern` matches from end to end.
Automaton compile_whole_pattern(std::string_view pattern, Work& work);

}  // namespace ingot::grammar
