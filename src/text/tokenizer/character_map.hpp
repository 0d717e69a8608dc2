#pragma once

#include <string_view>

#include "text/tokenizer/normalizer.hpp"

namespace ingot::tokenizing {

/// SentencePiece's table of replacements, which `tokenizer.json` calls `Precompiled`. `table` is its bytes.
Normalizer character_map_normalizer(std::string_view table);

}  // namespace ingot::tokenizing
