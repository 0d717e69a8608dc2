// Where tokens begin in a text, in characters, as `text_offset` reports it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::server {

/// Counts the characters begun in a stream of bytes as decoding does: each ill-formed part is one U+FFFD.
class CharacterCounter {
 public:
  CharacterCounter& add(std::string_view bytes);
  size_t count() const { return count_; }

 private:
  size_t count_ = 0;
  int missing_ = 0;  // Bytes that the last character lacks. The next must be from `least_` to `most_`.
  int least_ = 0;
  int most_ = 0;
};

/// For a text that was decoded from tokens with these bytes.
std::vector<size_t> offsets_in_decoded(std::span<const std::string> tokens, std::string_view text);
/// For a text that was encoded as tokens with these bytes. Those that the tokenizer added or normalized are
/// not in the text, and get the offset at which the last match ended.
std::vector<size_t> offsets_in_encoded(std::span<const std::string> tokens, std::string_view text);

}  // namespace ingot::server
