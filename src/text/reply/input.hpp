#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"

namespace ingot {

constexpr std::string_view kSpaces = " \t\r\n";

inline bool is_one_of(char byte, std::string_view bytes) {
  return bytes.find(byte) != std::string_view::npos;
}

/// The text of a reply as it arrives, with a place in it. A question that the text so far cannot answer sets
/// `waiting`, and from then until more text comes every question is answered no. A reader that moves only
/// when it is not waiting therefore does the same however the text is divided. Offsets count from the place.
class ReplyInput {
 public:
  /// The longest run that `over` and `until` cross, which keeps reading linear. They split no character.
  static constexpr size_t kLongestRun = 256;

  /// A marker that starts with one of `marker_tokens`, which must outlive this, is found only in markup.
  /// Those of `turn_ends` that are among them end the turn where they stand.
  explicit ReplyInput(std::span<const std::string> marker_tokens = {},
                      std::span<const std::string_view> turn_ends = {});

  bool starts_with_marker_token(std::string_view text) const;
  void append(std::string_view text, bool is_markup = false);
  /// No more text comes. The model has ended its turn, or else it was cut short.
  void end(bool turn_ended);

  bool waiting() const { return waiting_; }
  bool ready() const { return !waiting_ && place_ < text_.size(); }
  size_t size() const { return text_.size(); }
  size_t place() const { return place_; }
  void seek(size_t place) { place_ = place; }
  void skip(size_t bytes) { place_ += bytes; }
  /// These two need `ready`.
  char front() const { return text_[place_]; }
  char take() { return text_[place_++]; }
  std::string_view view(size_t begin, size_t end) const {
    return std::string_view(text_).substr(place_ + begin, end - begin);
  }

  bool has(size_t offset);
  /// An empty marker is nowhere.
  bool at(std::string_view marker, size_t offset = 0);
  bool at_one_of(std::string_view bytes, size_t offset = 0);
  bool at_turn_end(size_t offset);
  /// Whether this spelling, and then only white space, comes before the place.
  bool follows(std::string_view spelling) const;
  /// Moves past the marker if it is here.
  bool eat(std::string_view marker);
  /// The offset after a run of these bytes.
  size_t over(std::string_view bytes, size_t offset = 0) { return run(bytes, true, offset); }
  /// The offset after a run of other bytes.
  size_t until(std::string_view bytes, size_t offset = 0) { return run(bytes, false, offset); }

 private:
  size_t run(std::string_view bytes, bool among, size_t offset);

  std::span<const std::string> marker_tokens_;
  std::vector<std::string_view> turn_ends_;
  std::string text_;
  std::vector<Span> markup_;
  size_t place_ = 0;
  bool waiting_ = false;
  bool ended_ = false;
  bool turn_ended_ = false;
};

}  // namespace ingot
