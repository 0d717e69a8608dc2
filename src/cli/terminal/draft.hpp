#pragma once

#include <string_view>

#include "cli/terminal/live_rows.hpp"

namespace ingot::cli {

/// A message as it is typed, split at the cursor. The first line follows `prompt`, and each other a dot.
Frame lay_out_draft(std::string_view prompt, std::string_view before, std::string_view after,
                    const Screen& screen);

}  // namespace ingot::cli
