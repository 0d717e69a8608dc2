#include "text/grammar/token_index.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "text/utf8.hpp"

namespace ingot::grammar {
namespace {

std::vector<Slice> empty_slices() {
  const std::string lower = "abcdefghijklmnopqrstuvwxyz";
  const std::string letters = lower + "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
  // Without what ends a string, starts an escape or starts a marker.
  const std::string plain = letters + " 0123456789!#$%&'()*+,-./:;=>?@]^_`{|}~";
  return {{lower},         {lower + ' '},         {letters}, {letters + ' '},
          {letters, true}, {letters + ' ', true}, {plain},   {plain, true}};
}

/// Whether its bytes outside ASCII are whole characters of the wide alphabet.
bool is_wide_text(std::string_view text) {
  if (find_invalid_utf8(text) != std::string_view::npos) return false;
  const auto within = [](uint8_t byte, ByteRange range) { return byte >= range.low && byte <= range.high; };
  for (size_t i = 0; i < text.size(); ++i) {
    const auto fits = [&](const WideCharacters& some) {
      return within(text[i], some.first) && within(text[i + 1], some.second);
    };
    if (within(text[i], {0xC0, 0xFF}) && std::ranges::none_of(kWideAlphabet, fits)) return false;
  }
  return true;
}

}  // namespace

TokenIndex::TokenIndex(std::vector<std::string> texts, std::span<const Token> end_tokens)
    : texts_(std::move(texts)), slices_(empty_slices()) {
  for (const Token token : end_tokens) {
    if (token < 0 || token >= std::ssize(texts_)) continue;
    end_tokens_.push_back(token);
    texts_[token].clear();
  }
  std::array<unsigned, 256> slices_of_byte{};  // a bit for each
  for (size_t i = 0; i < slices_.size(); ++i) {
    for (const char byte : slices_[i].ascii) slices_of_byte[static_cast<uint8_t>(byte)] |= 1U << i;
    for (int byte = 0x80; byte < 0x100 && slices_[i].has_wide; ++byte) slices_of_byte[byte] |= 1U << i;
    slices_[i].up_to.assign(Slice::kLongest + 1, no_tokens());
  }

  std::vector<std::vector<Token>> members(slices_.size() + 1);
  for (Token token = 0; token < std::ssize(texts_); ++token) {
    const std::string& text = texts_[token];
    if (text.empty()) continue;
    longest_text_ = std::max(longest_text_, text.size());
    unsigned fitting = ~0U;
    int characters = 0;
    for (const char byte : text) {
      fitting &= slices_of_byte[static_cast<uint8_t>(byte)];
      characters += (byte & 0xC0) != 0x80 ? 1 : 0;
    }
    if (fitting == 0 || characters > Slice::kLongest || !is_wide_text(text)) {
      members.back().push_back(token);
      continue;
    }
    const int slice = std::countr_zero(fitting);
    members[slice].push_back(token);
    set_bit(slices_[slice].up_to[characters], token);
  }

  rest_ = make_trie(members.back());
  for (size_t i = 0; i < slices_.size(); ++i) {
    slices_[i].trie = make_trie(members[i]);
    std::vector<TokenBits>& up_to = slices_[i].up_to;
    for (size_t n = 1; n < up_to.size(); ++n) {
      for (size_t word = 0; word < up_to[n].size(); ++word) up_to[n][word] |= up_to[n - 1][word];
    }
  }
}

Trie TokenIndex::make_trie(const std::vector<Token>& tokens) const {
  // The first eight bytes settle most comparisons without a visit to the text.
  std::vector<std::tuple<uint64_t, std::string_view, Token>> sorted;
  size_t bytes = 0;
  for (const Token token : tokens) {
    const std::string_view text = texts_[token];
    uint64_t head = 0;
    for (size_t i = 0; i < 8; ++i) head = head << 8 | (i < text.size() ? static_cast<uint8_t>(text[i]) : 0);
    sorted.emplace_back(head, text, token);
    bytes += text.size();
  }
  std::sort(sorted.begin(), sorted.end());
  Trie trie;
  trie.reserve(bytes);
  std::vector<size_t> path;  // the nodes of the text before
  const auto leave = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].after = static_cast<int32_t>(trie.size());
  };
  std::string_view before;
  for (const auto& [head, text, token] : sorted) {
    // Tokens of the same text each get a last node of their own.
    leave(std::mismatch(text.begin(), text.end() - 1, before.begin(), before.end()).first - text.begin());
    for (const char byte : text.substr(path.size())) {
      trie.push_back({static_cast<uint8_t>(byte), static_cast<uint32_t>(path.size()), 0, -1});
      path.push_back(trie.size() - 1);
    }
    trie.back().token = token;
    before = text;
  }
  leave(0);
  return trie;
}

}  // namespace ingot::grammar
