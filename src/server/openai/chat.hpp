#pragma once

#include "ingot/generation.hpp"
#include "server/request/chat_input.hpp"

namespace ingot::server {

/// Reads the messages, the tools and the thinking controls.
ChatInput read_chat(const JsonField& body, GenerateOptions& options);

}  // namespace ingot::server
