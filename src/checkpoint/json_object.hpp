// Typed access to the JSON of a checkpoint: its configs, its shard index and its tensor headers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/encodings.hpp"
#include "base/json_text.hpp"
#include "ingot/error.hpp"

namespace ingot {

/// A getter returns nothing for a key that is absent or null. For a value of the wrong type, or out of range,
/// it throws `ErrorCode::bad_checkpoint` with the file, the key and the value.
class JsonObject {
 public:
  using Key = const std::string&;

  static JsonObject read(const std::filesystem::path& file);
  /// `file` is for messages.
  static JsonObject parse(std::string_view text, const std::string& file);

  const SortedJson& json() const { return *value_; }
  std::vector<std::string> keys() const;
  bool contains(Key key) const;
  /// Whether the value is true as Python sees it: not null, false, zero or empty.
  bool enabled(Key key) const;
  bool is_object(Key key) const;

  std::optional<bool> flag(Key key) const;
  std::optional<int> integer(Key key, int least, int most) const;
  std::optional<double> number(Key key, double least, double most) const;
  std::optional<std::string> text(Key key) const;
  std::optional<JsonObject> object(Key key) const;
  /// A single integer counts as a list of one.
  std::optional<std::vector<int64_t>> integers(Key key) const;
  /// Likewise.
  std::optional<std::vector<double>> numbers(Key key) const;
  std::optional<std::vector<std::string>> texts(Key key) const;

  /// What a getter returned for `key`, which must be something.
  template <class T>
  T require(Key key, std::optional<T> value) const {
    if (!value) refuse(ErrorCode::bad_checkpoint, key, "it is required");
    return std::move(*value);
  }

  /// Throws "FILE: KEY is VALUE, but REASON".
  [[noreturn]] void refuse(ErrorCode code, Key key, std::string_view reason) const;

 private:
  JsonObject(std::shared_ptr<const SortedJson> value, std::string prefix)
      : value_(std::move(value)), prefix_(std::move(prefix)) {}

  const SortedJson* find(Key key) const;

  std::shared_ptr<const SortedJson> value_;
  std::string prefix_;  // the file, and the keys that lead here
};

}  // namespace ingot
