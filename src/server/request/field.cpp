#include "server/request/field.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/json.hpp"
#include "server/request/api_error.hpp"

namespace ingot::server {
namespace {

/// JSON has one kind of number, and some clients write 16 as 16.0.
bool is_integer_between(const Json& value, int least, int most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

size_t count_tree(const Json& value) {
  size_t count = 1;
  if (value.is_structured()) {
    for (const Json& item : value) count += count_tree(item);
  }
  return count;
}

}  // namespace

/// The members that have been asked for at one place, whatever the indices on the way there.
struct Field::Known {
  std::map<std::string, std::unique_ptr<Known>, std::less<>> members;
  std::set<std::string>* ignored = nullptr;  // Of the whole document.
  bool is_free_form = false;

  Known& operator[](std::string_view key) {
    auto found = members.find(key);
    if (found == members.end()) {
      found = members.emplace(key, std::make_unique<Known>()).first;
      found->second->ignored = ignored;
    }
    return *found->second;
  }
};

Field Field::parse(std::string_view body) {
  struct Document {
    std::shared_ptr<const Json> root;
    std::set<std::string> ignored;
    Known known;
  };
  const auto document = std::make_shared<Document>();
  document->known.ignored = &document->ignored;
  document->root = parse_json(body);
  if (!document->root->is_object())
    throw Refusal({400, "the request body must be a JSON object", "invalid_json"});
  return {{document, document->root.get()}, "", document->known};
}

std::string Field::name_without_indices() const {
  std::string name;
  for (const char letter : name_) {
    if (!name.ends_with('[') || letter == ']') name += letter;
  }
  return name;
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

std::string Field::hint(std::initializer_list<std::string_view> words) const {
  if (!*this) return {};
  if (std::find(words.begin(), words.end(), string()) != words.end()) return string();
  ignore(name_without_indices());
  return {};
}

const Json& Field::tree() const {
  if (!value_) refuse("is required", "missing_required_parameter");
  return *value_;
}

size_t Field::overhead_bytes() const {
  constexpr size_t value_bytes = 96;  // with its key
  return value_bytes * count_tree(tree());
}

std::string Field::json() const {
  return dump(tree());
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
  return {{value_, &value_->at(index)}, fmt::format("{}[{}]", name_, index), *known_};
}

Field::Items Field::items() const {
  return Items(*this);
}

Field Field::child(const Json* value, const std::string& key, Known& known) const {
  constexpr size_t max_shown_bytes = 80;
  return {{value_, value}, (name_.empty() ? "" : name_ + ".") + key.substr(0, max_shown_bytes), known};
}

Field Field::operator[](const std::string& key) const {
  return child(find_member(expect(&Json::is_object, "an object"), key), key, (*known_)[key]);
}

void Field::skip(std::initializer_list<std::string_view> paths) const {
  for (std::string_view path : paths) {
    for (Known* known = known_; !path.empty();) {
      const std::string_view key = path.substr(0, path.find('.'));
      known = &(*known)[key];
      path.remove_prefix(std::min(key.size() + 1, path.size()));
    }
  }
}

void Field::ignore(const std::string& what) const {
  known_->ignored->insert(what);
}

const std::set<std::string>& Field::ignored() const {
  return *known_->ignored;
}

Field Field::free_form() const {
  known_->is_free_form = true;
  return *this;
}

void Field::for_each_member(const std::function<void(const std::string&, const Field&)>& visit) const {
  for (const auto& [key, value] : expect(&Json::is_object, "an object").get_ref<const Json::object_t&>())
    visit(key, child(&value, key, *known_));
}

void Field::for_each_object_with_unread(
    const std::function<void(const Field&, const std::vector<std::string>&)>& visit) const {
  if (known_->members.empty() || known_->is_free_form) return;  // It is passed on whole, as a schema is.
  if (is_array()) {
    for (const Field& item : items()) item.for_each_object_with_unread(visit);
  }
  if (!is_object()) return;
  bool has_unread = false;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    const auto found = known_->members.find(key);
    if (found == known_->members.end()) {
      has_unread = has_unread || !value.is_null();
    } else if (value.is_structured()) {
      child(&value, key, *found->second).for_each_object_with_unread(visit);
    }
  }
  if (!has_unread) return;
  std::vector<std::string> names;
  for (const auto& [name, known] : known_->members) names.push_back(name);
  visit(*this, names);
}

void Field::allow_only(std::string_view json) const {
  if (!*this || equals(json)) return;
  if (json == "null") refuse("is not supported", "unsupported_parameter");
  refuse(fmt::format("is not supported, other than as {}", json), "unsupported_value");
}

void Field::refuse(std::string_view problem, std::string code) const {
  throw Refusal({400, fmt::format("'{}' {}", name_, problem), std::move(code), name_});
}

}  // namespace ingot::server
