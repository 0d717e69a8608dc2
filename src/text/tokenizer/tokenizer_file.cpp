// The two tables are nearly all of a file that may have 33 MB, and even nlohmann's event parser takes half a
// second over that. So this file walks the outer objects and the tables itself, and hands every other value,
// and every string with an escape, to `read_json`.
#include "text/tokenizer/tokenizer_file.hpp"

#include <charconv>
#include <map>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/text_checks.hpp"
#include "text/tokenizer/limits.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// Skips whitespace, and returns the next byte without taking it.
  char peek() {
    skip_whitespace();
    if (offset_ == text_.size()) refuse();
    return text_[offset_];
  }

  void expect_end() {
    skip_whitespace();
    if (offset_ != text_.size()) refuse();
  }

  /// Calls `read_item` at each item between the two brackets.
  template <class ReadItem>
  void items(char open, char close, ReadItem read_item) {
    expect(open);
    if (take(close)) return;
    do {
      read_item();
    } while (take(','));
    expect(close);
  }

  /// Calls `read_value(key)` at each value of an object. The key lasts until the next string is read.
  template <class ReadValue>
  void members(ReadValue read_value) {
    items('{', '}', [&] {
      const std::string_view key = string();
      expect(':');
      read_value(key);
    });
  }

  /// Lasts until the next call.
  std::string_view string() {
    if (peek() != '"') refuse();
    const size_t begin = offset_;
    const bool plain = skip_string();
    const std::string_view contents = text_.substr(begin + 1, offset_ - begin - 2);
    if (plain && find_invalid_utf8(contents) == std::string_view::npos) return contents;
    unescaped_ = parse_from(begin).get<std::string>();
    return unescaped_;
  }

  /// Negative if there is no such number here.
  Token whole_number() {
    peek();
    Token number = -1;
    offset_ = std::from_chars(text_.data() + offset_, text_.data() + text_.size(), number).ptr - text_.data();
    return number;
  }

  Json value() {
    constexpr size_t member_bytes = 16;  // so that very many small ones count too
    const size_t begin = offset_;
    for (int depth = 0;;) {
      const char byte = peek();
      if (settings_bytes_ + offset_ - begin > max_settings_bytes) {
        fail(ErrorCode::bad_checkpoint, "the parts besides vocabulary and merges pass the limit of {}",
             format_bytes(max_settings_bytes));
      }
      if (depth == 0 && (byte == ',' || byte == '}' || byte == ']')) {
        settings_bytes_ += offset_ - begin + member_bytes;
        return parse_from(begin);
      }
      if (byte == '"') {
        skip_string();
        continue;
      }
      if (byte == '{' || byte == '[') ++depth;
      if (byte == '}' || byte == ']') --depth;
      if (depth > max_json_depth)
        fail(ErrorCode::bad_checkpoint, "the JSON nests more than {} deep", max_json_depth);
      ++offset_;
    }
  }

 private:
  [[noreturn]] void refuse() const {
    if (offset_ >= text_.size()) {
      fail(ErrorCode::bad_checkpoint, "the file is truncated: its JSON is unfinished after {} bytes, at {}",
           text_.size(), describe_place(text_, text_.size()));
    }
    fail(ErrorCode::bad_checkpoint, "{}", describe_invalid_json(text_, offset_));
  }

  void skip_whitespace() {
    const auto is_space = [](char byte) {
      return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
    };
    offset_ = std::find_if_not(text_.begin() + offset_, text_.end(), is_space) - text_.begin();
  }

  bool take(char byte) {
    if (peek() != byte) return false;
    ++offset_;
    return true;
  }

  void expect(char byte) {
    if (!take(byte)) refuse();
  }

  /// Returns whether the string is free of escapes and control characters.
  bool skip_string() {
    bool plain = true;
    for (++offset_; offset_ < text_.size();) {
      const auto byte = static_cast<uint8_t>(text_[offset_++]);
      if (byte == '"') return plain;
      if (byte == '\\') ++offset_;
      if (byte == '\\' || byte < 0x20) plain = false;
    }
    refuse();
  }

  Json parse_from(size_t begin) {
    try {
      return read_json(text_.substr(begin, offset_ - begin), "", {});
    } catch (const Error&) {
      // With blanks for all that comes before it, the same fault has the right line and column.
      std::string padded(text_.substr(0, offset_));
      const auto end = std::remove_if(padded.begin(), padded.begin() + begin,
                                      [](char byte) { return (byte & 0xC0) == 0x80; });
      std::replace_if(
          padded.begin(), end, [](char byte) { return byte != '\n'; }, ' ');
      padded.erase(end, padded.begin() + begin);
      return read_json(padded, "", {}, ErrorCode::bad_checkpoint);
    }
  }

  std::string_view text_;
  size_t offset_ = 0;
  size_t settings_bytes_ = 0;
  std::string unescaped_;
};

