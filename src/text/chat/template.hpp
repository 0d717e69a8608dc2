#pragma once

#include <optional>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "text/chat/dialect.hpp"
#include "text/jinja/evaluator.hpp"

namespace ingot {

/// A chat as a model is to read it, and what to expect of the reply.
struct ChatPrompt {
  jinja::Rendering rendering;
  std::vector<size_t> images;  // The index of each, in the order of their placeholders.
  std::vector<Tool> tools;
  ReplySyntax syntax;
  bool continues_message = false;  // The prompt ends inside the assistant's message.
};

class ChatRenderer {
 public:
  explicit ChatRenderer(const Checkpoint& checkpoint);
  /// Of a template alone, with no special tokens.
  explicit ChatRenderer(const ChatSource& source, const jinja::Limits& limits = {});

  /// Renders as transformers' `apply_chat_template` does, with a generation prompt.
  std::string render(const ChatRequest& request) const;
  /// The same, but first fits the chat to what the template can show.
  ChatPrompt make_prompt(const ChatRequest& request) const;

  bool can_reason() const { return default_.dialect.can_reason(); }
  /// A text that spells every marker which a prompt can have.
  const std::string& markup() const { return markup_; }

 private:
  struct Template {
    jinja::Node root;
    ChatDialect dialect;
  };

  Template compile(const ChatSource& source);
  ChatPrompt render(ChatRequest request, bool for_model) const;

  jinja::Limits limits_;
  jinja::Dict special_tokens_;
  std::string markup_ = "<think></think><tool_call></tool_call><tool_response></tool_response>";
  std::string image_start_ = "<start_of_image>";
  Template default_;
  std::optional<Template> tool_use_;
};

}  // namespace ingot
