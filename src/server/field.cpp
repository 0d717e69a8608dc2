#include "server/field.hpp"

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "server/api_error.hpp"

namespace ingot::server {
namespace {

using nlohmann::json;

/// Checked before parsing, so that a body of brackets costs no memory.
void check_depth(std::string_view body) {
  constexpr int max_depth = 100;
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < body.size(); ++i) {
    const char byte = body[i];
    if (byte == '"') in_string = !in_string;
    if (in_string) {
      if (byte == '\\') ++i;
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if ((byte == '[' || byte == '{') && ++depth > max_depth) {
      throw Refusal({400, fmt::format("the request nests deeper than the limit of {} levels", max_depth),
                     "invalid_json"});
    }
  }
}

/// JSON has one kind of number, and some clients write 16 as 16.0.
bool is_integer_between(const json& value, int least, int most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

}  // namespace

Field Field::parse(std::string_view body) {
  check_depth(body);
  std::shared_ptr<const json> document;
  try {
    document = std::make_shared<const json>(json::parse(body));
  } catch (const json::parse_error& error) {
    throw Refusal(
        {400, fmt::format("the request body is not valid JSON at byte {}", error.byte), "invalid_json"});
  } catch (const json::out_of_range&) {
    throw Refusal({400, "the request body has a number too large for a float", "invalid_json"});
  }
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
bool Field::equals(std::string_view text) const {
  return value_ && *value_ == json::parse(text);
}

const json& Field::expect(bool (json::*is_right)() const noexcept, std::string_view kind) const {
  if (!value_) refuse("is required", "missing_required_parameter");
  if (!((*value_).*is_right)()) refuse(fmt::format("must be {}", kind), "invalid_type");
  return *value_;
}

bool Field::boolean() const {
  return expect(&json::is_boolean, "true or false").get<bool>();
}

int Field::integer(int least, int most) const {
  if (!is_integer_between(expect(&json::is_number, "an integer"), least, most)) {
    refuse(fmt::format("must be an integer from {} to {}", least, most));
  }
  return value_->get<int>();
}

uint64_t Field::bits() const {
  if (value_ && is_integer_between(*value_, std::numeric_limits<int>::min(), std::numeric_limits<int>::max()))
    return static_cast<uint64_t>(value_->get<int64_t>());
  return expect(&json::is_number_integer, "an integer of 64 bits").get<uint64_t>();
}

float Field::real() const {
  const auto number = expect(&json::is_number, "a number").get<double>();
  if (std::abs(number) > std::numeric_limits<float>::max()) refuse("is too large");
  return static_cast<float>(number);
}

const std::string& Field::string() const {
  return expect(&json::is_string, "a string").get_ref<const std::string&>();
}

std::vector<Token> Field::tokens() const {
  std::vector<Token> ids;
  for (const json& id : expect(&json::is_array, "an array of token ids")) {
    if (!is_integer_between(id, 0, std::numeric_limits<Token>::max()))
      item(ids.size()).refuse("must be a token id");
    ids.push_back(id.get<Token>());
  }
  return ids;
}

size_t Field::size() const {
  return expect(&json::is_array, "an array").size();
}

Field Field::item(size_t index) const {
  return {{value_, &value_->at(index)}, fmt::format("{}[{}]", name_, index)};
}

Field Field::member(const std::string& key) const {
  const json& object = expect(&json::is_object, "an object");
  const auto found = object.find(key);
  return {{value_, found == object.end() ? nullptr : &*found}, name_.empty() ? key : name_ + "." + key};
}

Field Field::take(const std::string& key) {
  taken_.insert(key);
  return member(key);
}

std::vector<std::string> Field::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : expect(&json::is_object, "an object").items()) names.push_back(entry.key());
  return names;
}

void Field::refuse_unread() const {
  for (const std::string& key : keys()) {
    if (taken_.contains(key)) continue;
    if (const Field unread = member(key)) unread.refuse("is not supported", "unsupported_parameter");
  }
}

void Field::refuse(std::string_view problem, std::string code) const {
  throw Refusal({400, fmt::format("'{}' {}", name_, problem), std::move(code), name_});
}

}  // namespace ingot::server
