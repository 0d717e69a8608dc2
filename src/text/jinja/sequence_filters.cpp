// Jinja's filters on lists and dicts.
#include <algorithm>
#include <array>
#include <numeric>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;
using Flavor = List::Flavor;

/// Follows an attribute such as `function.name` or `0`. An absent one gives the item itself.
Value follow(Value item, const Value& attribute, const Value& fallback = {}) {
  if (attribute.is_absent()) return item;
  if (!attribute.is_text()) return get_item(item, attribute);
  const auto as_key = [](const Value& name) -> Value {
    const auto index =
        consists_of(name.text(), is_digit) ? parse_integer(name.text().view(), 10) : std::nullopt;
    return index ? *index : name;
  };
  for (const Value& name : split(attribute.text(), Text("."), -1, Side::left)) {
    item = get_item(item, as_key(name));
    if (item.is_undefined() && !fallback.is_absent()) item = fallback;
  }
  return item;
}

Value sort_key(const Value& item, const Value& attribute, bool case_sensitive) {
  if (attribute.is_text() && attribute.text().view().find(',') != std::string_view::npos) {
    List keys;
    for (const Value& one : split(attribute.text(), Text(","), -1, Side::left)) {
      keys.add(sort_key(item, one, case_sensitive));
    }
    return keys;
  }
  const Value key = follow(item, attribute);
  return key.is_text() && !case_sensitive ? change_case(key.text(), Case::lower) : key;
}

List sorted(const List& items, const Value& attribute, bool case_sensitive, bool reverse) {
  List keys;
  for (const Value& item : items) keys.add(sort_key(item, attribute, case_sensitive));
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return !equal(keys[a], keys[b]) && (reverse ? less(keys[b], keys[a]) : less(keys[a], keys[b]));
  });
  List result;
  for (const size_t index : order) result.add(items[index]);
  return result;
}

Value sort_dict(Self self, Args arguments) {
  const std::string_view by = arguments[1].is_absent() ? "key" : arguments[1].text().view();
  if (by != "key" && by != "value") refuse("dictsort() sorts by 'key' or 'value'");
  return sorted(pairs(self.dict()), int64_t{by == "key" ? 0 : 1}, arguments[0].truthy(),
                arguments[2].truthy());
}

/// What the lazy filters visit: they take any false value for an empty list.
Value items_if_any(Self self) {
  return self.truthy() ? iterate(self) : List();
}

Arguments drop_first(Args arguments, size_t count) {
  return {{arguments.positional.begin() + static_cast<ptrdiff_t>(count), arguments.positional.end()},
          arguments.keywords};
}

template <bool Keep, bool ByAttribute>
Value select(Self self, Args arguments) {
  constexpr size_t test_at = ByAttribute ? 1 : 0;
  const bool has_test = arguments.positional.size() > test_at;
  const Arguments rest = has_test ? drop_first(arguments, test_at + 1) : Arguments();
  const Value items = items_if_any(self);
  List kept(Flavor::generator);
  for (const Value& item : items.list()) {
    spend(1);
    const Value subject = ByAttribute ? follow(item, arguments[0]) : item;
    const bool passes =
        has_test ? apply_test(arguments[test_at].text().view(), subject, rest) : subject.truthy();
    if (passes == Keep) kept.add(item);
  }
  return kept;
}

Value map(Self self, Args arguments) {
  const Value& attribute = arguments.keyword("attribute");
  const bool by_filter = !arguments.positional.empty();
  if (!by_filter && attribute.is_undefined()) refuse("map() needs a filter or an attribute");
  constexpr size_t max_arguments = 16;  // Each may name `map` again.
  if (arguments.positional.size() > max_arguments) refuse("map() takes at most {} arguments", max_arguments);
  const Arguments rest = by_filter ? drop_first(arguments, 1) : Arguments();
  const Value items = items_if_any(self);
  List mapped(Flavor::generator);
  for (const Value& item : items.list()) {
    mapped.add(by_filter ? apply_filter(arguments[0].text().view(), item, rest)
                         : follow(item, attribute, arguments.keyword("default")));
  }
  return mapped;
}

