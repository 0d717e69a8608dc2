#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"
#include "text/tokenizer/hash_index.hpp"

namespace ingot::tokenizing {

constexpr Token no_token = -1;

/// Many short strings in one block, of less than 4 GiB.
class StringList {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
  }
  size_t size() const { return offsets_.size() - 1; }
  std::string_view operator[](size_t i) const {
    return {bytes_.data() + offsets_[i], offsets_[i + 1] - offsets_[i]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> offsets_{0};
};

/// A model's tokens, by spelling and by id. The ids may have gaps.
class Vocabulary {
 public:
  /// `spellings[i]` has the id `ids[i]`, which is not negative.
  Vocabulary(StringList spellings, std::vector<Token> ids);

  /// The id, or `no_token`.
  Token find(std::string_view spelling) const;
  /// Empty if there is no such token.
  std::string_view spelling(Token token) const;
  int entries() const { return static_cast<int>(ids_.size()); }
  /// One more than the largest id.
  int size() const { return static_cast<int>(entry_of_id_.size()); }
  /// Whether some id has two spellings.
  bool shares_ids() const { return shares_ids_; }

 private:
  StringList spellings_;
  std::vector<Token> ids_;
  std::vector<int32_t> entry_of_id_;
  HashIndex index_;
  bool shares_ids_ = false;
};

/// For the models that search by length. Throws if it is over `max_piece_bytes`.
size_t longest_piece_bytes(const Vocabulary& vocabulary);

}  // namespace ingot::tokenizing
