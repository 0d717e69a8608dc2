#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.hpp"

namespace ingot::jinja {

class Dict;
class List;
class Object;

/// Prints as nothing, is false and iterates as empty. Any other use is an error that gives `name`.
struct Undefined {
  Text name;
};
struct None {};
/// An integer of the input that 64 bits cannot hold. It prints and compares exactly.
struct BigInteger {
  Text digits;
};

/// A Python value. All but objects are immutable, so threads may share them.
class Value {
 public:
  enum class Kind { undefined, none, boolean, integer, real, big_integer, text, list, dict, object };

  Value();
  Value(Undefined undefined);
  Value(None none);
  Value(bool boolean);
  Value(int64_t integer);
  Value(double real);
  Value(BigInteger integer);
  Value(Text text);
  Value(List list);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);
  Value(const char*) = delete;  // It would be a bool.
  // Out of line: inlined, the variant's dispatch doubles the interpreter's size and build time.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is_undefined() const { return kind() == Kind::undefined; }
  /// Undefined or none.
  bool is_absent() const { return kind() <= Kind::none; }
  /// As in Python, a bool is an integer.
  bool is_integer() const { return kind() == Kind::boolean || kind() == Kind::integer; }
  bool is_big_integer() const { return kind() == Kind::big_integer; }
  bool is_number() const { return kind() >= Kind::boolean && kind() <= Kind::big_integer; }
  bool is_text() const { return kind() == Kind::text; }
  bool is_list() const { return kind() == Kind::list; }
  bool is_dict() const { return kind() == Kind::dict; }
  bool is_object() const { return kind() == Kind::object; }

  /// Each of these refuses a value of another kind.
  int64_t integer() const;
  double number() const;
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;
  const Text& digits() const { return std::get<BigInteger>(data_).digits; }

  bool truthy() const;
  std::string_view type_name() const;
  /// How many containers deep it is.
  int depth() const;
  /// Throws an error that says what was `expected` in this value's place.
  [[noreturn]] void mismatch(std::string_view expected) const;

 private:
  std::variant<Undefined, None, bool, int64_t, double, BigInteger, Text, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
};

inline Value make_text(std::string_view bytes) {
  return Text(std::string(bytes));
}
inline Value make_count(size_t count) {
  return static_cast<int64_t>(count);
}

[[noreturn]] void refuse_overflow();
/// Integers of any size compare exactly, and as floats with a float.
std::partial_ordering compare_numbers(const Value& left, const Value& right);
/// Python's `==`.
bool equal(const Value& left, const Value& right);

/// What lists and dicts share: their memory is metered and their nesting is bounded.
class Container {
 public:
  int depth() const { return depth_; }

 protected:
  /// `more_bytes` is what the item takes besides itself.
  void admit(const Value& item, size_t more_bytes = 0);

 private:
  std::unique_ptr<Allocation> allocation_;
  int depth_ = 1;
};

class List : public Container {
 public:
  /// Filters such as `select` give generators, which are true even when empty.
  enum class Flavor { list, tuple, generator };

  explicit List(Flavor flavor = Flavor::list) : flavor_(flavor) {}
  List(const std::vector<Value>& items, Flavor flavor = Flavor::list);

  void add(Value item);
  Flavor flavor() const { return flavor_; }
  const std::vector<Value>& items() const { return items_; }
  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](size_t index) const { return items_[index]; }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<Value> items_;
  Flavor flavor_;
};

/// Keeps the order in which keys were first set.
class Dict : public Container {
 public:
  using Entry = std::pair<Value, Value>;

  void set(Value key, Value value);
  void set(const char* key, Value value) { set(make_text(key), std::move(value)); }
  const Value* find(const Value& key) const;
  /// Undefined if the key is missing.
  const Value& get(std::string_view key) const;
  Dict copy() const;
  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  template <class Key>
  size_t position(const Key& key) const;

  std::vector<Entry> entries_;
  // From a number's hash or a string's bytes to the position. It is ordered, since a request could choose
  // strings whose hashes collide. Empty while a scan is faster.
  std::multimap<std::pair<size_t, std::string_view>, size_t> index_;
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<Text, Value>> keywords;

  /// Undefined past the end.
  const Value& operator[](size_t index) const;
  const Value& keyword(std::string_view name) const;
};

/// A value with behaviour or state: a function, a namespace, a loop. It belongs to one rendering.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  /// Undefined if there is none.
  virtual Value attribute(const Text& name);
  virtual void assign(const Text& name, const Value& value);
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  /// The depth of the values that it keeps alive.
  virtual int depth() const { return 0; }
};

}  // namespace ingot::jinja
