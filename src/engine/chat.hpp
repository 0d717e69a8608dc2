#pragma once

#include "ingot/chat.hpp"

// What the engine needs of chats beyond the public API. `ChatTemplate::load` throws `ErrorCode::not_found`
// for a folder without a template, and `ErrorCode::bad_checkpoint` for a template that does not parse.
namespace ingot {

struct ChatRequest;

const ChatRequest& request_of(const Chat& chat);

}  // namespace ingot
