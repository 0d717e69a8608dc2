#pragma once

#include <cstddef>
#include <string>

#include "ingot/error.hpp"

namespace ingot {

/// `ErrorCode::context_length_exceeded` with its numbers, for the APIs that word it in their own way.
struct ContextOverflow : Error {
  ContextOverflow(const std::string& message, size_t prompt, size_t context)
      : Error(ErrorCode::context_length_exceeded, message), prompt_tokens(prompt), context_tokens(context) {}

  size_t prompt_tokens;   // An estimate or a lower bound, if the prompt is far too long.
  size_t context_tokens;  // 0 if the thrower does not know it.
};

}  // namespace ingot
