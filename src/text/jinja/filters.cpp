// Jinja's filters on strings and numbers.
#include <algorithm>
#include <array>
#include <cmath>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"
#include "text/utf8.hpp"

namespace ingot::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

Value or_default(Self self, Args arguments) {
  if (!self.is_undefined() && (self.truthy() || !arguments[1].truthy())) return self;
  return arguments.positional.empty() ? Text() : arguments[0];
}

/// An indentation given as itself or as a number of spaces.
Text indentation(const Value& width) {
  return width.is_text() ? width.text() : repeat(Text(" "), width.integer());
}

/// transformers replaces Jinja's filter with a call of `json.dumps`.
Value dump_json(Self self, Args arguments) {
  JsonStyle style{.ensure_ascii = arguments[0].truthy(), .sort_keys = arguments[3].truthy()};
  if (!arguments[1].is_absent()) style.indent = indentation(arguments[1]);
  const Value& separators = arguments[2];
  style.item_separator =
      separators.is_absent() ? Text(style.indent ? "," : ", ") : get_item(separators, int64_t{0}).text();
  style.key_separator = separators.is_absent() ? Text(": ") : get_item(separators, int64_t{1}).text();
  return to_json(self, style);
}

Value indent(Self self, Args arguments) {
  const Text margin = indentation(arguments[0].is_absent() ? int64_t{4} : arguments[0]);
  const List lines = split_lines(self.text() + Text("\n"), false);
  TextBuilder out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out << "\n";
    if (i == 0 ? arguments[1].truthy() : lines[i].truthy() || arguments[2].truthy()) out << margin;
    out << lines[i].text();
  }
  return out.finish();
}

/// Unlike `str.title`, this starts words only after spaces, hyphens and opening brackets.
Value title(Self self, Args /*arguments*/) {
  const Text text = to_text(self);
  TextBuilder out;
  size_t start = 0;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_code_point(text.view(), offset);
    const bool ends_word =
        is_space(character) || std::u32string_view(U"-({[<").find(character) != std::string_view::npos;
    if (!ends_word && offset < text.size()) continue;
    out << change_case(text.substr(start, offset - start), Case::capitalized);
    start = offset;
  }
  return out.finish();
}

Value shorten(Self self, Args arguments) {
  const int64_t limit = integer_or(arguments[0], 255);
  const Text end = arguments[2].is_absent() ? Text("...") : arguments[2].text();
  const auto end_length = static_cast<int64_t>(count_characters(end));
  if (limit < end_length) refuse("truncate() needs a length of at least {}", end_length);
  if (static_cast<int64_t>(length(self)) - limit <= integer_or(arguments[3], 5)) return self;
  const Text kept = cut(self.text(), 0, limit - end_length);
  return (arguments[1].truthy() ? kept : kept.substr(0, find_last(kept, Text(" ")))) + end;
}

Value count_words(Self self, Args /*arguments*/) {
  const Text text = to_text(self);
  spend(text.size());
  int64_t count = 0;
  bool in_word = false;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_code_point(text.view(), offset);
    const bool was_in_word =
        std::exchange(in_word, is_letter(character) || is_digit(character) || character == '_');
    if (in_word && !was_in_word) ++count;
  }
  return count;
}

Value format(Self self, Args arguments) {
  if (arguments.keywords.empty())
    return format_percent(to_text(self), List(arguments.positional, List::Flavor::tuple));
  Dict named;
  for (const auto& [name, value] : arguments.keywords) named.set(name, value);
  return format_percent(to_text(self), std::move(named));
}

std::optional<double> as_real(Self self) {
  if (self.is_number() || self.is_undefined()) return self.number();
  return self.is_text() ? parse_real(strip(self.text(), {}, Side::both).view()) : std::nullopt;
}

Value to_real(Self self, Args arguments) {
  if (const auto real = as_real(self)) return *real;
  return arguments[0].is_undefined() ? 0.0 : arguments[0];
}

Value to_integer(Self self, Args arguments) {
  if (self.is_big_integer()) return self;
  if (self.is_integer()) return self.integer();
  if (self.is_text()) {
    const auto base = static_cast<int>(std::clamp<int64_t>(integer_or(arguments[1], 10), 0, 37));
    if (const auto integer = parse_integer(strip(self.text(), {}, Side::both).view(), base)) return *integer;
  }
  if (const auto real = as_real(self)) return truncate(*real);
  return arguments[0].is_undefined() ? int64_t{0} : arguments[0];
}

Value round(Self self, Args arguments) {
  const auto digits = static_cast<int>(std::clamp<int64_t>(integer_or(arguments[0], 0), -300, 300));
  const double scale = std::pow(10.0, digits);
  const std::string_view method = arguments[1].is_absent() ? "common" : arguments[1].text().view();
  if (method == "ceil") return std::ceil(self.number() * scale) / scale;
  if (method == "floor") return std::floor(self.number() * scale) / scale;
  if (method != "common") refuse("round() knows the methods common, ceil and floor");
  if (self.is_big_integer() && digits >= 0) return self;
  if (digits < 0) {
    const double unit = std::pow(10.0, -digits);
    const Value rounded = std::nearbyint(self.number() / unit) * unit;
    return self.kind() == Value::Kind::real ? rounded : truncate(rounded);
  }
  if (self.is_integer()) return self.integer();
  // Scaling would round twice. Printing rounds the exact binary value, as Python does.
  return parse_real(fmt::format("{:.{}f}", self.number(), digits)).value_or(self.number());
}

Value absolute(Self self, Args /*arguments*/) {
  if (self.is_big_integer())
    return BigInteger{self.digits().substr(self.digits().view().starts_with('-') ? 1 : 0)};
  if (!self.is_integer()) return std::abs(self.number());
  return operate(Operator::multiply, self, int64_t{self.integer() < 0 ? -1 : 1});
}

template <Case Wanted>
Value in_case(Self self, Args /*arguments*/) {
  return change_case(to_text(self), Wanted);
}

Value escape_html(Self self, Args /*arguments*/) {
  return escape(to_text(self));
}

constexpr auto scalar_filters = std::to_array<Builtin>({
    {"trim", "chars",
     [](Self self, Args arguments) -> Value { return strip(to_text(self), arguments[0], Side::both); }},
    {"default", "default_value boolean", or_default},
    {"d", "default_value boolean", or_default},
    {"tojson", "ensure_ascii indent separators sort_keys", dump_json},
    {"string", "", [](Self self, Args) -> Value { return to_text(self); }},
    {"safe", "", [](Self self, Args) -> Value { return to_text(self).as_markup(); }},
    {"escape", "", escape_html},
    {"e", "", escape_html},
    {"lower", "", in_case<Case::lower>},
    {"upper", "", in_case<Case::upper>},
    {"capitalize", "", in_case<Case::capitalized>},
    {"title", "", title},
    {"replace", "old new count",
     [](Self self, Args arguments) -> Value {
       return replace(to_text(self), to_text(arguments[0]), to_text(arguments[1]),
                      integer_or(arguments[2], -1));
     }},
    {"indent", "width first blank", indent},
    {"center", "width",
     [](Self self, Args arguments) -> Value {
       return pad(to_text(self), integer_or(arguments[0], 80), Text(" "), Side::both);
     }},
    {"truncate", "length killwords end leeway", shorten},
    {"wordcount", "", count_words},
    {"format", "*", format},
    {"int", "default base", to_integer},
    {"float", "default", to_real},
    {"round", "precision method", round},
    {"abs", "", absolute},
});

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(scalar_filters, name);
  return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

}  // namespace ingot::jinja
