#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/grammar/number_rules.hpp"

namespace ingot::grammar {

/// A pattern that matches the usual strings of a `format`, and no invalid one. Empty if any string will do,
/// and unset if the format is unknown.
std::optional<std::string> format_pattern(std::string_view format);

/// Narrows a range to a format such as `int32` or `uint8`. Other formats say nothing of numbers.
void fit_format(NumberRange& range, std::string_view format);

}  // namespace ingot::grammar
