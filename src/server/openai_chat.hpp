#pragma once

#include <string_view>

#include "ingot/generation.hpp"
#include "server/chat_input.hpp"

namespace ingot::server {

/// Reads the messages, the tools and the thinking controls from `body`, whose text is `json`.
ChatInput read_chat(const Field& body, std::string_view json, GenerateOptions& options);

}  // namespace ingot::server
