#include "text/jinja/globals.hpp"

#include <clocale>
#include <ctime>
#include <locale>  // On macOS, this is what declares newlocale and strftime_l.

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace ingot::jinja {
namespace {

Value range(const Arguments& arguments) {
  const bool only_stop = arguments.positional.size() < 2;
  const int64_t stop = arguments[only_stop ? 0 : 1].integer();
  const int64_t step = integer_or(arguments[2], 1);
  if (step == 0) refuse("a range's step cannot be zero");
  List numbers;
  for (int64_t next = only_stop ? 0 : arguments[0].integer(); step > 0 ? next < stop : next > stop;) {
    if (numbers.size() == max_range_items) refuse("a range passes the limit of {} items", max_range_items);
    numbers.add(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return numbers;
}

Dict collect(const Arguments& arguments) {
  Dict result = arguments[0].is_dict() ? arguments[0].dict().copy() : Dict();
  if (!arguments[0].is_dict()) {
    const Value entries = iterate(arguments[0]);
    for (const Value& entry : entries.list()) {
      if (entry.list().size() != 2) refuse("dict() needs pairs");
      result.set(entry.list()[0], entry.list()[1]);
    }
  }
  for (const auto& [name, value] : arguments.keywords) result.set(name, value);
  return result;
}

Value joiner(const Arguments& arguments) {
  const Text separator = arguments[0].is_absent() ? Text(", ") : arguments[0].text();
  return make_function([separator, used = false](const Arguments&) mutable -> Value {
    return std::exchange(used, true) ? separator : Text();
  });
}

/// The local time in the C locale, whichever locale the program has set.
Value format_now(const Arguments& arguments) {
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::string pattern(arguments[0].text().view());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const size_t room = 256 + 4 * pattern.size();
  spend(room);
  std::string text(room, '\0');
  text.resize(strftime_l(text.data(), text.size(), pattern.c_str(), &local, c_locale));
  return Text(std::move(text));
}

}  // namespace

Dict make_globals(ScopeKeeper& keeper) {
  Dict globals;
  globals.set("range", make_function(range));
  globals.set("dict", make_function(collect));
  globals.set("joiner", make_function(joiner));
  globals.set("strftime_now", make_function(format_now));
  globals.set("raise_exception", make_function([](const Arguments& arguments) -> Value {
                throw Raised(to_text(arguments[0]).view());
              }));
  globals.set("namespace", make_function([&keeper](const Arguments& arguments) -> Value {
                const auto scope = std::make_shared<Scope>();
                keeper.keep(scope);
                for (const auto& [name, value] : collect(arguments)) scope->assign(name.text(), value);
                return {scope};
              }));
  return globals;
}

}  // namespace ingot::jinja
