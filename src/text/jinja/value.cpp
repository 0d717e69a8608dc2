#include "text/jinja/value.hpp"

#include <algorithm>
#include <array>

#include "text/jinja/strings.hpp"

namespace ingot::jinja {
namespace {

const Value& missing() {
  static const Value undefined;
  return undefined;
}

std::pair<size_t, std::string_view> index_key(std::string_view key) {
  spend_on_bytes(key.size());
  return {0, key};
}

std::pair<size_t, std::string_view> index_key(const Value& key) {
  if (key.is_text()) return index_key(key.text().view());
  return {key.is_number() ? std::hash<double>()(key.number()) : 0, {}};
}

bool matches(const Value& stored, std::string_view key) {
  if (stored.is_text()) return same_bytes(stored.text().view(), key);
  spend(1);
  return false;
}

bool matches(const Value& stored, const Value& key) {
  return equal(stored, key);
}

bool equal_lists(const List& left, const List& right) {
  if ((left.flavor() == List::Flavor::tuple) != (right.flavor() == List::Flavor::tuple)) return false;
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), equal);
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::all_of(left.begin(), left.end(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Value::Value() = default;
Value::Value(Undefined undefined) : data_(std::move(undefined)) {}
Value::Value(None none) : data_(none) {}
Value::Value(bool boolean) : data_(boolean) {}
Value::Value(int64_t integer) : data_(integer) {}
Value::Value(double real) : data_(real) {}
Value::Value(BigInteger integer) : data_(std::move(integer)) {}
Value::Value(Text text) : data_(std::move(text)) {}
Value::Value(List list) : data_(std::make_shared<const List>(std::move(list))) {}
Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}
Value::Value(std::shared_ptr<Object> object) : data_(std::move(object)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

// Copies first, as `other` may be an item of this value.
Value& Value::operator=(const Value& other) {
  return *this = Value(other);
}

int64_t Value::integer() const {
  if (kind() == Kind::boolean) return std::get<bool>(data_) ? 1 : 0;
  if (is_big_integer()) refuse_overflow();
  if (kind() != Kind::integer) mismatch("an integer");
  return std::get<int64_t>(data_);
}

double Value::number() const {
  if (is_integer()) return static_cast<double>(integer());
  if (is_big_integer()) return parse_real(digits().view()).value_or(0);
  if (kind() != Kind::real) mismatch("a number");
  return std::get<double>(data_);
}

const Text& Value::text() const {
  if (!is_text()) mismatch("a string");
  return std::get<Text>(data_);
}

const List& Value::list() const {
  if (!is_list()) mismatch("a list");
  return *std::get<std::shared_ptr<const List>>(data_);
}

const Dict& Value::dict() const {
  if (!is_dict()) mismatch("a dict");
  return *std::get<std::shared_ptr<const Dict>>(data_);
}

Object& Value::object() const {
  if (!is_object()) mismatch("a function or namespace");
  return *std::get<std::shared_ptr<Object>>(data_);
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_text()) return !text().empty();
  if (is_list()) return !list().empty() || list().flavor() == List::Flavor::generator;
  if (is_dict()) return dict().size() != 0;
  return is_object();
}

std::string_view Value::type_name() const {
  static constexpr std::array names{"undefined", "none", "bool", "int", "float",
                                    "int",       "str",  "list", "dict"};
  return is_object() ? object().type_name() : names.at(data_.index());
}

int Value::depth() const {
  if (is_list()) return list().depth();
  if (is_dict()) return dict().depth();
  return is_object() ? object().depth() : 0;
}

void Value::mismatch(std::string_view expected) const {
  if (const auto* undefined = std::get_if<Undefined>(&data_);
      undefined != nullptr && !undefined->name.empty()) {
    refuse("'{}' is undefined", undefined->name.view());
  }
  refuse("expected {}, found {}", expected, type_name());
}

void refuse_overflow() {
  refuse("an integer passes the limit of 64 bits");
}

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.kind() == Value::Kind::real || right.kind() == Value::Kind::real)
    return left.number() <=> right.number();
  if (left.is_integer()) return 0 <=> compare_numbers(right, left);
  const std::string_view a = left.digits().view();
  // An integer that fits lies between the negative and the positive ones that do not.
  const std::string_view b = right.is_integer() ? "0" : right.digits().view();
  if (a.starts_with('-') != b.starts_with('-')) return b.starts_with('-') <=> a.starts_with('-');
  const auto magnitudes = a.size() != b.size() ? a.size() <=> b.size() : a.compare(b) <=> 0;
  return a.starts_with('-') ? 0 <=> magnitudes : magnitudes;
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (left.is_number() && right.is_number()) return std::is_eq(compare_numbers(left, right));
  if (left.kind() != right.kind()) return false;
  if (left.is_text()) return same_bytes(left.text().view(), right.text().view());
  if (left.is_list()) return equal_lists(left.list(), right.list());
  if (left.is_dict()) return equal_dicts(left.dict(), right.dict());
  return !left.is_object() || &left.object() == &right.object();
}

