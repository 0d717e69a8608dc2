#pragma once

#include <span>
#include <string>

#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {

/// Decodes a token at a time. Every piece is valid UTF-8, and the pieces add up to `TextTokenizer::decode`.
class StreamDecoder {
 public:
  /// `tokenizer` must outlive the decoder. Some tokenizers drop the space that starts a text: pass the
  /// `prompt` that the tokens continue, if they do, to keep it.
  StreamDecoder(const TextTokenizer& tokenizer, bool skip_special, std::span<const Token> prompt = {});

  /// The characters that `token` completes.
  std::string push(Token token);
  /// Ends the text. An unfinished character becomes U+FFFD.
  std::string flush();

 private:
  bool skips(Token token) const;
  std::string take_characters(bool at_end);

  const TextTokenizer* tokenizer_;
  bool skip_special_;
  bool first_token_ = true;
  int strippable_ = 0;   // Leading characters that may still be dropped.
  std::string pending_;  // The start of a character.
};

}  // namespace ingot
