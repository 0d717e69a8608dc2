#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "text/chat_files.hpp"
#include "text/chat_request.hpp"
#include "text/jinja/syntax.hpp"

namespace ingot {

/// Renders conversations as transformers' `apply_chat_template` does, with a generation prompt.
class ChatRenderer {
 public:
  explicit ChatRenderer(const std::filesystem::path& folder);

  std::string render(const ChatRequest& request) const;

 private:
  struct Template {
    jinja::Node root;
    ChatDialect dialect;
  };

  Template compile(const ChatSource& source) const;

  jinja::Dict special_tokens_;
  Template default_;
  std::optional<Template> tool_use_;
};

}  // namespace ingot
