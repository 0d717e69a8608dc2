#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ingot/token.hpp"
#include "server/request/json.hpp"

namespace ingot::server {

/// A place in a JSON request. Reading it as what it is not throws a `Refusal` that names it. A member is
/// known once it has been asked for, and the items of an array share what is known of them. One thread at a
/// time may use the fields of a request.
class Field {
 public:
  class Items;

  /// The body of a request, which must be an object.
  static Field parse(std::string_view body);

  /// Its path, as in "messages[2].role". Empty for the body.
  const std::string& name() const { return name_; }
  /// As in "messages[].role".
  std::string name_without_indices() const;
  /// Whether it is there and not null.
  explicit operator bool() const;
  bool is_null() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  /// Whether it has the value that this JSON text has.
  bool equals(std::string_view json) const;

  bool boolean() const;
  bool flag(bool if_absent = false) const { return *this ? boolean() : if_absent; }
  int integer(int least, int most) const;
  /// Any integer of 64 bits. A negative one wraps around.
  uint64_t bits() const;
  float real() const;
  const std::string& string() const;
  std::string string_or(std::string_view if_absent) const;
  const std::string& one_of(std::initializer_list<std::string_view> words) const;
  /// For a hint, which gains values with clients' releases. Empty if it is absent, or has another value,
  /// which is then ignored.
  std::string hint(std::initializer_list<std::string_view> words) const;
  std::vector<Token> tokens() const;
  /// Any value, as JSON text.
  std::string json() const;
  std::string object_json() const;
  /// Any value, as it was parsed. Its members do not become known.
  const Json& tree() const;
  /// About what `tree` takes beyond the bytes of its texts.
  size_t overhead_bytes() const;

  /// Of an array.
  size_t size() const;
  Field item(size_t index) const;
  /// Makes each as it is visited. There are none if it is absent.
  Items items() const;

  /// A member of an object.
  Field operator[](const std::string& key) const;
  /// Makes members known without reading them. "a.b" is a member of a member.
  void skip(std::initializer_list<std::string_view> paths) const;
  /// Notes that something is understood but has no effect, so that the client is told.
  void ignore(const std::string& what) const;
  const std::set<std::string>& ignored() const;
  /// Says that the client chooses the names of its members, so that none is unknown.
  Field free_form() const;
  void for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const;
  /// Visits each object that has both known members and others that are not null. It passes the known names,
  /// sorted.
  void for_each_object_with_unread(
      const std::function<void(const Field&, const std::vector<std::string>&)>& visit) const;

  /// For what is not implemented: refuses any value but the one that asks for nothing.
  void allow_only(std::string_view json) const;
  /// `problem` follows the field's name, as in "must be a string".
  [[noreturn]] void refuse(std::string_view problem, std::string code = "invalid_value") const;

 private:
  struct Known;

  Field(std::shared_ptr<const Json> value, std::string name, Known& known)
      : value_(std::move(value)), name_(std::move(name)), known_(&known) {}
  Field child(const Json* value, const std::string& key, Known& known) const;
  const Json& expect(bool (Json::*is_right)() const noexcept, std::string_view kind) const;

  std::shared_ptr<const Json> value_;  // Null if it is missing. Shares the whole document.
  std::string name_;
  Known* known_;  // Lives as long as the document.
};

/// A range that is its own iterator.
class Field::Items {
 public:
  explicit Items(Field array) : array_(std::move(array)), size_(array_ ? array_.size() : 0) {}
  Items begin() const { return *this; }
  size_t end() const { return size_; }
  bool operator==(size_t index) const { return index_ == index; }
  void operator++() { ++index_; }
  Field operator*() const { return array_.item(index_); }

 private:
  Field array_;
  size_t size_;
  size_t index_ = 0;
};

}  // namespace ingot::server
