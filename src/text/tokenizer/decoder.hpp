#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/normalizer.hpp"

namespace ingot::tokenizing {

/// How spellings become text: a file's chain of decoders, in a form that can run a token at a time.
struct Decoder {
  enum class Bytes {
    plain,
    alphabet,  // Spellings are in GPT-2's alphabet.
    fallback,  // A spelling like <0x0A> is that byte.
  };

  std::vector<Normalizer> rewrites;        // Applied to each spelling,
  std::vector<Normalizer> first_rewrites;  // and these instead to the first of a text.
  bool may_pass_limits = false;            // A rewrite has a regular expression, or lengthens.
  Bytes bytes = Bytes::plain;
  std::string strip;  // A character, of which up to `strip_count` are dropped from the start of a text.
  int strip_count = 0;

  std::string to_bytes(std::string_view spelling, bool first) const;
};

}  // namespace ingot::tokenizing
