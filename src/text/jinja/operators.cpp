#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins.hpp"
#include "text/jinja/format.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

[[noreturn]] void incompatible(std::string_view verb, const Value& left, const Value& right) {
  if (left.is_undefined()) left.mismatch("a value");
  if (right.is_undefined()) right.mismatch("a value");
  refuse("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) refuse_overflow();
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) refuse_overflow();
  }
  return result;
}

int64_t integer_arithmetic(Operator op, int64_t a, int64_t b) {
  if (op == Operator::power) return integer_power(a, b);
  if (op == Operator::floor_divide || op == Operator::modulo) {
    if (b == -1) return op == Operator::modulo ? 0 : integer_arithmetic(Operator::subtract, 0, a);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    if (op == Operator::modulo) return rounded_up ? a % b + b : a % b;
    return rounded_up ? a / b - 1 : a / b;
  }
  int64_t result = 0;
  if (op == Operator::add && __builtin_add_overflow(a, b, &result)) refuse_overflow();
  if (op == Operator::subtract && __builtin_sub_overflow(a, b, &result)) refuse_overflow();
  if (op == Operator::multiply && __builtin_mul_overflow(a, b, &result)) refuse_overflow();
  return result;
}

double real_arithmetic(Operator op, double a, double b) {
  if (op == Operator::add) return a + b;
  if (op == Operator::subtract) return a - b;
  if (op == Operator::multiply) return a * b;
  if (op == Operator::divide) return a / b;
  if (op == Operator::power) return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Operator::modulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) incompatible("compute with", left, right);
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  if (divides && right.number() == 0) refuse("division by zero");
  const bool fractional = op == Operator::divide || (op == Operator::power && right.number() < 0);
  if (left.kind() != Value::Kind::real && right.kind() != Value::Kind::real && !fractional) {
    return integer_arithmetic(op, left.integer(), right.integer());
  }
  return real_arithmetic(op, left.number(), right.number());
}

Value add(const Value& left, const Value& right) {
  if (left.is_text() && right.is_text()) {
    if (!left.text().is_markup() && !right.text().is_markup()) return left.text() + right.text();
    return (escape(left.text()) + escape(right.text())).as_markup();
  }
  if (left.is_list() && right.is_list()) {
    List joined(left.list().items(), left.list().flavor());
    for (const Value& item : right.list()) joined.add(item);
    return joined;
  }
  if (!left.is_number() || !right.is_number()) incompatible("add", left, right);
  return arithmetic(Operator::add, left, right);
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_integer() && (right.is_text() || right.is_list())) return multiply(right, left);
  if (left.is_text()) return repeat(left.text(), right.integer());
  if (!left.is_list()) return arithmetic(Operator::multiply, left, right);
  List repeated(left.list().flavor());
  for (int64_t i = 0; i < right.integer() && !left.list().empty(); ++i) {
    for (const Value& item : left.list()) repeated.add(item);
  }
  return repeated;
}

bool contains(const Value& container, const Value& item) {
  if (container.is_text()) return find(container.text(), item.text()) != std::string_view::npos;
  if (container.is_dict()) return container.dict().find(item) != nullptr;
  const Value items = iterate(container);
  return std::any_of(items.list().begin(), items.list().end(),
                     [&](const Value& one) { return equal(one, item); });
}

/// The indices that a slice selects.
struct Stride {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;
};

Stride resolve_slice(int64_t size, const Value& start, const Value& stop, const Value& step_value) {
  const int64_t step =
      std::clamp<int64_t>(step_value.is_absent() ? 1 : step_value.integer(), -size - 1, size + 1);
  if (step == 0) refuse("a slice's step cannot be zero");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& index, int64_t otherwise) {
    if (index.is_absent()) return otherwise;
    return std::clamp(index.integer() < 0 ? index.integer() + size : index.integer(), low, high);
  };
  const int64_t first = bound(start, step > 0 ? low : high);
  const int64_t last = bound(stop, step > 0 ? high : low);
  const int64_t distance = step > 0 ? last - first : first - last;
  return {first, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, step};
}

}  // namespace

