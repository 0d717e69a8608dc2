#pragma once

#include <filesystem>
#include <vector>

#include "ingot/ingot.hpp"

namespace ingot {

/// A chat with images, and what transformers made of it.
struct ImageChat {
  Chat chat;
  std::vector<Token> prompt;       // with the placeholder in each row of an image
  std::vector<ScoredToken> steps;  // the greedy reply, with `top`
};

/// From a checkpoint's `expected.json`; none if it takes no images. The first two differ only in their
/// pixels.
std::vector<ImageChat> read_image_chats(const std::filesystem::path& folder);

}  // namespace ingot
