#include "text/jinja/format.hpp"

#include <algorithm>

#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

constexpr std::string_view decimal_digits = "0123456789";

bool is_one_of(char character, std::string_view set) {
  return set.find(character) != npos;
}

/// Python's `format(value, spec)`, whose specifications fmt has adopted.
Text format_value(const Value& value, std::string_view spec) {
  if (spec.empty()) return to_text(value);
  constexpr int max_digits = 4;
  int run = 0;
  for (const char character : spec) {
    run = is_one_of(character, decimal_digits) ? run + 1 : 0;
    if (run > max_digits) refuse("a format's width or precision passes the limit of {} digits", max_digits);
  }
  // The exact digits of a float take long arithmetic.
  spend(value.is_number() ? 256 : 8);
  const auto apply = [&](const auto& argument) {
    try {
      return fmt::format(fmt::runtime("{:" + std::string(spec) + "}"), argument);
    } catch (const std::runtime_error&) {
      refuse("cannot format {} with '{}'", value.type_name(), spec);
    }
  };
  if ((value.is_integer() || value.is_big_integer()) && !is_one_of(spec.back(), "eEfFgGc"))
    return Text(apply(value.integer()));
  return Text(value.is_number() ? apply(value.number()) : apply(to_text(value).view()));
}

/// Formats one field of a `%` pattern. `options` are its flags, width and precision.
Text format_field(const Value& value, std::string_view options, char type) {
  const std::string_view flags = options.substr(0, options.find_first_not_of("-+ #0"));
  const std::string sizes(options.substr(flags.size()));
  std::string spec = is_one_of('-', flags) ? "<" : "";
  if (type == 's' || type == 'r') {
    const Text text = type == 's' ? to_text(value) : to_repr(value);
    return options.empty() ? text : format_value(text, (spec.empty() ? ">" : spec) + sizes);
  }
  for (const char flag : std::string_view("+ #0")) {
    if (is_one_of(flag, flags)) spec += flag;
  }
  if (is_one_of(type, "di")) return format_value(truncate(value), spec + sizes + 'd');
  if (is_one_of(type, "xXo")) return format_value(value.integer(), spec + sizes + type);
  if (is_one_of(type, "eEfFgG")) return format_value(value.number(), spec + sizes + type);
  refuse("unsupported conversion in a % format");
}

/// The argument that a field such as `0`, `name.key` or `[key]` names.
Value look_up_field(const Text& field, const Arguments& arguments, size_t& next) {
  const auto as_key = [](const Text& name) -> Value {
    const auto index = parse_integer(name.view(), 10);
    return index ? Value(*index) : Value(name);
  };
  size_t end = std::min(field.view().find_first_of(".["), field.size());
  const Value key = end == 0 ? make_count(next++) : as_key(field.substr(0, end));
  if (key.is_integer() && static_cast<size_t>(key.integer()) >= arguments.positional.size()) {
    refuse("too few arguments for format()");
  }
  Value value = key.is_text() ? arguments.keyword(key.text().view()) : arguments[key.integer()];
  while (end < field.size()) {
    const size_t start = end + 1;
    end = std::min(field.view().find_first_of(".[", start), field.size());
    value =
        get_item(value, as_key(field.substr(start, end - start - (field.view()[end - 1] == ']' ? 1 : 0))));
  }
  return value;
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const bool tuple = values.is_list() && values.list().flavor() == List::Flavor::tuple;
  const std::vector<Value> positional = tuple ? values.list().items() : std::vector{values};
  const std::string_view bytes = pattern.view();
  spend(bytes.size() / 4);
  TextBuilder out;
  size_t start = 0;
  size_t used = 0;
  for (size_t at = 0; (at = bytes.find('%', start)) != npos;) {
    out << pattern.substr(start, at - start);
    const size_t key_end = bytes.substr(at).starts_with("%(") ? bytes.find(')', at) : at;
    const size_t type_at = key_end == npos ? npos : bytes.find_first_not_of("-+ #.0123456789", key_end + 1);
    if (type_at == npos) refuse("incomplete % format");
    start = type_at + 1;
    if (bytes[type_at] == '%') {
      out << "%";
      continue;
    }
    if (key_end == at && used == positional.size()) refuse("too few arguments for a % format");
    const Value& value =
        key_end == at ? positional[used++] : values.dict().get(bytes.substr(at + 2, key_end - at - 2));
    out << format_field(value, bytes.substr(key_end + 1, type_at - key_end - 1), bytes[type_at]);
  }
  if (used < positional.size() && !values.is_dict()) refuse("too many arguments for a % format");
  return (out << pattern.substr(start)).finish();
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view bytes = pattern.view();
  spend(bytes.size() / 4);
  TextBuilder out;
  size_t start = 0;
  size_t next = 0;
  for (size_t at = 0; (at = bytes.find_first_of("{}", start)) != npos;) {
    out << pattern.substr(start, at - start);
    if (at + 1 < bytes.size() && bytes[at + 1] == bytes[at]) {
      out << pattern.substr(at, 1);
      start = at + 2;
      continue;
    }
    const size_t end = bytes.find_first_of("{}", at + 1);
    if (bytes[at] == '}' || end == npos || bytes[end] == '{') refuse("unmatched brace in format()");
    const Text field = pattern.substr(at + 1, end - at - 1);
    const Text head = field.substr(0, field.view().find(':'));
    Value value = look_up_field(head.substr(0, head.view().find('!')), arguments, next);
    if (head.view().ends_with("!r")) value = to_repr(value);
    if (head.view().ends_with("!s")) value = to_text(value);
    out << format_value(value, field.substr(head.size() + 1).view());
    start = end + 1;
  }
  return (out << pattern.substr(start)).finish();
}

}  // namespace ingot::jinja
