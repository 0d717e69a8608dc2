#pragma once

#include <string_view>
#include <vector>

#include "base/json_text.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace ingot::tokenizing {

/// The two large parts of a `tokenizer.json`. As JSON values they would take hundreds of megabytes.
struct ModelTables {
  StringList spellings;
  std::vector<Token> ids;      // Of each spelling.
  std::vector<double> scores;  // Of each spelling, in a Unigram model.
  StringList merges;           // The left and the right side of each.
};

/// Fills `tables` from `model.vocab` and `model.merges`, and returns the document with those two emptied.
Json parse_tokenizer_file(std::string_view text, ModelTables& tables);

}  // namespace ingot::tokenizing
