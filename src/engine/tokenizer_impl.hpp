#pragma once

#include "ingot/tokenizer.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {

struct Tokenizer::Impl {
  TextTokenizer text;
};

}  // namespace ingot