Value operate(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add:
      return add(left, right);
    case Operator::multiply:
      return multiply(left, right);
    case Operator::modulo:
      return left.is_text() ? format_percent(left.text(), right) : arithmetic(op, left, right);
    case Operator::concatenate:
      return to_text(left) + to_text(right);
    case Operator::equal:
      return equal(left, right);
    case Operator::not_equal:
      return !equal(left, right);
    case Operator::less:
      return less(left, right);
    case Operator::less_equal:
      return less(left, right) || equal(left, right);
    case Operator::greater:
      return less(right, left);
    case Operator::greater_equal:
      return less(right, left) || equal(left, right);
    case Operator::in:
      return contains(right, left);
    case Operator::not_in:
      return !contains(right, left);
    default:
      return arithmetic(op, left, right);
  }
}

bool less(const Value& left, const Value& right) {
  spend(1);
  if (left.is_number() && right.is_number()) return std::is_lt(compare_numbers(left, right));
  if (left.is_text() && right.is_text()) {
    spend(std::min(left.text().size(), right.text().size()) / 256);
    return left.text().view() < right.text().view();
  }
  if (!left.is_list() || !right.is_list()) incompatible("compare", left, right);
  const List& a = left.list();
  const List& b = right.list();
  const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end(), equal);
  return in_b != b.end() && (in_a == a.end() || less(*in_a, *in_b));
}

int64_t truncate(const Value& number) {
  if (number.is_integer()) return number.integer();
  if (std::isnan(number.number()) || std::abs(number.number()) >= 0x1p63) refuse_overflow();
  return static_cast<int64_t>(number.number());
}

size_t length(const Value& value) {
  if (value.is_text()) return count_characters(value.text());
  if (value.is_dict()) return value.dict().size();
  return value.is_undefined() ? 0 : value.list().size();
}

Value iterate(const Value& value) {
  if (value.is_list()) return value;
  if (value.is_text()) return characters(value.text());
  List keys;
  if (value.is_undefined()) return keys;
  if (!value.is_dict()) value.mismatch("something to iterate over");
  for (const auto& entry : value.dict()) keys.add(entry.first);
  return keys;
}

List pairs(const Dict& dict) {
  List result;
  for (const auto& [key, value] : dict) result.add(List({key, value}, List::Flavor::tuple));
  return result;
}

Value get_attribute(const Value& value, const Text& name) {
  if (value.is_undefined()) value.mismatch("a value");
  if (value.is_object()) return value.object().attribute(name);
  if (const Builtin* method = find_method(value, name.view())) return bind_method(*method, value);
  if (value.is_dict()) {
    if (const Value& item = value.dict().get(name.view()); !item.is_undefined()) return item;
  }
  return Undefined{name};
}

Value get_item(const Value& value, const Value& key) {
  if (value.is_undefined()) value.mismatch("a value");
  if (value.is_dict()) {
    if (const Value* item = value.dict().find(key)) return *item;
  }
  if (key.is_text()) return get_attribute(value, key.text());
  if (key.is_integer() && (value.is_list() || value.is_text())) {
    const auto size = static_cast<int64_t>(length(value));
    const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
    if (index >= 0 && index < size) {
      return value.is_list() ? value.list()[index] : cut(value.text(), index, index + 1);
    }
  }
  return Undefined{Text("item ") + to_text(key)};
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_text() && !value.is_list()) value.mismatch("a list or a string to slice");
  const Stride stride = resolve_slice(static_cast<int64_t>(length(value)), start, stop, step);
  if (value.is_text() && stride.step == 1)
    return cut(value.text(), stride.first, stride.first + stride.count);
  const Value items = iterate(value);
  List chosen(items.list().flavor());
  for (int64_t i = 0; i < stride.count; ++i) chosen.add(items.list()[stride.first + i * stride.step]);
  return value.is_text() ? Value(join(chosen, Text())) : Value(std::move(chosen));
}

}  // namespace ingot::jinja
