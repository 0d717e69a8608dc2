// The methods of Python's str, list and dict.
#include <algorithm>
#include <array>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

/// The part of the text that a method's optional `start` and `end` select.
Text window(Self self, Args arguments) {
  return arguments.positional.size() < 2 ? self.text() : slice(self, arguments[1], arguments[2], {}).text();
}

template <Side End>
Value has_affix(Self self, Args arguments) {
  const Text text = window(self, arguments);
  const auto matches = [&](const Value& affix) {
    const std::string_view bytes = affix.text().view();
    spend_on_bytes(bytes.size());
    return End == Side::left ? text.view().starts_with(bytes) : text.view().ends_with(bytes);
  };
  if (!arguments[0].is_list()) return matches(arguments[0]);
  return std::any_of(arguments[0].list().begin(), arguments[0].list().end(), matches);
}

template <Side End>
Value remove_affix(Self self, Args arguments) {
  if (!has_affix<End>(self, arguments).truthy()) return self;
  const size_t bytes = arguments[0].text().size();
  return End == Side::left ? self.text().substr(bytes) : self.text().substr(0, self.text().size() - bytes);
}

template <Side From>
Value find_part(Self self, Args arguments) {
  const Text text = window(self, arguments);
  const size_t at =
      From == Side::left ? find(text, arguments[0].text()) : find_last(text, arguments[0].text());
  if (at == npos) return int64_t{-1};
  const size_t skipped = arguments[1].is_absent() ? 0 : length(slice(self, {}, arguments[1], {}));
  return make_count(skipped + count_characters(text.substr(0, at)));
}

template <Side From>
Value index_of_part(Self self, Args arguments) {
  Value index = find_part<From>(self, arguments);
  if (index.integer() < 0) refuse("substring not found");
  return index;
}

Value count_parts(Self self, Args arguments) {
  const Text text = window(self, arguments);
  if (arguments[0].text().empty()) return make_count(count_characters(text) + 1);
  return make_count(split(text, arguments[0], -1, Side::left).size() - 1);
}

template <Side From>
Value partition(Self self, Args arguments) {
  const List parts = split(self.text(), arguments[0].text(), 1, From);
  if (parts.size() == 2) return List({parts[0], arguments[0], parts[1]}, List::Flavor::tuple);
  std::vector<Value> whole(3, Text());
  whole[From == Side::left ? 0 : 2] = self;
  return List(whole, List::Flavor::tuple);
}

template <Side From>
Value split_text(Self self, Args arguments) {
  return split(self.text(), arguments[0], integer_or(arguments[1], -1), From);
}

template <Side End>
Value strip_text(Self self, Args arguments) {
  return strip(self.text(), arguments[0], End);
}

template <Side Filled>
Value pad_text(Self self, Args arguments) {
  return pad(self.text(), arguments[0].integer(), arguments[1].is_absent() ? Text(" ") : arguments[1].text(),
             Filled);
}

Value pad_with_zeros(Self self, Args arguments) {
  const Text& text = self.text();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(arguments[0].integer(), 0) - sign;
  return text.substr(0, sign) + pad(text.substr(sign), width, Text("0"), Side::left);
}

template <Case Wanted>
Value to_case(Self self, Args /*arguments*/) {
  return change_case(self.text(), Wanted);
}

template <bool (*Test)(char32_t)>
Value all_characters(Self self, Args /*arguments*/) {
  return consists_of(self.text(), Test);
}

bool is_alphanumeric(char32_t character) {
  return is_letter(character) || is_digit(character);
}

Value index_of_item(Self self, Args arguments) {
  for (size_t i = 0; i < self.list().size(); ++i) {
    if (equal(self.list()[i], arguments[0])) return make_count(i);
  }
  refuse("the item is not in the list");
}

Value count_items(Self self, Args arguments) {
  const List& items = self.list();
  return make_count(
      std::count_if(items.begin(), items.end(), [&](Self item) { return equal(item, arguments[0]); }));
}

