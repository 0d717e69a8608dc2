#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ingot/chat.hpp"
#include "ingot/error.hpp"
#include "ingot/tokenizer.hpp"
#include "text/reply/syntax.hpp"

namespace ingot {

class Checkpoint;
class ConstraintCompiler;
class TextTokenizer;

Tokenizer load_tokenizer(const Checkpoint& checkpoint);
const TextTokenizer& text_tokenizer_of(const Tokenizer& tokenizer);

/// A prompt's tokens, and what they lead the model to write. For raw text, only the tokens are set.
struct EncodedPrompt {
  std::vector<Token> tokens;      // with one placeholder for each image
  std::vector<ImagePart> images;  // in the order of their placeholders
  std::vector<Tool> tools;
  ReplySyntax syntax;
  bool continues_text = true;  // The reply carries on the prompt's last text.
};

/// What stands between a model's tokens and text: its tokenizer, chat template and end tokens.
class ModelText {
 public:
  /// Without a tokenizer, as for random weights. `end_tokens` are those of the configs.
  explicit ModelText(std::vector<Token> end_tokens = {});
  ModelText(const Checkpoint& checkpoint, std::vector<Token> end_tokens, int vocabulary_size);

  bool has_tokenizer() const { return tokenizer_.has_value(); }
  /// These two throw if there is no tokenizer.
  const Tokenizer& tokenizer() const;
  const ConstraintCompiler& constraints() const;
  /// Throws if the template is missing or broken, which fails nothing else. Given a context, these two
  /// refuse a huge prompt as soon as it is certain not to fit. Others are left for the caller to measure.
  EncodedPrompt encode(const Chat& chat, std::optional<int> context_tokens = {}) const;
  std::vector<Token> encode(std::string_view text, int context_tokens) const;
  bool can_reason() const;
  /// Whether the model can write this as one token.
  bool has_token(std::string_view spelling) const;
  /// Ascending.
  std::span<const Token> end_tokens() const { return end_tokens_; }
  /// If `prompt` is a chat, however it was made, the positions after its first and last messages. The system
  /// prompt is shared with other chats, and the next turn may rewrite all that follows the last message.
  std::vector<int> boundaries(std::span<const Token> prompt) const;
  /// The messages of a chat. Any other prompt is one message.
  std::vector<std::span<const Token>> messages(std::span<const Token> prompt) const;

 private:
  struct Template;

  std::optional<Token> find_message_end() const;
  bool ends_message(Token token) const;

  std::optional<Tokenizer> tokenizer_;
  std::shared_ptr<const ConstraintCompiler> constraints_;
  std::shared_ptr<const Template> template_;
  std::optional<Error> template_error_;
  std::vector<Token> end_tokens_;
  int vocabulary_size_ = 0;
  std::optional<Token> message_end_;  // with which the template closes a user's message
};

}  // namespace ingot
