#pragma once

#include <map>
#include <string>
#include <vector>

#include "ingot/chat.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// A chat that has been read from a request, but whose images are still to be fetched and opened.
struct ChatInput {
  std::vector<Message> messages;        // Their images are empty.
  std::vector<std::string> image_urls;  // A data URI or an HTTP URL for each of those, in order.
  std::vector<Tool> tools;
  std::vector<std::string> tool_definitions;     // For `Chat::add_tool_json`.
  std::map<std::string, std::string> variables;  // For the template, as JSON.
  std::string reasoning_effort;                  // Empty for the model's default.
  bool has_strict_tools = false;

  /// For templates that read it. It does nothing if `level` is empty or the variable is set.
  void hint_verbosity(std::string_view level);
  /// Those of `image_urls` that are to be fetched.
  std::vector<std::string> remote_urls() const;
  /// About what it takes beyond the bytes of its texts. Many short messages take far more than their JSON.
  size_t overhead_bytes() const;
  /// `files` are the contents of `remote_urls`.
  Chat make_chat(std::vector<std::string> files) &&;
};

/// Refuses what is neither a data URI nor an HTTP URL, such as a path.
const std::string& read_image_url(const JsonField& url);
bool is_low_detail(const JsonField& detail);

}  // namespace ingot::server