Value get_or_default(Self self, Args arguments) {
  if (const Value* item = self.dict().find(arguments[0])) return *item;
  return arguments.positional.size() > 1 ? arguments[1] : None();
}

Value dict_values(Self self, Args /*arguments*/) {
  List values;
  for (const auto& entry : self.dict()) values.add(entry.second);
  return values;
}

constexpr auto text_methods = std::to_array<Builtin>({
    {"strip", "chars", strip_text<Side::both>},
    {"lstrip", "chars", strip_text<Side::left>},
    {"rstrip", "chars", strip_text<Side::right>},
    {"split", "sep maxsplit", split_text<Side::left>},
    {"rsplit", "sep maxsplit", split_text<Side::right>},
    {"splitlines", "keepends",
     [](Self self, Args arguments) -> Value { return split_lines(self.text(), arguments[0].truthy()); }},
    {"partition", "sep", partition<Side::left>},
    {"rpartition", "sep", partition<Side::right>},
    {"startswith", "prefix start end", has_affix<Side::left>},
    {"endswith", "suffix start end", has_affix<Side::right>},
    {"removeprefix", "prefix", remove_affix<Side::left>},
    {"removesuffix", "suffix", remove_affix<Side::right>},
    {"find", "sub start end", find_part<Side::left>},
    {"rfind", "sub start end", find_part<Side::right>},
    {"index", "sub start end", index_of_part<Side::left>},
    {"rindex", "sub start end", index_of_part<Side::right>},
    {"count", "sub start end", count_parts},
    {"replace", "old new count",
     [](Self self, Args arguments) -> Value {
       return replace(self.text(), arguments[0].text(), arguments[1].text(), integer_or(arguments[2], -1));
     }},
    {"join", "iterable",
     [](Self self, Args arguments) -> Value { return join(iterate(arguments[0]).list(), self.text()); }},
    {"format", "*", [](Self self, Args arguments) -> Value { return format_braces(self.text(), arguments); }},
    {"lower", "", to_case<Case::lower>},
    {"upper", "", to_case<Case::upper>},
    {"capitalize", "", to_case<Case::capitalized>},
    {"title", "", to_case<Case::title>},
    {"ljust", "width fillchar", pad_text<Side::right>},
    {"rjust", "width fillchar", pad_text<Side::left>},
    {"center", "width fillchar", pad_text<Side::both>},
    {"zfill", "width", pad_with_zeros},
    {"isspace", "", all_characters<is_space>},
    {"isalpha", "", all_characters<is_letter>},
    {"isalnum", "", all_characters<is_alphanumeric>},
    {"isdigit", "", all_characters<is_digit>},
    {"isdecimal", "", all_characters<is_digit>},
    {"isnumeric", "", all_characters<is_digit>},
    {"islower", "", [](Self self, Args) -> Value { return has_case(self.text(), Case::lower); }},
    {"isupper", "", [](Self self, Args) -> Value { return has_case(self.text(), Case::upper); }},
});

// The sandbox is immutable: it leaves methods such as `append` and `update` undefined.
constexpr auto list_methods = std::to_array<Builtin>({
    {"index", "value", index_of_item},
    {"count", "value", count_items},
    {"copy", "", [](Self self, Args) { return self; }},
});

constexpr auto dict_methods = std::to_array<Builtin>({
    {"get", "key default", get_or_default},
    {"items", "", [](Self self, Args) -> Value { return pairs(self.dict()); }},
    {"keys", "", [](Self self, Args) { return iterate(self); }},
    {"values", "", dict_values},
    {"copy", "", [](Self self, Args) { return self; }},
});

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.is_text()) return find_builtin(text_methods, name);
  if (self.is_list()) return find_builtin(list_methods, name);
  return self.is_dict() ? find_builtin(dict_methods, name) : nullptr;
}

}  // namespace ingot::jinja
