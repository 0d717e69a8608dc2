#pragma once

#include <vector>

#include "base/json_field.hpp"
#include "ingot/token.hpp"

namespace ingot::tokenizing {

/// Tokens, and for each its type, which tells an encoder the texts of a pair apart.
struct TypedTokens {
  std::vector<Token> tokens;
  std::vector<int> types;
};

/// How one text or two are laid out among special tokens, of which these two stand for the texts.
using Frame = TypedTokens;
constexpr Token first_text = -2;
constexpr Token second_text = -3;

struct PostProcessor {
  Frame single{{first_text}, {0}};
  Frame pair{{first_text, second_text}, {0, 1}};
};

/// Reads a `TemplateProcessing`, `BertProcessing` or `RobertaProcessing`, whose ids must be below `size`.
PostProcessor read_post_processor(const JsonField& step, int size);

}  // namespace ingot::tokenizing
