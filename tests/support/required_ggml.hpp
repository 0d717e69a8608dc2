#pragma once

#include <string_view>

#include "ingot/error.hpp"
#include "support/required_devices.hpp"

namespace ingot {

/// Whether `action` fails for lack of ggml's library. If `$INGOT_REQUIRE` names "ggml", that throws too.
template <class Action>
bool lacks_ggml(const Action& action) {
  try {
    action();
    return false;
  } catch (const Error& error) {
    const bool is_missing =
        std::string_view(error.what()).find("needs libggml-base") != std::string_view::npos;
    if (!is_missing || is_required("ggml")) throw;
    return true;
  }
}

}  // namespace ingot
