#include "server/field.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "server/api_error.hpp"

namespace ingot::server {
namespace {

/// JSON has one kind of number, and some clients write 16 as 16.0.
bool is_integer_between(const Json& value, int least, int most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

}  // namespace

Field Field::parse(std::string_view body) {
  std::shared_ptr<const Json> document = parse_json(body);
  if (!document->is_object()) throw Refusal({400, "the request body must be a JSON object", "invalid_json"});
  return {std::move(document), ""};
}

Field::operator bool() const {
  return value_ && !value_->is_null();
}
bool Field::is_null() const {
  return value_ && value_->is_null();
}
bool Field::is_string() const {
  return value_ && value_->is_string();
}
bool Field::is_array() const {
  return value_ && value_->is_array();
}
bool Field::is_object() const {
  return value_ && value_->is_object();
}
bool Field::equals(std::string_view text) const {
  return value_ && *value_ == *parse_json(text);
}

const Json& Field::expect(bool (Json::*is_right)() const noexcept, std::string_view kind) const {
  if (!value_) refuse("is required", "missing_required_parameter");
  if (!((*value_).*is_right)()) refuse(fmt::format("must be {}", kind), "invalid_type");
  return *value_;
}

bool Field::boolean() const {
  return expect(&Json::is_boolean, "true or false").get<bool>();
}

int Field::integer(int least, int most) const {
  if (!is_integer_between(expect(&Json::is_number, "an integer"), least, most)) {
    refuse(fmt::format("must be an integer from {} to {}", least, most));
  }
  return value_->get<int>();
}

uint64_t Field::bits() const {
  if (value_ && is_integer_between(*value_, std::numeric_limits<int>::min(), std::numeric_limits<int>::max()))
    return static_cast<uint64_t>(value_->get<int64_t>());
  return expect(&Json::is_number_integer, "an integer of 64 bits").get<uint64_t>();
}

float Field::real() const {
  const auto number = expect(&Json::is_number, "a number").get<double>();
  if (std::abs(number) > std::numeric_limits<float>::max()) refuse("is too large");
  return static_cast<float>(number);
}

const std::string& Field::string() const {
  return expect(&Json::is_string, "a string").get_ref<const std::string&>();
}

std::string Field::string_or(std::string_view if_absent) const {
  return *this ? string() : std::string(if_absent);
}

const std::string& Field::one_of(std::initializer_list<std::string_view> words) const {
  const std::string& word = string();
  if (std::find(words.begin(), words.end(), word) != words.end()) return word;
  refuse(fmt::format("is '{:.80}', which is not supported; it may be {}", word, fmt::join(words, ", ")),
         "unsupported_value");
}

std::string Field::json() const {
  if (!value_) refuse("is required", "missing_required_parameter");
  return dump(*value_);
}

std::string Field::object_json() const {
  return dump(expect(&Json::is_object, "an object"));
}

std::vector<Token> Field::tokens() const {
  std::vector<Token> ids;
  for (const Json& id : expect(&Json::is_array, "an array of token ids")) {
    if (!is_integer_between(id, 0, std::numeric_limits<Token>::max()))
      item(ids.size()).refuse("must be a token id");
    ids.push_back(id.get<Token>());
  }
  return ids;
}

size_t Field::size() const {
  return expect(&Json::is_array, "an array").size();
}

Field Field::item(size_t index) const {
  return {{value_, &value_->at(index)}, fmt::format("{}[{}]", name_, index)};
}

Field::Items Field::items() const {
  return Items(*this);
}

Field Field::child(const Json* value, const std::string& key) const {
  constexpr size_t max_shown_bytes = 80;
  return {{value_, value}, (name_.empty() ? "" : name_ + ".") + key.substr(0, max_shown_bytes)};
}

Field Field::operator[](const std::string& key) const {
  const Json* found = nullptr;  // The last, if the key is repeated.
  for (const auto& [name, value] : expect(&Json::is_object, "an object").get_ref<const Json::object_t&>()) {
    if (name == key) found = &value;
  }
  return child(found, key);
}

Field Field::take(const std::string& key) {
  taken_.insert(key);
  return (*this)[key];
}

void Field::for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const {
  for (const auto& [key, value] : expect(&Json::is_object, "an object").get_ref<const Json::object_t&>())
    visit(key, child(&value, key));
}

void Field::refuse_unread() const {
  for_each_member([&](const std::string& key, const Field& member) {
    if (member && !taken_.contains(key)) member.refuse("is not supported", "unsupported_parameter");
  });
}

void Field::allow_only(std::string_view json) const {
  if (*this && !equals(json))
    refuse(fmt::format("is not supported, other than as {}", json), "unsupported_value");
}

void Field::refuse(std::string_view problem, std::string code) const {
  throw Refusal({400, fmt::format("'{}' {}", name_, problem), std::move(code), name_});
}

}  // namespace ingot::server
