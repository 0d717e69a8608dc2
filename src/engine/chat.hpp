#pragma once

#include <filesystem>
#include <string>

#include "ingot/chat.hpp"

// What the engine needs of chats beyond the public API. `ChatTemplate::load` throws `ErrorCode::not_found`
// for a folder without a template, and `ErrorCode::bad_checkpoint` for a template that does not parse.
namespace ingot {

struct ChatRequest;

const ChatRequest& request_of(const Chat& chat);

/// The text of the `eos_token` that the folder's tokenizer config names, or empty. Needs no chat template.
std::string read_eos_token(const std::filesystem::path& folder);

}  // namespace ingot
