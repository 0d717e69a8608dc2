#include "text/jinja/text.hpp"

#include <algorithm>

#include "text/utf8.hpp"

namespace ingot::jinja {
namespace {

void check_size(size_t bytes) {
  if (bytes > max_text_bytes) refuse("a string passes the limit of {}", format_bytes(max_text_bytes));
}

bool is_ascii(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](char byte) { return (byte & 0x80) == 0; });
}

}  // namespace

Text::Text(std::string bytes) : Text(std::move(bytes), false) {}

Text::Text(std::string bytes, bool growable)
    : buffer_(std::make_shared<Buffer>()), size_(static_cast<uint32_t>(bytes.size())) {
  check_size(bytes.size());
  spend_on_bytes(bytes.size());
  buffer_->allocation.grow(sizeof(Buffer) + bytes.capacity());
  buffer_->ascii = is_ascii(bytes);
  buffer_->growable = growable;
  buffer_->bytes = std::move(bytes);
}

Text Text::substr(size_t offset, size_t bytes) const {
  Text part = *this;
  offset = std::min(offset, size());
  part.offset_ += static_cast<uint32_t>(offset);
  part.size_ = static_cast<uint32_t>(std::min(bytes, size() - offset));
  return part;
}

Text Text::as_markup() const {
  Text copy = *this;
  copy.markup_ = true;
  return copy;
}

Text operator+(const Text& left, const Text& right) {
  const size_t total = left.size() + right.size();
  check_size(total);
  Text::Buffer* buffer = left.buffer_.get();
  if (buffer != nullptr && buffer->growable && left.offset_ + left.size_ == buffer->bytes.size() &&
      left.offset_ + total <= buffer->bytes.capacity()) {
    spend_on_bytes(right.size());
    buffer->ascii = buffer->ascii && is_ascii(right.view());
    buffer->bytes.append(right.view());
    Text longer = left;
    longer.size_ = static_cast<uint32_t>(total);
    longer.markup_ = false;
    return longer;
  }
  std::string bytes;
  bytes.reserve(total + total / 2);
  bytes.append(left.view()).append(right.view());
  return {std::move(bytes), true};
}

TextBuilder& TextBuilder::operator<<(std::string_view bytes) {
  check_size(bytes_.size() + bytes.size());
  spend_on_bytes(bytes.size());
  allocation_.grow(bytes.size());
  bytes_.append(bytes);
  return *this;
}

void TextBuilder::append_character(char32_t code_point) {
  std::string bytes;
  append_utf8(bytes, code_point);
  *this << bytes;
}

}  // namespace ingot::jinja