void Container::admit(const Value& item, size_t more_bytes) {
  constexpr size_t fixed_bytes = 160;  // the container, and its blocks on the heap
  spend(1);
  if (!allocation_) allocation_ = std::make_unique<Allocation>(fixed_bytes);
  // An empty container has not been counted by itself.
  const bool hollow = (item.is_list() && item.list().empty()) || (item.is_dict() && item.dict().size() == 0);
  allocation_->grow(sizeof(Value) + more_bytes + (hollow ? fixed_bytes : 0));
  depth_ = std::max(depth_, item.depth() + 1);
  if (depth_ > max_value_depth) refuse("values nest deeper than the limit of {} levels", max_value_depth);
}

List::List(const std::vector<Value>& items, Flavor flavor) : flavor_(flavor) {
  items_.reserve(items.size());
  for (const Value& item : items) add(item);
}

void List::add(Value item) {
  admit(item);
  items_.push_back(std::move(item));
}

template <class Key>
size_t Dict::position(const Key& key) const {
  if (index_.empty()) {
    size_t at = 0;
    while (at < size() && !matches(entries_[at].first, key)) ++at;
    return at;
  }
  for (auto [slot, last] = index_.equal_range(index_key(key)); slot != last; ++slot) {
    if (matches(entries_[slot->second].first, key)) return slot->second;
  }
  return size();
}

void Dict::set(Value key, Value value) {
  constexpr size_t max_scanned_entries = 12;
  constexpr size_t index_entry_bytes = 80;
  admit(key, size() < max_scanned_entries ? 0 : index_entry_bytes);
  admit(value);
  if (const size_t at = position(key); at < size()) {
    entries_[at].second = std::move(value);
    return;
  }
  entries_.emplace_back(std::move(key), std::move(value));
  if (size() <= max_scanned_entries) return;
  for (size_t at = index_.size(); at < size(); ++at) index_.emplace(index_key(entries_[at].first), at);
}

const Value* Dict::find(const Value& key) const {
  const size_t at = position(key);
  return at < size() ? &entries_[at].second : nullptr;
}

const Value& Dict::get(std::string_view key) const {
  const size_t at = position(key);
  return at < size() ? entries_[at].second : missing();
}

Dict Dict::copy() const {
  Dict result;
  for (const auto& [key, value] : entries_) result.set(key, value);
  return result;
}

const Value& Arguments::operator[](size_t index) const {
  return index < positional.size() ? positional[index] : missing();
}

const Value& Arguments::keyword(std::string_view name) const {
  spend(keywords.size() / 16);
  for (const auto& [key, value] : keywords) {
    if (same_bytes(key.view(), name)) return value;
  }
  return missing();
}

Value Object::attribute(const Text& name) {
  return Undefined{name};
}

void Object::assign(const Text& name, const Value& /*value*/) {
  refuse("cannot set '{}' of a {}: only a namespace can be changed", name.view(), type_name());
}

Value Object::call(const Arguments& /*arguments*/) {
  refuse("a {} cannot be called", type_name());
}

}  // namespace ingot::jinja
