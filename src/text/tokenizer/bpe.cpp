#include "text/tokenizer/bpe.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

uint64_t hash_pair(Token left, Token right) {
  return mix_bits(static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right));
}

size_t seam_of(uint8_t left, uint8_t right) {
  return size_t{left} << 8 | right;
}

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, const StringList& merges, BpeOptions options)
    : vocabulary_(std::move(vocabulary)),
      options_(std::move(options)),
      unknown_(options_.unknown ? vocabulary_.find(*options_.unknown) : no_token),
      ranks_(merges.size() / 2) {
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] =
        options_.byte_fallback ? vocabulary_.find(fmt::format("<0x{:02X}>", byte)) : no_token;
  }
  const auto require = [&](std::string_view spelling) {
    const Token token = vocabulary_.find(spelling);
    if (token == no_token) {
      fail(ErrorCode::bad_checkpoint, "merge {} needs '{}', which is not in the vocabulary",
           merges_.size() + 1, spelling);
    }
    return token;
  };
  merges_.reserve(merges.size() / 2);
  for (size_t i = 0; i + 1 < merges.size(); i += 2) {
    // The two sides are neighbours in the list's block.
    const std::string_view joined(merges[i].data(), merges[i].size() + merges[i + 1].size());
    merges_.push_back({require(merges[i]), require(merges[i + 1]), require(joined)});
    survey(merges[i], merges[i + 1]);
  }
  for (size_t rank = 0; rank < merges_.size(); ++rank) {
    const Merge& merge = merges_[rank];
    ranks_.assign(
        hash_pair(merge.left, merge.right),
        [&](int32_t other) { return merges_[other].joins(merge.left, merge.right); }, rank);
  }
}

/// Learns from a merge where a word may be cut, and how few tokens it can have.
void Bpe::survey(std::string_view left, std::string_view right) {
  if (left.empty() || right.empty() || vocabulary_.shares_ids()) {
    // A token's spelling then says nothing of what it was made from.
    if (std::exchange(symbols_a_token_, INT32_MAX) != INT32_MAX) seams_.set();
    return;
  }
  seams_.set(seam_of(left.back(), right.front()));
  if (left.size() + right.size() > symbols_a_token_)
    symbols_a_token_ = std::max(symbols_a_token_, count_code_points(left) + count_code_points(right));
}

bool Bpe::has_byte_tokens(std::string_view character) const {
  return std::all_of(character.begin(), character.end(),
                     [&](uint8_t byte) { return byte_tokens_[byte] != no_token; });
}

/// One symbol for each character of `word`, linked in order, up to the first place that no merge can join.
/// Returns the number of bytes read. Gives up once there are more than `most_symbols`.
size_t Bpe::spell(std::string_view word, size_t most_symbols, std::vector<Symbol>& symbols) const {
  symbols.clear();
  const auto add = [&](Token token) {
    const auto position = static_cast<int32_t>(symbols.size());
    symbols.push_back({token, position - 1, position + 1});
  };
  // As in the reference, an unknown token waits for the next known character, and byte tokens overtake it.
  bool owes_unknown = false;
  bool after_known = false;
  size_t begin = 0;
  for (size_t end = 0; end < word.size() && symbols.size() <= most_symbols; begin = end) {
    next_code_point(word, end);
    const std::string_view character = word.substr(begin, end - begin);
    const Token token = vocabulary_.find(character);
    const bool known = token != no_token;
    if (std::exchange(after_known, known) && known && !seams_[seam_of(word[begin - 1], word[begin])]) break;
    if (known) {
      if (std::exchange(owes_unknown, false)) add(unknown_);
      add(token);
    } else if (has_byte_tokens(character)) {
      for (const uint8_t byte : character) add(byte_tokens_[byte]);
    } else if (options_.unknown) {
      if (unknown_ == no_token) {
        fail(ErrorCode::bad_checkpoint, "the tokenizer has no token for '{}', and lacks its unk_token '{}'",
             character, *options_.unknown);
      }
      if (std::exchange(owes_unknown, true) && !options_.fuse_unknown) add(unknown_);
    }
  }
  if (owes_unknown) add(unknown_);
  if (!symbols.empty()) symbols.back().next = -1;
  return begin;
}

/// Queues the merge of the symbol at `position` with the next, if there is one.
void Bpe::offer(int32_t position, Scratch& scratch) const {
  if (position < 0 || scratch.symbols[position].next < 0) return;
  const Token left = scratch.symbols[position].token;
  const Token right = scratch.symbols[scratch.symbols[position].next].token;
  const int32_t rank =
      ranks_.find(hash_pair(left, right), [&](int32_t other) { return merges_[other].joins(left, right); });
  if (rank == HashIndex::absent) return;
  scratch.candidates.push_back(static_cast<uint64_t>(rank) << 32 | static_cast<uint32_t>(position));
  std::push_heap(scratch.candidates.begin(), scratch.candidates.end(), std::greater<>());
}

void Bpe::merge(Scratch& scratch) const {
  auto& [symbols, candidates] = scratch;
  for (size_t position = 0; position < symbols.size(); ++position)
    offer(static_cast<int32_t>(position), scratch);
  while (!candidates.empty()) {
    std::pop_heap(candidates.begin(), candidates.end(), std::greater<>());
    const Merge& merge = merges_[candidates.back() >> 32];
    const auto position = static_cast<int32_t>(candidates.back() & UINT32_MAX);
    candidates.pop_back();
    Symbol& left = symbols[position];
    // An earlier merge may have taken either side.
    if (left.next < 0 || !merge.joins(left.token, symbols[left.next].token)) continue;
    Symbol& right = symbols[left.next];
    left.token = merge.result;
    left.next = right.next;
    right.token = no_token;
    if (left.next >= 0) symbols[left.next].previous = position;
    offer(left.previous, scratch);
    offer(position, scratch);
  }
}

bool Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& tokens, size_t most) const {
  if (const Token whole = options_.ignore_merges ? vocabulary_.find(word) : no_token; whole != no_token) {
    tokens.push_back(whole);
    return tokens.size() <= most;
  }
  while (!word.empty() && tokens.size() <= most) {
    const size_t most_symbols = std::min<size_t>(most - tokens.size(), INT32_MAX) * symbols_a_token_;
    word.remove_prefix(spell(word, most_symbols, scratch.symbols));
    if (scratch.symbols.size() > most_symbols) return false;
    merge(scratch);
    for (const Symbol& symbol : scratch.symbols) {
      if (symbol.token != no_token) tokens.push_back(symbol.token);
    }
  }
  return tokens.size() <= most;
}

}  // namespace ingot::tokenizing
