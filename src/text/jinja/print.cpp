#include "text/jinja/print.hpp"

#include <algorithm>
#include <cmath>

#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"
#include "text/utf8.hpp"

namespace ingot::jinja {
namespace {

std::string number_repr(const Value& value) {
  if (value.is_integer()) return std::to_string(value.integer());
  if (value.is_big_integer()) return std::string(value.digits().view());
  if (std::isnan(value.number())) return "nan";
  // fmt, like Python, prints the shortest digits, with an exponent below 1e-4 and from 1e16.
  const std::string digits = fmt::format("{}", value.number());
  return digits.find_first_of(".ei") == npos ? digits + ".0" : digits;
}

/// Writes `text` in quotes. `spell` gives a character's escape sequence, or nothing if it needs none.
template <class Spell>
void write_quoted(TextBuilder& out, const Text& text, std::string_view quote, const Spell& spell) {
  spend(text.size() / 4);
  out << quote;
  size_t start = 0;
  for (size_t offset = 0; offset < text.size();) {
    const size_t at = offset;
    const char32_t character = next_code_point(text.view(), offset);
    const bool special = character == '\\' || character == static_cast<char32_t>(quote[0]);
    if (!special && character >= ' ' && character <= '~') continue;
    const std::string sequence = special ? std::string{'\\', static_cast<char>(character)} : spell(character);
    if (sequence.empty()) continue;
    out << text.substr(start, at - start) << sequence;
    start = offset;
  }
  out << text.substr(start) << quote;
}

std::string spell_for_python(uint32_t character) {
  if (const size_t at = std::u32string_view(U"\n\r\t").find(character); at != npos) return {'\\', "nrt"[at]};
  if (is_printable(character)) return {};
  if (character <= 0xFF) return fmt::format("\\x{:02x}", character);
  return character <= 0xFFFF ? fmt::format("\\u{:04x}", character) : fmt::format("\\U{:08x}", character);
}

std::string spell_for_json(uint32_t character, bool ensure_ascii) {
  if (const size_t at = std::u32string_view(U"\n\r\t\b\f").find(character); at != npos) {
    return {'\\', "nrtbf"[at]};
  }
  if (character >= ' ' && !ensure_ascii) return {};
  if (character <= 0xFFFF) return fmt::format("\\u{:04x}", character);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (character >> 10), 0xDC00 + (character & 0x3FF));
}

void write_repr(TextBuilder& out, const Value& value);

void write_list_repr(TextBuilder& out, const List& list) {
  const bool tuple = list.flavor() == List::Flavor::tuple;
  out << (tuple ? "(" : "[");
  for (size_t i = 0; i < list.size(); ++i) write_repr(i == 0 ? out : out << ", ", list[i]);
  if (tuple && list.size() == 1) out << ",";
  out << (tuple ? ")" : "]");
}

void write_dict_repr(TextBuilder& out, const Dict& dict) {
  out << "{";
  std::string_view separator;
  for (const auto& [key, item] : dict) {
    write_repr(out << std::exchange(separator, ", "), key);
    write_repr(out << ": ", item);
  }
  out << "}";
}

void write_repr(TextBuilder& out, const Value& value) {
  if (value.is_text()) {
    const std::string_view bytes = value.text().view();
    const bool double_quotes = bytes.find('\'') != npos && bytes.find('"') == npos;
    write_quoted(out, value.text(), double_quotes ? "\"" : "'", spell_for_python);
  } else if (value.is_list()) {
    write_list_repr(out, value.list());
  } else if (value.is_dict()) {
    write_dict_repr(out, value.dict());
  } else if (value.kind() == Value::Kind::boolean) {
    out << (value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out << number_repr(value);
  } else if (value.is_object()) {
    out << "<" << value.type_name() << ">";
  } else {
    out << (value.is_undefined() ? "Undefined" : "None");
  }
}

std::string json_scalar(const Value& value) {
  if (value.kind() == Value::Kind::none) return "null";
  if (value.kind() == Value::Kind::boolean) return value.truthy() ? "true" : "false";
  if (!value.is_number()) value.mismatch("a JSON value");
  if (std::isnan(value.number())) return "NaN";
  if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
  return number_repr(value);
}

class JsonWriter {
 public:
  JsonWriter(TextBuilder& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value, int level) {
    if (value.is_text()) {
      write_quoted(out_, value.text(), "\"",
                   [&](char32_t character) { return spell_for_json(character, style_.ensure_ascii); });
    } else if (value.is_list()) {
      write_items("[]", value.list(), level, [&](const Value& item) { write(item, level + 1); });
    } else if (value.is_dict()) {
      write_object(value.dict(), level);
    } else {
      out_ << json_scalar(value);
    }
  }

 private:
  void write_object(const Dict& dict, int level) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](auto* a, auto* b) { return less(a->first, b->first); });
    }
    write_items("{}", entries, level, [&](const Dict::Entry* entry) {
      write(entry->first.is_text() ? entry->first : make_text(json_scalar(entry->first)), level);
      out_ << style_.key_separator;
      write(entry->second, level + 1);
    });
  }

  template <class Items, class WriteItem>
  void write_items(std::string_view brackets, const Items& items, int level, const WriteItem& write_item) {
    out_ << brackets.substr(0, 1);
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_ << style_.item_separator;
      break_line(level + 1);
      write_item(items[i]);
    }
    if (!items.empty()) break_line(level);
    out_ << brackets.substr(1);
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out_ << "\n";
    for (int i = 0; i < level; ++i) out_ << *style_.indent;
  }

  TextBuilder& out_;
  const JsonStyle& style_;
};

}  // namespace

Text to_text(const Value& value) {
  if (value.is_text()) return value.text();
  // Templates number some of their tokens, as in `<|image_1|>`.
  if (value.kind() == Value::Kind::integer) return Text::trusted(number_repr(value));
  return value.is_undefined() ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  TextBuilder out;
  write_repr(out, value);
  return out.finish();
}

Text to_json(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  JsonWriter(out, style).write(value, 0);
  return out.finish();
}

}  // namespace ingot::jinja
