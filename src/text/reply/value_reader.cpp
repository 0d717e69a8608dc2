#include "text/reply/value_reader.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "text/chat/json.hpp"
#include "text/reply/keyword.hpp"
#include "text/reply/tool_name.hpp"

namespace ingot {
namespace {

/// Gemma's quote, inside which nothing is escaped.
constexpr std::string_view kRawQuote = "<|\"|>";
constexpr std::string_view kTripleDouble = R"(""")";
constexpr std::string_view kTripleSingle = "'''";
constexpr size_t kUnicodeEscapeBytes = 6;
/// How far ahead the closing quote of a string that lacks its opening one is looked for.
constexpr size_t kFarthestQuote = 1024;
constexpr std::string_view kAfterKey = ":,{}[]<\"' \t\r\n";

/// The number in an escape of so many `bytes`, of which `lead` are the first two.
std::optional<unsigned> hex_escape_at(ReplyInput& input, size_t offset, std::string_view lead, size_t bytes) {
  const size_t end = offset + bytes;
  if (!input.at(lead, offset) || input.over("0123456789abcdefABCDEF", offset + 2) < end) return std::nullopt;
  const std::string_view digits = input.view(offset + 2, end);
  unsigned unit = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16);
  return unit;
}

std::optional<unsigned> unicode_escape_at(ReplyInput& input, size_t offset) {
  return hex_escape_at(input, offset, "\\u", kUnicodeEscapeBytes);
}

/// Reads `\xe9` or `\U0001f600`, which JSON lacks.
bool read_python_escape(ReplyInput& input, std::string& json) {
  const bool is_short = input.at("\\x");
  const size_t bytes = is_short ? 4 : 10;
  const std::optional<unsigned> point = hex_escape_at(input, 0, is_short ? "\\x" : "\\U", bytes);
  if (input.waiting() || !point || *point > 0x10FFFF || (*point >= 0xD800 && *point < 0xE000)) return false;
  if (*point < 0x10000) {
    json += fmt::format("\\u{:04x}", *point);
  } else {
    json += fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((*point - 0x10000) >> 10), 0xDC00 + (*point & 0x3FF));
  }
  input.skip(bytes);
  return true;
}

/// A backslash that starts no escape stands for itself, as in a regular expression or a path.
void read_escape(ReplyInput& input, std::string& json) {
  const auto is_half = [](std::optional<unsigned> unit, unsigned first) {
    return unit && (*unit & 0xFC00) == first;
  };
  const std::optional<unsigned> unit = unicode_escape_at(input, 0);
  const bool is_pair =
      is_half(unit, 0xD800) && is_half(unicode_escape_at(input, kUnicodeEscapeBytes), 0xDC00);
  const bool is_simple = input.at_one_of("\"\\/bfnrt", 1);
  const bool is_quote = input.at("'", 1);
  if (input.waiting()) return;
  size_t length = is_simple || is_quote ? 2 : 1;
  if (unit) length = is_pair ? 2 * kUnicodeEscapeBytes : kUnicodeEscapeBytes;
  if (!is_pair && (is_half(unit, 0xD800) || is_half(unit, 0xDC00))) {
    json += "\\ufffd";
  } else if (unit || is_simple) {
    json += input.view(0, length);
  } else {
    json += is_quote ? "'" : "\\\\";
  }
  input.skip(length);
}

std::string unquote(std::string_view json) {
  const jinja::Value value = try_json_value(json);
  return value.is_text() ? std::string(value.text().view()) : std::string();
}

}  // namespace

ValueReader ValueReader::of_keyword(std::string_view closer, JsonTypes types) {
  ValueReader reader(closer, nullptr, /*outer=*/1);
  reader.python_ = true;
  reader.types_ = types;
  return reader;
}

void ValueReader::step(ReplyInput& input, std::string& json) {
  if (!quote_.empty()) return read_string(input, json);
  if (input.at(closer_) && !input.at(kRawQuote) && !input.waiting()) return close(json);
  if (input.waiting()) return;
  if (in_word_) return read_word(input, json);
  read_between(input, json);
}

void ValueReader::close(std::string& json) {
  if (in_word_) end_word(json);
  if (!quote_.empty()) end_string(json);
  while (!open_.empty()) end_container(json);
  done_ = true;
}

void ValueReader::cut(std::string& json) const {
  if (in_word_ && expects_key()) json += '"';
  json += in_word_ ? escape_json(held_) : held_;
}

