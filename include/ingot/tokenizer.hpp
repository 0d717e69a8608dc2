#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"

namespace ingot {

/// A model's `tokenizer.json`. Cheap to copy, and safe to share between threads.
class Tokenizer {
 public:
  static Tokenizer load(const std::filesystem::path& folder);

  /// `text` must be UTF-8. `add_special` adds what the tokenizer puts around a text, such as a start token.
  std::vector<Token> encode(std::string_view text, bool add_special = true) const;
  /// Always valid UTF-8: bytes that form no character become U+FFFD.
  std::string decode(std::span<const Token> tokens, bool skip_special = false) const;
  /// The bytes that one token stands for, which may be part of a character.
  std::string token_bytes(Token token) const;
  /// One more than the largest id.
  int size() const;

 private:
  friend struct Internals;
  struct Impl;
  explicit Tokenizer(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

}  // namespace ingot
