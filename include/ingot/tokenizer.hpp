#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"

namespace ingot {

/// A gap in a text, for a model to fill. All of it is plain UTF-8 text, which cannot spell a control token.
struct Infill {
  struct File {
    std::string name;
    std::string text;
  };

  std::string prefix;       ///< What comes before the gap.
  std::string suffix;       ///< What comes after it.
  std::vector<File> files;  ///< Other files that the model should see, the most useful last.
};

struct InfillPrompt {
  std::vector<Token> tokens;
  std::vector<Token> stop_token_ids;  ///< For `GenerateOptions`: those with which the model ends the filling.
  size_t omitted_files = 0;           ///< How many of the first files did not fit.
};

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

  /// Whether it has markers for fill-in-the-middle. Its model may still not have been trained on them.
  bool can_infill() const;
  /// Leaves out files to stay within `most_tokens`. It never cuts the prefix or the suffix, but refuses one
  /// of over 1 MiB that has over twice that many tokens.
  InfillPrompt encode_infill(const Infill& infill, int most_tokens = INT32_MAX) const;

 private:
  friend struct Internals;
  struct Impl;
  explicit Tokenizer(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

}  // namespace ingot
