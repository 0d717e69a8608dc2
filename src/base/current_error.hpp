#pragma once

#include "ingot/error.hpp"

namespace ingot {

/// In a `catch`: what was thrown, as an `Error`. One that has no code of its own gets `otherwise`. This works
/// when no memory is left.
Error current_error(ErrorCode otherwise = ErrorCode::device) noexcept;

}  // namespace ingot