/// Commas and colons are written where JSON needs them, whether or not they are read.
void ValueReader::read_between(ReplyInput& input, std::string& json) {
  const char byte = input.front();
  const bool is_raw = input.at(kRawQuote);
  const bool is_text = is_one_of(byte, "{[") && types_.only_string() && !unopened_quote(input).empty();
  const bool is_triple = python_ && (input.at(kTripleDouble) || input.at(kTripleSingle));
  if (input.waiting()) return;
  if (python_ && byte == ',' && open_.empty()) return close(json);
  if (is_one_of(byte, closing_brackets())) {
    if (open_.empty()) return close(json);
    // The bracket of an outer container closes the inner ones too.
    if (byte == open_.back() || !is_one_of(byte, open_)) input.skip(1);
    end_container(json);
  } else if (byte == ',' && after_key_) {
    json += "null";
    end_item();
  } else if (is_one_of(byte, kSpaces) || byte == ',' || byte == (expects_key() ? '{' : ':')) {
    input.skip(1);
  } else if (is_one_of(byte, opening_brackets()) && !expects_key() && !is_text) {
    if (outer_ + open_.size() == kDeepestArguments) {
      fail(ErrorCode::unsupported, "the model nested a tool call's arguments past the limit of {} levels",
           kDeepestArguments);
    }
    begin_item(json);
    input.skip(1);
    json += byte == '{' ? '{' : '[';
    open_ += closing_brackets()[opening_brackets().find(byte)];
    first_ = true;
    after_key_ = false;
    types_ = {};
  } else if (is_raw || byte == '"' || byte == '\'') {
    begin_item(json);
    quote_ = byte == '"' ? "\"" : "'";
    if (is_raw) quote_ = kRawQuote;
    if (is_triple) quote_ = byte == '"' ? kTripleDouble : kTripleSingle;
    input.skip(quote_.size());
    holding_ = expects_key() || !types_.allows(JsonTypes::string);
    (holding_ ? held_ : json) += '"';
  } else {
    begin_item(json);
    in_word_ = true;
  }
}

void ValueReader::read_word(ReplyInput& input, std::string& json) {
  const bool may_end = input.at(kRawQuote) || input.at_one_of(expects_key() ? ":,}\"" : ",}]\n\"") ||
                       (python_ && !expects_key() && input.at(")"));
  if (input.waiting()) return;
  const std::string_view word = std::string_view(held_).substr(0, held_.find_last_not_of(kSpaces) + 1);
  const std::string_view literal = may_end ? json_literal(word) : "";
  const bool is_literal = literal == "null" || (!literal.empty() && !types_.only_string());
  const bool may_be_string = may_end && !expects_key() && (!is_literal || input.at_one_of("<\""));
  const std::string_view quote = may_be_string ? unopened_quote(input) : "";
  const bool ends = may_end && quote.empty() && word_ends(input, is_literal);
  if (input.waiting()) return;
  if (ends) return end_word(json);
  if (quote.empty()) {
    held_ += input.take();
    return;
  }
  held_ = '"' + escape_json(held_);
  quote_ = quote;
  holding_ = true;
  in_word_ = false;
}

/// At a byte that may end the word. A comma or a line break with no member after it is part of a value.
bool ValueReader::word_ends(ReplyInput& input, bool is_literal) const {
  if (input.front() == '"') return held_.ends_with(' ');
  return !after_key_ || !is_one_of(input.front(), ",\n") || member_follows(input, 1, !is_literal);
}

/// Whether a key or the object's end comes next. After bare text, a key of several words is more of that
/// text.
bool ValueReader::member_follows(ReplyInput& input, size_t offset, bool is_text) const {
  const size_t first = input.over(kSpaces, offset);
  if (value_may_end(input, first) || input.at_one_of("\"'{", first) || input.at(kRawQuote, first))
    return true;
  const size_t last = input.until(is_text ? kAfterKey : ":,}", first);
  return input.at(":", input.over(kSpaces, last)) || last - offset >= ReplyInput::kLongestRun;
}

/// Whether one of the tool's parameters stands here, in quotes or not, with its colon.
bool ValueReader::declares_key_at(ReplyInput& input, size_t offset) const {
  if (schema_ == nullptr || open_.size() != 1) return false;
  const size_t quote = input.at_one_of("\"'", offset) ? 1 : 0;
  const size_t first = offset + quote;
  const size_t last = input.until(kAfterKey, first);
  return last > first && (quote == 0 || input.at_one_of("\"'", last)) && input.at(":", last + quote) &&
         schema_->declares(input.view(first, last));
}

bool ValueReader::value_may_end(ReplyInput& input, size_t offset) const {
  const size_t next = input.over(kSpaces, offset);
  return input.at(",", next) || input.at_one_of(closing_brackets(), next) ||
         (input.at(closer_, next) && !input.at(kRawQuote, next)) || input.at_turn_end(next);
}

/// Whether the next such quote stands where a value ends and none begins, before any other parameter.
bool ValueReader::closes_unopened(ReplyInput& input, std::string_view quote) const {
  bool value_may_begin = false;
  for (size_t offset = 0; offset < kFarthestQuote && input.has(offset); ++offset) {
    if (input.at(quote, offset)) return !value_may_begin && value_may_end(input, offset + quote.size());
    if (input.at(closer_, offset) || input.at(kRawQuote, offset)) return false;
    if (input.at(",", offset) && declares_key_at(input, input.over(kSpaces, offset + 1))) return false;
    if (!input.at_one_of(kSpaces, offset)) value_may_begin = input.at_one_of(":,[{", offset);
  }
  return false;
}

