#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/chat/conversation.hpp"

namespace ingot::cli {

struct ChatSetup {
  Conversation conversation;
  Settings given;              // Those of the command line, which a loaded chat falls back on.
  std::filesystem::path file;  // Where the conversation came from, if it is resumed.
  std::vector<Image> images;   // For the first message.
  std::optional<int> logprobs;
  std::string adapter;
  bool markdown = true;
  bool history = true;
};

/// Chats on the terminal until the user leaves.
void run_chat(const Model& model, ChatSetup setup);

}  // namespace ingot::cli
