#pragma once

#include <string>
#include <vector>

#include "ingot/chat.hpp"
#include "server/field.hpp"

namespace ingot::server {

/// A chat that has been read from a request, but whose images are still to be fetched and opened.
struct ChatInput {
  std::string json;                     // For `Chat::from_json`.
  std::string reasoning_effort;         // Empty for the model's default.
  std::string verbosity;                // For templates that read it. Empty for none.
  std::vector<std::string> image_urls;  // The remote ones, in the order of `json`.
  bool add_generation_prompt = true;
  bool continue_final_message = false;
  bool has_images = false;
  bool has_strict_tools = false;

  /// Records the next image of `json`. Refuses what is neither a data URI nor an HTTP URL, such as a path.
  void note_image(const Field& url);
  /// `files` are the contents of `image_urls`.
  Chat make_chat(const std::vector<std::string>& files) const;
};

bool is_low_detail(const Field& detail);

}  // namespace ingot::server