Value join_items(Self self, Args arguments) {
  const Value items = iterate(self);
  List texts;
  for (const Value& item : items.list()) texts.add(to_text(follow(item, arguments[1])));
  return join(texts, to_text(arguments[0]));
}

Value unique(Self self, Args arguments) {
  const Value items = iterate(self);
  Dict seen;
  List kept(Flavor::generator);
  for (const Value& item : items.list()) {
    seen.set(sort_key(item, arguments[1], arguments[0].truthy()), None());
    if (seen.size() > kept.size()) kept.add(item);
  }
  return kept;
}

template <Side End>
Value item_at_end(Self self, Args /*arguments*/) {
  return get_item(self.is_text() ? self : iterate(self), int64_t{End == Side::left ? 0 : -1});
}

template <bool Largest>
Value extreme(Self self, Args arguments) {
  return get_item(sorted(iterate(self).list(), arguments[1], arguments[0].truthy(), Largest), int64_t{0});
}

Value sum(Self self, Args arguments) {
  const Value items = iterate(self);
  spend(items.list().size());
  Value total = arguments[1].is_undefined() ? int64_t{0} : arguments[1];
  for (const Value& item : items.list()) total = operate(Operator::add, total, follow(item, arguments[0]));
  return total;
}

Value reverse(Self self, Args /*arguments*/) {
  const Value reversed = slice(self.is_text() ? self : iterate(self), {}, {}, int64_t{-1});
  return self.is_text() ? reversed : List(reversed.list().items(), Flavor::generator);
}

Value batch(Self self, Args arguments) {
  const int64_t size = arguments[0].integer();
  if (size < 1) refuse("batch() needs a positive size");
  const Value items = iterate(self);
  List batches(Flavor::generator);
  for (size_t next = 0; next < items.list().size();) {
    List row;
    for (int64_t i = 0; i < size && (next < items.list().size() || !arguments[1].is_absent()); ++i) {
      row.add(next < items.list().size() ? items.list()[next++] : arguments[1]);
    }
    batches.add(std::move(row));
  }
  return batches;
}

Value count(Self self, Args /*arguments*/) {
  return make_count(length(self));
}

constexpr auto filters = std::to_array<Builtin>({
    {"length", "", count},
    {"count", "", count},
    {"list", "", [](Self self, Args) -> Value { return List(iterate(self).list().items()); }},
    {"items", "",
     [](Self self, Args) -> Value {
       return self.is_undefined() ? List(Flavor::generator)
                                  : List(pairs(self.dict()).items(), Flavor::generator);
     }},
    {"join", "d attribute", join_items},
    {"map", "*", map},
    {"select", "*", select<true, false>},
    {"reject", "*", select<false, false>},
    {"selectattr", "*", select<true, true>},
    {"rejectattr", "*", select<false, true>},
    {"first", "", item_at_end<Side::left>},
    {"last", "", item_at_end<Side::right>},
    {"dictsort", "case_sensitive by reverse", sort_dict},
    {"sort", "reverse case_sensitive attribute",
     [](Self self, Args arguments) -> Value {
       return sorted(iterate(self).list(), arguments[2], arguments[1].truthy(), arguments[0].truthy());
     }},
    {"unique", "case_sensitive attribute", unique},
    {"min", "case_sensitive attribute", extreme<false>},
    {"max", "case_sensitive attribute", extreme<true>},
    {"sum", "attribute start", sum},
    {"reverse", "", reverse},
    {"batch", "linecount fill_with", batch},
    {"attr", "name",
     [](Self self, Args arguments) -> Value {
       const Text& name = arguments[0].text();
       return self.is_dict() && find_method(self, name.view()) == nullptr ? Undefined{name}
                                                                          : get_attribute(self, name);
     }},
});

}  // namespace

std::span<const Builtin> sequence_filters() {
  return filters;
}

}  // namespace ingot::jinja
