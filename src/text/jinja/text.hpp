#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.hpp"
#include "text/span.hpp"

namespace ingot::jinja {

/// An immutable UTF-8 string, cheap to copy and to cut. Every string of a rendering, and its output, is cut
/// by `substr` and joined by `operator+` or `TextBuilder`. These keep track of which bytes are trusted: those
/// that the template wrote, as opposed to its input. Only trusted bytes may spell a control token.
class Text {
 public:
  Text() = default;
  explicit Text(std::string bytes);
  static Text trusted(std::string_view bytes);

  std::string_view view() const {
    return buffer_ ? std::string_view(buffer_->bytes.data() + offset_, size_) : std::string_view();
  }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// If true, offsets in bytes and in characters are the same.
  bool known_ascii() const { return !buffer_ || buffer_->ascii; }
  Text substr(size_t offset, size_t bytes = std::string_view::npos) const;
  bool is_trusted() const { return buffer_ && covers(buffer_->trusted, {offset_, offset_ + size_}); }
  /// Appends the trusted stretches to `spans`, as they lie when this text starts at `offset`.
  void list_trusted(size_t offset, std::vector<Span>& spans) const;

  /// Jinja's `Markup`, made by `safe` and `escape`: `+` escapes the plain text that it joins to it.
  bool is_markup() const { return markup_; }
  Text as_markup() const;

  /// Takes time in proportion to `right` when a template grows a string piece by piece.
  friend Text operator+(const Text& left, const Text& right);

 private:
  friend class TextBuilder;
  struct Buffer {
    std::string bytes;
    std::vector<Span> trusted;
    Allocation allocation;
    bool ascii = true;
    bool growable = false;  // Made by `+`, so one thread has it, and its spare capacity may be filled.
  };

  Text(std::string bytes, std::vector<Span> trusted, bool growable);

  std::shared_ptr<Buffer> buffer_;
  uint32_t offset_ = 0;
  uint32_t size_ = 0;
  bool markup_ = false;
};

class TextBuilder {
 public:
  TextBuilder& operator<<(const Text& text);
  TextBuilder& operator<<(std::string_view bytes);
  void append_character(char32_t code_point);
  Text finish() { return {std::move(bytes_), std::move(trusted_), false}; }

 private:
  std::string bytes_;
  std::vector<Span> trusted_;
  Allocation allocation_;
};

}  // namespace ingot::jinja
