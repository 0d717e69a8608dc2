// The checked reader of JSON, for checkpoints, requests and options alike.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_text.hpp"
#include "ingot/error.hpp"
#include "ingot/token.hpp"

namespace ingot {

enum class JsonFault { missing, wrong_type, wrong_value, unsupported_value, unsupported_field };

/// A place in a JSON document, which may be empty. Reading it as what it is not throws an error that names
/// it. It keeps the document alive. Of repeated keys, the last counts.
///
///     const int layers = config["num_hidden_layers"].integer(1, 1024);        // required
///     const bool tied = config.flag("tie_word_embeddings").value_or(false);   // optional
class JsonField {
 public:
  class Items;
  using Key = std::string_view;
  /// Throws the kind of error that suits a document. `problem` follows a name, as in "must be a string".
  using Thrower = void (*)(const JsonField& field, JsonFault fault, std::string_view problem);

  /// An object in a checkpoint's file. Errors are `ErrorCode::bad_checkpoint`, and give the file, the path
  /// and the value. Any thread may read it.
  static JsonField read(const std::filesystem::path& file);
  static JsonField parse(std::string_view text, const std::string& file);
  /// A document that records which members are asked for. One thread at a time may read it.
  static JsonField tracked(Json root, Thrower thrower);

  /// Its path, as in "messages[2].role". Empty for the root.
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

  // Its value, which must be there unless the name ends in `_or`.

  bool boolean() const;
  bool boolean_or(bool if_absent) const { return *this ? boolean() : if_absent; }
  int integer(int least, int most) const;
  /// Any integer of 64 bits. A negative one wraps around.
  uint64_t bits() const;
  double number() const;
  double number(double least, double most) const;
  float f32() const;
  const std::string& string() const;
  std::string string_or(std::string_view if_absent) const;
  const std::string& one_of(std::initializer_list<std::string_view> words) const;
  /// A single integer counts as a list of one.
  std::vector<int64_t> integers() const;
  /// Likewise.
  std::vector<double> numbers() const;
  std::vector<std::string> texts() const;
  std::vector<Token> tokens() const;
  /// Itself, which must be an object.
  JsonField object() const;
  /// Any value, as it was parsed. Its members do not become known.
  const Json& tree() const;
  /// Any value, as JSON text.
  std::string json() const { return dump(tree()); }

  // The items of an array.

  size_t size() const;
  JsonField item(size_t index) const;
  /// Makes each as it is visited. There are none if it is absent.
  Items items() const;

  // The members of an object. A large one is indexed if many are asked for.

  JsonField operator[](Key key) const;
  /// Sorted, and each once.
  std::vector<std::string> keys() const;
  /// In the order of the text.
  void for_each_member(const std::function<void(const std::string&, const JsonField&)>& visit) const;
  /// Even if it is null.
  bool contains(Key key) const { return find(key) != nullptr; }
  /// Whether the member is true as Python sees it: not null, false, zero or empty.
  bool enabled(Key key) const;

  // The value of a member, or nothing if it is absent or null.

  std::optional<bool> flag(Key key) const;
  std::optional<int> integer(Key key, int least, int most) const;
  std::optional<double> number(Key key, double least, double most) const;
  std::optional<std::string> text(Key key) const;
  std::optional<JsonField> object(Key key) const;
  std::optional<std::vector<int64_t>> integers(Key key) const;
  std::optional<std::vector<double>> numbers(Key key) const;
  std::optional<std::vector<std::string>> texts(Key key) const;

  /// Throws the document's kind of error. `problem` follows the name, as in "must be a string".
  [[noreturn]] void refuse(std::string_view problem, JsonFault fault = JsonFault::wrong_value) const;
  /// Throws an `Error` about a member: "FILE: PATH is VALUE, but REASON".
  [[noreturn]] void refuse(ErrorCode code, Key key, std::string_view reason) const;
  /// For members that have a default when they are absent, but no meaning when they are null.
  void refuse_null(std::initializer_list<Key> keys) const;
  /// For what is not implemented: refuses any value but the one that asks for nothing.
  void allow_only(std::string_view json) const;

  // Only for a `tracked` document. A member is known once it has been asked for, and the items of an array
  // share what is known of them.

  /// Sorted.
  std::vector<std::string> known_keys() const;
  /// Makes members known without reading them. "a.b" is a member of a member.
  void skip(std::initializer_list<std::string_view> paths) const;
  /// Says that the writer chooses the names of its members, so that none is unknown.
  JsonField free_form() const;
  /// Visits each object that has both known members and others that are not null.
  void for_each_object_with_unread(const std::function<void(const JsonField&)>& visit) const;
  /// Notes that something is understood but has no effect, so that the writer can be told.
  void ignore(const std::string& what) const;
  const std::set<std::string>& ignored() const;
  /// For a hint, which gains values with clients' releases. Empty if it is absent, or has another value,
  /// which is then ignored.
  std::string hint(std::initializer_list<std::string_view> words) const;

 private:
  struct Document;
  struct Known;

  JsonField(std::shared_ptr<Document> document, const Json* value, std::string name, Known* known);
  JsonField child(const Json* value, Key key, Known* known) const;
  const Json* find(Key key) const;
  const Json& expect(bool is_right, std::string_view kind) const;
  [[noreturn]] void refuse_value(ErrorCode code, std::string_view reason) const;

  std::shared_ptr<Document> document_;
  const Json* value_;  // Null if it is missing.
  std::string name_;
  Known* known_;  // Null unless the document is tracked.
};

/// A range that is its own iterator.
class JsonField::Items {
 public:
  explicit Items(JsonField array) : array_(std::move(array)), size_(array_ ? array_.size() : 0) {}
  Items begin() const { return *this; }
  size_t end() const { return size_; }
  bool operator==(size_t index) const { return index_ == index; }
  void operator++() { ++index_; }
  JsonField operator*() const { return array_.item(index_); }

 private:
  JsonField array_;
  size_t size_;
  size_t index_ = 0;
};

}  // namespace ingot
