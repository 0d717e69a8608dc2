#include "text/reply/input.hpp"

#include <algorithm>

namespace ingot {

ReplyInput::ReplyInput(std::span<const std::string> marker_tokens,
                       std::span<const std::string_view> turn_ends)
    : marker_tokens_(marker_tokens) {
  for (const std::string_view marker : turn_ends) {
    if (starts_with_marker_token(marker)) turn_ends_.push_back(marker);
  }
}

bool ReplyInput::starts_with_marker_token(std::string_view text) const {
  return std::ranges::any_of(marker_tokens_,
                             [&](const std::string& token) { return text.starts_with(token); });
}

void ReplyInput::append(std::string_view text, bool is_markup) {
  if (is_markup) markup_.push_back({text_.size(), text_.size() + text.size()});
  text_ += text;
  waiting_ = false;
}

void ReplyInput::end(bool turn_ended) {
  ended_ = true;
  turn_ended_ = turn_ended;
  waiting_ = false;
}

bool ReplyInput::has(size_t offset) {
  const bool present = place_ + offset < text_.size();
  if (!present && !ended_) waiting_ = true;
  return present && !waiting_;
}

bool ReplyInput::at(std::string_view marker, size_t offset) {
  if (marker.empty() || !has(offset) || text_[place_ + offset] != marker[0]) return false;
  if (starts_with_marker_token(marker) && !covers(markup_, {place_ + offset, place_ + offset + 1}))
    return false;
  for (const char byte : marker) {
    if (!has(offset) || text_[place_ + offset] != byte) return false;
    ++offset;
  }
  return true;
}

bool ReplyInput::at_one_of(std::string_view bytes, size_t offset) {
  return has(offset) && is_one_of(text_[place_ + offset], bytes);
}

bool ReplyInput::at_turn_end(size_t offset) {
  if (!has(offset)) return turn_ended_;
  return std::ranges::any_of(turn_ends_, [&](std::string_view marker) { return at(marker, offset); });
}

bool ReplyInput::follows(std::string_view spelling) const {
  const std::string_view before = std::string_view(text_).substr(0, place_);
  return !spelling.empty() && before.substr(0, before.find_last_not_of(kSpaces) + 1).ends_with(spelling);
}

bool ReplyInput::eat(std::string_view marker) {
  if (!at(marker)) return false;
  skip(marker.size());
  return true;
}

size_t ReplyInput::run(std::string_view bytes, bool among, size_t offset) {
  const size_t limit = offset + kLongestRun;
  for (; has(offset); ++offset) {
    const char byte = text_[place_ + offset];
    const bool starts_character = (byte & 0xC0) != 0x80;
    if (is_one_of(byte, bytes) != among || (offset >= limit && starts_character)) break;
  }
  return offset;
}

}  // namespace ingot