/// The quote that ends the text here, if the model left out the one that begins it.
std::string_view ValueReader::unopened_quote(ReplyInput& input) const {
  if (python_) return "";  // The next argument's quote would be taken for it.
  if (closes_unopened(input, kRawQuote)) return kRawQuote;
  return closes_unopened(input, "\"") ? "\"" : "";
}

void ValueReader::read_string(ReplyInput& input, std::string& json) {
  std::string& out = holding_ ? held_ : json;
  if (string_ends(input)) {
    input.skip(quote_.size());
    end_string(json);
  } else if (quote_is_missing(input)) {
    end_string(json);
  } else if (quote_ != kRawQuote && input.at("\\")) {
    if (!python_ || !read_python_escape(input, out)) read_escape(input, out);
  } else if (!input.waiting()) {
    append_escaped(out, input.take());
  }
}

/// A quote with more words after it is one that the model forgot to escape.
bool ValueReader::string_ends(ReplyInput& input) const {
  if (!input.at(quote_)) return false;
  if (quote_.size() > 1 || expects_key()) return true;
  const size_t next = input.over(kSpaces, 1);
  if (python_ && open_.empty()) return argument_ends(input, next);
  if (python_ && open_.back() == ')' && input.at(")", next)) return true;
  if (after_key_ && input.at(",", next)) return member_follows(input, next + 1, /*is_text=*/false);
  return input.at_one_of(",:}]", next) || next > ReplyInput::kLongestRun ||
         (next > 1 && input.at(quote_, next)) || input.at(closer_, next) || input.at_turn_end(next);
}

/// Whether a call in Python goes on or ends here. Its strings often hold code, with no quote escaped.
bool ValueReader::argument_ends(ReplyInput& input, size_t offset) const {
  const auto eat = [&](std::string_view byte) {
    const bool found = input.at(byte, offset);
    if (found) offset = input.over(kSpaces, offset + 1);
    return found;
  };
  if (eat(",") && find_keyword(input, offset)) return true;
  const bool ends_call = eat(")");
  if (ends_call && eat(",")) {
    const size_t name_end = input.until(kAfterToolName, offset);
    if (name_end > offset && input.at("(", name_end)) return true;
  }
  if (eat("]") && ends_call && closer_.empty()) return true;
  return input.at(closer_, offset) || input.at_turn_end(offset);
}

/// Whether a comma in a string leads to a parameter with a quote that could not be closing that string.
bool ValueReader::next_string_opens(ReplyInput& input) const {
  const size_t key = input.over(kSpaces, 1);
  if (quote_ != kRawQuote) return input.at(quote_, key) && declares_key_at(input, key);
  if (!declares_key_at(input, key)) return false;
  const size_t value = input.until(kAfterKey, key) + 1;
  return input.at(kRawQuote, value) && !value_may_end(input, value + kRawQuote.size()) && !input.waiting();
}

/// Whether the next member begins here, or only closing brackets and the closer are left of the turn.
bool ValueReader::quote_is_missing(ReplyInput& input) const {
  if (after_key_ && input.at(",")) return next_string_opens(input);
  if (!input.at_one_of(closing_brackets()) && !input.at(closer_)) return false;
  const size_t closer = input.over(kSpaces, input.over(closing_brackets()));
  return input.at(closer_, closer) && input.at_turn_end(input.over(kSpaces, closer + closer_.size()));
}

void ValueReader::begin_item(std::string& json) {
  if (!after_key_ && !std::exchange(first_, false)) json += ", ";
}

void ValueReader::end_word(std::string& json) {
  held_.erase(held_.find_last_not_of(kSpaces) + 1);
  in_word_ = false;
  const std::string_view literal = expects_key() ? "" : json_literal(held_);
  if (!literal.empty() && (literal == "null" || !types_.only_string())) {
    json += literal;
    held_.clear();
    return end_item();
  }
  held_ = '"' + escape_json(held_);
  holding_ = true;
  end_string(json);
}

void ValueReader::end_string(std::string& json) {
  quote_ = {};
  const std::string string = std::exchange(held_, {}) + '"';
  if (expects_key()) {
    json += string + ": ";
    after_key_ = true;
    if (schema_ != nullptr && open_.size() == 1) types_ = schema_->types_of(unquote(string));
    return;
  }
  json += holding_ && !types_.allows(JsonTypes::string) ? typed_json(unquote(string), types_) : string;
  end_item();
}

void ValueReader::end_item() {
  first_ = false;
  after_key_ = false;
  types_ = {};
  done_ = open_.empty();
}

void ValueReader::end_container(std::string& json) {
  if (after_key_) json += "null";
  json += open_.back() == '}' ? '}' : ']';
  open_.pop_back();
  end_item();
}

}  // namespace ingot
