#include "text/jinja/lexer.hpp"

#include <algorithm>

#include "text/jinja/strings.hpp"
#include "text/utf8.hpp"

namespace ingot::jinja {
namespace {

/// Jinja reads every line ending as "\n", and drops one at the very end.
std::string normalize_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

bool is_decimal(char byte) {
  return byte >= '0' && byte <= '9';
}

bool is_name_byte(char byte) {
  return byte == '_' || is_decimal(byte) || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') ||
         (byte & 0x80) != 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line)
      : source_(normalize_newlines(source)), rest_(source_.view()), line_(line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != npos && std::string_view("{%#").find(peek(at + 1)) == npos) at = rest_.find('{', at + 1);
      read_data(std::min(at, rest_.size()));
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const size_t length = measure_tag(0, "raw")) {
        read_raw(length);
      } else if (!rest_.empty()) {
        read_code(rest_[1] == '%');
      }
    }
    emit(Lexeme::Kind::end, "");
    return std::move(lexemes_);
  }

 private:
  char peek(size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }
  size_t offset() const { return source_.size() - rest_.size(); }
  void emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  size_t after_space(size_t at) const {
    return rest_.size() - strip(source_.substr(offset() + at), {}, Side::left).size();
  }

  size_t after_sign(size_t at) const { return peek(at) == '-' || peek(at) == '+' ? at + 1 : at; }

  /// Reads the text before the tag at `end`, less the white space that the tag removes.
  void read_data(size_t end) {
    Text data = source_.substr(offset(), end);
    const char sign = peek(end + 2);
    if (sign == '-') {
      data = strip(data, {}, Side::right);
    } else if (end < rest_.size() && sign != '+' && peek(end + 1) != '{') {
      const size_t line_start = data.view().rfind('\n') + 1;
      const bool starts_line = line_start > 0 || offset() == 0 || source_.view()[offset() - 1] == '\n';
      if (starts_line && consists_of(data.substr(line_start), is_space)) data = data.substr(0, line_start);
    }
    if (!data.empty()) emit(Lexeme::Kind::data, data.view());
    take(end);
  }

  /// Passes a tag's last `bytes`, and the white space that its closing sign removes.
  void close_tag(size_t bytes, bool trims_newline) {
    const char sign = bytes > 2 ? rest_[bytes - 3] : '\0';
    take(sign == '-' ? after_space(bytes) : bytes);
    if (sign != '-' && sign != '+' && trims_newline && rest_.starts_with('\n')) take(1);
  }

  void skip_comment() {
    take(after_sign(2));
    const size_t end = rest_.find("#}");
    if (end == npos) refuse("a comment is not closed");
    close_tag(end + 2, true);
  }

  /// The length of the tag `{% word %}` if it stands at `start`, or else 0.
  size_t measure_tag(size_t start, std::string_view word) const {
    if (!rest_.substr(start).starts_with("{%")) return 0;
    size_t at = after_space(after_sign(start + 2));
    if (!rest_.substr(at).starts_with(word)) return 0;
    at = after_sign(after_space(at + word.size()));
    return rest_.substr(at).starts_with("%}") ? at + 2 - start : 0;
  }

  void read_raw(size_t opening) {
    close_tag(opening, false);
    for (size_t at = rest_.find("{%"); at != npos; at = rest_.find("{%", at + 1)) {
      if (const size_t closing = measure_tag(at, "endraw")) {
        read_data(at);
        close_tag(closing, true);
        return;
      }
    }
    refuse("'raw' has no 'endraw'");
  }

  void read_code(bool is_tag) {
    emit(is_tag ? Lexeme::Kind::begin_tag : Lexeme::Kind::begin_output, take(after_sign(2)));
    const std::string_view closer = is_tag ? "%}" : "}}";
    open_braces_ = 0;
    while (true) {
      take(after_space(0));
      if (rest_.empty()) refuse("expected '{}', found the end of the template", closer);
      const size_t at = is_tag || rest_[0] == '-' ? after_sign(0) : 0;
      if (open_braces_ == 0 && rest_.substr(at).starts_with(closer)) {
        emit(is_tag ? Lexeme::Kind::end_tag : Lexeme::Kind::end_output, closer);
        close_tag(at + 2, is_tag);
        return;
      }
      read_lexeme();
    }
  }

  void read_lexeme() {
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (is_decimal(rest_[0])) return read_number();
    if (is_name_byte(rest_[0])) return emit(Lexeme::Kind::name, take(after_name(0)));
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(symbol)) return emit(Lexeme::Kind::symbol, take(2));
    }
    if (rest_[0] == '{') ++open_braces_;
    if (rest_[0] == '}' && --open_braces_ < 0) refuse("unexpected '}}'");
    emit(Lexeme::Kind::symbol, take(1));
  }

  size_t after_name(size_t at) const {
    while (is_name_byte(peek(at))) ++at;
    return at;
  }

  size_t after_digits(size_t at) const {
    while (is_decimal(peek(at)) || (peek(at) == '_' && is_decimal(peek(at + 1)))) ++at;
    return at;
  }

  void read_number() {
    if (rest_[0] == '0' && std::string_view("xXoObB").find(peek(1)) != npos) {
      return emit(Lexeme::Kind::integer, take(after_name(0)));
    }
    const size_t whole = after_digits(0);
    size_t end = whole;
    if (source_.view()[offset() - 1] != '.') {  // `rows.0.1` holds two indices.
      if (peek(end) == '.' && is_decimal(peek(end + 1))) end = after_digits(end + 1);
      if ((peek(end) | 0x20) == 'e' && is_decimal(peek(after_sign(end + 1))))
        end = after_digits(after_sign(end + 1));
    }
    emit(end == whole ? Lexeme::Kind::integer : Lexeme::Kind::real, take(end));
  }

  void read_string() {
    const char quote = take(1)[0];
    std::string text;
    while (peek(0) != quote) {
      if (rest_.empty()) refuse("a string is not closed");
      if (const char byte = take(1)[0]; byte == '\\') {
        read_escape(text);
      } else {
        text += byte;
      }
    }
    take(1);
    emit(Lexeme::Kind::string, text);
  }

  /// Reads what follows a backslash, as Python does.
  void read_escape(std::string& text) {
    const char letter = peek(0);
    if (const size_t simple = std::string_view("\\'\"abfnrtv").find(letter); simple != npos) {
      take(1);
      text += "\\'\"\a\b\f\n\r\t\v"[simple];
    } else if (const size_t wide = std::string_view("xuU").find(letter); wide != npos) {
      take(1);
      append_numbered(text, take(size_t{2} << wide), 16);
    } else if (letter >= '0' && letter <= '7') {
      append_numbered(text, take(std::min<size_t>(3, rest_.substr(0, 3).find_first_not_of("01234567"))), 8);
    } else if (letter == '\n') {
      take(1);
    } else {
      text += '\\';
    }
  }

  static void append_numbered(std::string& text, std::string_view digits, int base) {
    const int64_t code = parse_integer(digits, base).value_or(-1);
    if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      refuse("an escape names no character");
    append_utf8(text, static_cast<char32_t>(code));
  }

  Text source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  return Lexer(source, line).run();
}

}  // namespace ingot::jinja
