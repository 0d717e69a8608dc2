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

void add_span(std::vector<Span>& spans, Span span) {
  if (!spans.empty() && spans.back().end == span.begin) {
    spans.back().end = span.end;
  } else {
    spans.push_back(span);
  }
}

}  // namespace

Text::Text(std::string bytes) : Text(std::move(bytes), {}, false) {}

Text Text::trusted(std::string_view bytes) {
  return bytes.empty() ? Text() : Text(std::string(bytes), {{0, bytes.size()}}, false);
}

Text::Text(std::string bytes, std::vector<Span> trusted, bool growable)
    : buffer_(std::make_shared<Buffer>()), size_(static_cast<uint32_t>(bytes.size())) {
  check_size(bytes.size());
  spend_on_bytes(bytes.size());
  buffer_->allocation.grow(sizeof(Buffer) + bytes.capacity() + trusted.size() * sizeof(Span));
  buffer_->trusted = std::move(trusted);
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

void Text::list_trusted(size_t offset, std::vector<Span>& spans) const {
  if (empty()) return;
  const size_t end = size_t{offset_} + size_;
  for (const Span& span : spans_from(buffer_->trusted, offset_)) {
    if (span.begin >= end) break;
    spend(1);
    add_span(spans, {std::max<size_t>(span.begin, offset_) - offset_ + offset,
                     std::min(span.end, end) - offset_ + offset});
  }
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
  std::vector<Span> trusted;
  if (buffer != nullptr && buffer->growable && left.offset_ + left.size_ == buffer->bytes.size() &&
      left.offset_ + total <= buffer->bytes.capacity()) {
    spend_on_bytes(right.size());
    buffer->ascii = buffer->ascii && is_ascii(right.view());
    right.list_trusted(buffer->bytes.size(), trusted);
    buffer->allocation.grow(trusted.size() * sizeof(Span));
    for (const Span& span : trusted) add_span(buffer->trusted, span);
    buffer->bytes.append(right.view());
    Text longer = left;
    longer.size_ = static_cast<uint32_t>(total);
    longer.markup_ = false;
    return longer;
  }
  std::string bytes;
  bytes.reserve(total + total / 2);
  bytes.append(left.view()).append(right.view());
  left.list_trusted(0, trusted);
  right.list_trusted(left.size(), trusted);
  return {std::move(bytes), std::move(trusted), true};
}

TextBuilder& TextBuilder::operator<<(const Text& text) {
  const size_t before = trusted_.size();
  text.list_trusted(bytes_.size(), trusted_);
  allocation_.grow((trusted_.size() - before) * sizeof(Span));
  return *this << text.view();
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
