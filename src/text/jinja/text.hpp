#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "text/jinja/budget.hpp"

namespace ingot::jinja {

/// An immutable UTF-8 string, cheap to copy and to cut. Every string of a rendering, and its output, is cut
/// by `substr` and joined by `operator+` or `TextBuilder`.
class Text {
 public:
  Text() = default;
  explicit Text(std::string bytes);

  std::string_view view() const {
    return buffer_ ? std::string_view(buffer_->bytes.data() + offset_, size_) : std::string_view();
  }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// If true, offsets in bytes and in characters are the same.
  bool known_ascii() const { return !buffer_ || buffer_->ascii; }
  Text substr(size_t offset, size_t bytes = std::string_view::npos) const;

  /// Jinja's `Markup`, made by `safe` and `escape`: `+` escapes the plain text that it joins to it.
  bool is_markup() const { return markup_; }
  Text as_markup() const;

  /// Takes time in proportion to `right` when a template grows a string piece by piece.
  friend Text operator+(const Text& left, const Text& right);

 private:
  struct Buffer {
    std::string bytes;
    Allocation allocation;
    bool ascii = true;
    bool growable = false;  // Made by `+`, so one thread has it, and its spare capacity may be filled.
  };

  Text(std::string bytes, bool growable);

  std::shared_ptr<Buffer> buffer_;
  uint32_t offset_ = 0;
  uint32_t size_ = 0;
  bool markup_ = false;
};

class TextBuilder {
 public:
  TextBuilder& operator<<(const Text& text) { return *this << text.view(); }
  TextBuilder& operator<<(std::string_view bytes);
  void append_character(char32_t code_point);
  Text finish() { return Text(std::move(bytes_)); }

 private:
  std::string bytes_;
  Allocation allocation_;
};

}  // namespace ingot::jinja
