#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"

namespace ingot::server {

/// A place in a JSON request. Reading it as what it is not throws a `Refusal` that names it.
class Field {
 public:
  /// The body of a request, which must be an object.
  static Field parse(std::string_view body);

  /// Whether it is there and not null.
  explicit operator bool() const;
  bool is_null() const;
  bool is_string() const;
  bool is_array() const;
  /// Whether it has the value that this JSON text has.
  bool equals(std::string_view json) const;

  bool boolean() const;
  int integer(int least, int most) const;
  /// Any integer of 64 bits. A negative one wraps around.
  uint64_t bits() const;
  float real() const;
  const std::string& string() const;
  std::vector<Token> tokens() const;

  /// Of an array.
  size_t size() const;
  Field item(size_t index) const;

  /// A member of an object, which `refuse_unread` will then let pass.
  Field take(const std::string& key);
  std::vector<std::string> keys() const;
  /// Refuses any member that was not taken and is not null: ignoring it might change the result.
  void refuse_unread() const;

  /// `problem` follows the field's name, as in "must be a string".
  [[noreturn]] void refuse(std::string_view problem, std::string code = "invalid_value") const;

 private:
  Field(std::shared_ptr<const nlohmann::json> value, std::string name)
      : value_(std::move(value)), name_(std::move(name)) {}
  Field member(const std::string& key) const;
  const nlohmann::json& expect(bool (nlohmann::json::*is_right)() const noexcept,
                               std::string_view kind) const;

  std::shared_ptr<const nlohmann::json> value_;  // Null if it is missing. Shares the whole document.
  std::string name_;
  std::set<std::string> taken_;
};

}  // namespace ingot::server
