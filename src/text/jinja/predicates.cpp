// Jinja's tests, as in `x is defined`.
#include <array>

#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

using Self = const Value&;
using Args = const Arguments&;

template <Value::Kind... Kinds>
Value has_kind(Self self, Args /*arguments*/) {
  return ((self.kind() == Kinds) || ...);
}

template <Operator Comparison>
Value compares(Self self, Args arguments) {
  return operate(Comparison, self, arguments[0]);
}

bool leaves(Self self, const Value& divisor, int64_t remainder) {
  return equal(operate(Operator::modulo, self, divisor), remainder);
}

Value is_sequence(Self self, Args /*arguments*/) {
  if (self.is_list()) return self.list().flavor() != List::Flavor::generator;
  return self.is_text() || self.is_dict() || self.is_undefined();
}

Value is_same(Self self, Args arguments) {
  const Value& other = arguments[0];
  if (self.kind() != other.kind() || self.is_undefined()) return false;
  if (self.is_list()) return &self.list() == &other.list();
  return self.is_dict() ? &self.dict() == &other.dict() : equal(self, other);
}

constexpr auto tests = std::to_array<Builtin>({
    {"defined", "", [](Self self, Args) -> Value { return !self.is_undefined(); }},
    {"undefined", "", has_kind<Value::Kind::undefined>},
    {"none", "", has_kind<Value::Kind::none>},
    {"string", "", has_kind<Value::Kind::text>},
    {"mapping", "", has_kind<Value::Kind::dict>},
    {"iterable", "",
     has_kind<Value::Kind::undefined, Value::Kind::text, Value::Kind::list, Value::Kind::dict>},
    {"sequence", "", is_sequence},
    {"boolean", "", has_kind<Value::Kind::boolean>},
    {"integer", "", has_kind<Value::Kind::integer, Value::Kind::big_integer>},
    {"float", "", has_kind<Value::Kind::real>},
    {"number", "", [](Self self, Args) -> Value { return self.is_number(); }},
    {"true", "",
     [](Self self, Args) -> Value { return self.kind() == Value::Kind::boolean && self.truthy(); }},
    {"false", "",
     [](Self self, Args) -> Value { return self.kind() == Value::Kind::boolean && !self.truthy(); }},
    {"callable", "",
     [](Self self, Args) -> Value {
       return self.is_object() ? self.object().is_callable() : self.is_undefined();
     }},
    {"escaped", "", [](Self self, Args) -> Value { return self.is_text() && self.text().is_markup(); }},
    {"lower", "", [](Self self, Args) -> Value { return has_case(to_text(self), Case::lower); }},
    {"upper", "", [](Self self, Args) -> Value { return has_case(to_text(self), Case::upper); }},
    {"even", "", [](Self self, Args) -> Value { return leaves(self, int64_t{2}, 0); }},
    {"odd", "", [](Self self, Args) -> Value { return leaves(self, int64_t{2}, 1); }},
    {"divisibleby", "num", [](Self self, Args arguments) -> Value { return leaves(self, arguments[0], 0); }},
    {"filter", "", [](Self self, Args) -> Value { return find_filter(to_text(self).view()) != nullptr; }},
    {"test", "", [](Self self, Args) -> Value { return find_test(to_text(self).view()) != nullptr; }},
    {"sameas", "other", is_same},
    {"in", "seq", compares<Operator::in>},
    {"equalto", "other", compares<Operator::equal>},
    {"eq", "other", compares<Operator::equal>},
    {"==", "other", compares<Operator::equal>},
    {"ne", "other", compares<Operator::not_equal>},
    {"!=", "other", compares<Operator::not_equal>},
    {"lessthan", "other", compares<Operator::less>},
    {"lt", "other", compares<Operator::less>},
    {"<", "other", compares<Operator::less>},
    {"le", "other", compares<Operator::less_equal>},
    {"<=", "other", compares<Operator::less_equal>},
    {"greaterthan", "other", compares<Operator::greater>},
    {"gt", "other", compares<Operator::greater>},
    {">", "other", compares<Operator::greater>},
    {"ge", "other", compares<Operator::greater_equal>},
    {">=", "other", compares<Operator::greater_equal>},
});

}  // namespace

const Builtin* find_test(std::string_view name) {
  return find_builtin(tests, name);
}

}  // namespace ingot::jinja