void read_vocabulary(Scanner& scanner, ModelTables& tables) {
  scanner.members([&](std::string_view spelling) {
    if (spelling.size() > max_token_bytes) {
      fail(ErrorCode::bad_checkpoint, "the token '{:.20}...' passes the limit of {} bytes", spelling,
           max_token_bytes);
    }
    const Token id = scanner.whole_number();
    if (id < 0 || id > max_id) {
      fail(ErrorCode::bad_checkpoint, "the id of token '{}' is not a number from 0 to {}", spelling, max_id);
    }
    tables.spellings.push_back(spelling);
    tables.ids.push_back(id);
  });
}

/// An entry of a Unigram model is ["spelling", score], and its id is its place.
void read_scored_piece(Scanner& scanner, ModelTables& tables) {
  const size_t id = tables.ids.size();
  if (id > static_cast<size_t>(max_id))
    fail(ErrorCode::bad_checkpoint, "the vocabulary passes the limit of {} tokens", max_id + 1);
  int parts = 0;
  scanner.items('[', ']', [&] {
    if (++parts == 1) return tables.spellings.push_back(scanner.string());
    if (const Json score = scanner.value(); score.is_number()) tables.scores.push_back(score.get<double>());
  });
  if (parts != 2 || tables.scores.size() != id + 1)
    fail(ErrorCode::bad_checkpoint, "entry {} of the vocabulary is not a token and its score", id + 1);
  tables.ids.push_back(static_cast<Token>(id));
}

/// A merge is ["left", "right"], or in older files "left right".
void read_merge(Scanner& scanner, StringList& merges) {
  const size_t before = merges.size();
  if (scanner.peek() == '[') {
    scanner.items('[', ']', [&] { merges.push_back(scanner.string()); });
  } else {
    const std::string_view merge = scanner.string();
    if (merge.starts_with("#version")) return;
    if (const size_t space = merge.find(' '); space != std::string_view::npos && space == merge.rfind(' ')) {
      merges.push_back(merge.substr(0, space));
      merges.push_back(merge.substr(space + 1));
    }
  }
  if (merges.size() != before + 2)
    fail(ErrorCode::bad_checkpoint, "merge {} is not a pair of tokens", before / 2 + 1);
}

Json read_model(Scanner& scanner, ModelTables& tables) {
  std::map<std::string, Json> model;
  scanner.members([&](std::string_view key) {
    Json& value = model[std::string(key)];
    if (key == "vocab" && scanner.peek() == '{') {
      read_vocabulary(scanner, tables);
      value = Json::object();
    } else if (key == "vocab" && scanner.peek() == '[') {
      scanner.items('[', ']', [&] { read_scored_piece(scanner, tables); });
      value = Json::array();
    } else if (key == "merges" && scanner.peek() == '[') {
      scanner.items('[', ']', [&] { read_merge(scanner, tables.merges); });
      value = Json::array();
    } else {
      value = scanner.value();
    }
  });
  return to_object(std::move(model));
}

}  // namespace

Json parse_tokenizer_file(std::string_view text, ModelTables& tables) {
  if (text.size() > max_file_bytes)
    fail(ErrorCode::bad_checkpoint, "the file passes the limit of {}", format_bytes(max_file_bytes));
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorCode::bad_checkpoint, "the file is a Git LFS pointer: run `git lfs pull` in its folder");
  }
  Scanner scanner(text);
  std::map<std::string, Json> document;
  scanner.members([&](std::string_view key) {
    Json& value = document[std::string(key)];
    value = key == "model" && scanner.peek() == '{' ? read_model(scanner, tables) : scanner.value();
  });
  scanner.expect_end();
  return to_object(std::move(document));
}

}  // namespace ingot::tokenizing
