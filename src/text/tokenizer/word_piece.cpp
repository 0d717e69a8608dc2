#include "text/tokenizer/word_piece.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {

WordPiece::WordPiece(Vocabulary vocabulary, std::string_view unknown, std::string prefix,
                     size_t most_characters)
    : vocabulary_(std::move(vocabulary)),
      unknown_(vocabulary_.find(unknown)),
      prefix_(std::move(prefix)),
      most_characters_(most_characters),
      longest_bytes_(longest_piece_bytes(vocabulary_)) {
  if (unknown_ == no_token)
    fail(ErrorCode::bad_checkpoint, "the unknown token '{:.20}' is not in the vocabulary", unknown);
}

void WordPiece::encode(std::string_view word, std::vector<Token>& tokens) const {
  const size_t before = tokens.size();
  if (count_code_points(word) <= most_characters_ && spell(word, tokens)) return;
  tokens.resize(before);
  tokens.push_back(unknown_);
}

/// A piece that ends within a character is not UTF-8, and so is in no vocabulary.
bool WordPiece::spell(std::string_view word, std::vector<Token>& tokens) const {
  std::string piece;
  for (size_t lead = 0; !word.empty(); lead = prefix_.size()) {
    if (lead >= longest_bytes_) return false;
    piece.assign(prefix_, 0, lead).append(word.substr(0, longest_bytes_ - lead));
    Token token = vocabulary_.find(piece);
    while (token == no_token) {
      piece.pop_back();
      if (piece.size() == lead) return false;
      token = vocabulary_.find(piece);
    }
    tokens.push_back(token);
    word.remove_prefix(piece.size() - lead);
  }
  return true;
}

}  // namespace ingot::tokenizing
