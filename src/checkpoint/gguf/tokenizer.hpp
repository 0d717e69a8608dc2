// A GGUF file's vocabulary, as the tokenizer that it was converted from.
#pragma once

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/gguf/header.hpp"

namespace ingot::gguf {

/// In the form of Hugging Face's `tokenizers`.
std::string tokenizer_json_of(const Header& header, const std::string& origin);

SpecialTokens special_tokens_of(const Header& header);

/// A file names one end token where a model may have several, so this adds those that models end their turns
/// with.
std::vector<Token> end_tokens_of(const Header& header);

}  // namespace ingot::gguf
