#include "base/json_field.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <mutex>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/json.hpp"

namespace ingot {
namespace {

using Member = Json::object_t::value_type;

/// Objects with more members get an index, once they have been scanned this often. A request's reader asks
/// for fewer keys, which is faster than sorting them all.
constexpr size_t most_scanned_members = 64;
constexpr int scans_before_index = 128;

struct MemberIndex {
  int scans = 0;
  std::vector<const Member*> sorted;
};

const Json::object_t& members_of(const Json& object) {
  return object.get_ref<const Json::object_t&>();
}

/// Sorted by key, and equal keys in the order of the text.
std::vector<const Member*> sort_members(const Json& object) {
  std::vector<const Member*> sorted;
  sorted.reserve(object.size());
  for (const Member& member : members_of(object)) sorted.push_back(&member);
  std::ranges::stable_sort(sorted, {}, &Member::first);
  return sorted;
}

/// JSON has one kind of number, and some programs write 16 as 16.0.
bool is_integer_between(const Json& value, int least, int most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

bool is_int64(const Json& value) {
  return value.is_number_integer() && !(value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX);
}

/// Python writes a bare `Infinity`, which is no JSON. It becomes what transformers 5 writes for it.
std::string spell_infinities(std::string_view text) {
  constexpr std::string_view kBare = "Infinity";
  std::string json;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (!in_string && text.substr(at).starts_with(kBare)) {
      json += R"({"__float__": "Infinity"})";
      at += kBare.size() - 1;
      continue;
    }
    const size_t length = in_string && text[at] == '\\' ? 2 : 1;
    in_string ^= text[at] == '"';
    json += text.substr(at, length);
    at += length - 1;
  }
  return json;
}

}  // namespace

/// The members that have been asked for at one place, whatever the indices on the way there.
struct JsonField::Known {
  std::map<std::string, std::unique_ptr<Known>, std::less<>> members;
  bool is_free_form = false;

  Known* add(Key key) {
    auto found = members.find(key);
    if (found == members.end()) found = members.emplace(key, std::make_unique<Known>()).first;
    return found->second.get();
  }
};

struct JsonField::Document {
  Json root;
  Thrower thrower = nullptr;
  std::string file;
  Known known;
  std::set<std::string> ignored;
  std::mutex mutex;                            // Guards `indexes`.
  std::map<const Json*, MemberIndex> indexes;  // Of the large objects.
};

JsonField::JsonField(std::shared_ptr<Document> document, const Json* value, std::string name, Known* known)
    : document_(std::move(document)), value_(value), name_(std::move(name)), known_(known) {}

JsonField JsonField::read(const std::filesystem::path& file) {
  constexpr size_t max_config_bytes = size_t{16} << 20;
  return parse(spell_infinities(read_checkpoint_file(file, max_config_bytes)), file.string());
}

JsonField JsonField::parse(std::string_view text, const std::string& file) {
  text = text.substr(0, text.find('\0'));  // A safetensors header may be padded with zeros.
  Json root = read_json(text, file, {.depth = 64, .other_than_keys = 1 << 21}, ErrorCode::bad_checkpoint);
  if (!root.is_object())
    fail(ErrorCode::bad_checkpoint, "{}: expected a JSON object, found {}", file, root.type_name());
  JsonField field = tracked(std::move(root), [](const JsonField& at, JsonFault, std::string_view problem) {
    at.refuse_value(ErrorCode::bad_checkpoint, fmt::format("it {}", problem));
  });
  field.document_->file = file;
  field.known_ = nullptr;
  return field;
}

JsonField JsonField::tracked(Json root, Thrower thrower) {
  const auto document = std::make_shared<Document>();
  document->root = std::move(root);
  document->thrower = thrower;
  return {document, &document->root, "", &document->known};
}

std::string JsonField::name_without_indices() const {
  std::string name;
  for (const char letter : name_) {
    if (!name.ends_with('[') || letter == ']') name += letter;
  }
  return name;
}

JsonField::operator bool() const {
  return value_ != nullptr && !value_->is_null();
}
bool JsonField::is_null() const {
  return value_ != nullptr && value_->is_null();
}
bool JsonField::is_string() const {
  return value_ != nullptr && value_->is_string();
}
bool JsonField::is_array() const {
  return value_ != nullptr && value_->is_array();
}
bool JsonField::is_object() const {
  return value_ != nullptr && value_->is_object();
}
bool JsonField::equals(std::string_view json) const {
  return value_ != nullptr && *value_ == read_json(json, "", {});
}

const Json& JsonField::tree() const {
  if (value_ == nullptr) refuse("is required", JsonFault::missing);
  return *value_;
}

const Json& JsonField::expect(bool is_right, std::string_view kind) const {
  if (!is_right) refuse(fmt::format("must be {}", kind), JsonFault::wrong_type);
  return *value_;
}

bool JsonField::boolean() const {
  return expect(tree().is_boolean(), "true or false").get<bool>();
}

int JsonField::integer(int least, int most) const {
  if (!is_integer_between(expect(tree().is_number(), "an integer"), least, most))
    refuse(fmt::format("must be an integer from {} to {}", least, most));
  return value_->get<int>();
}

uint64_t JsonField::bits() const {
  if (is_integer_between(tree(), INT_MIN, INT_MAX)) return static_cast<uint64_t>(value_->get<int64_t>());
  return expect(value_->is_number_integer(), "an integer of 64 bits").get<uint64_t>();
}

double JsonField::number() const {
  if (tree().is_binary()) return std::strtod(json().c_str(), nullptr);  // An integer past 64 bits.
  return expect(value_->is_number(), "a number").get<double>();
}

double JsonField::number(double least, double most) const {
  if (number() < least || number() > most)
    refuse(fmt::format("must be a number from {:g} to {:g}", least, most));
  return number();
}

float JsonField::f32() const {
  if (std::abs(number()) > std::numeric_limits<float>::max()) refuse("is too large");
  return static_cast<float>(number());
}

const std::string& JsonField::string() const {
  return expect(tree().is_string(), "a string").get_ref<const std::string&>();
}

std::string JsonField::string_or(std::string_view if_absent) const {
  return *this ? string() : std::string(if_absent);
}

const std::string& JsonField::one_of(std::initializer_list<std::string_view> words) const {
  const std::string& word = string();
  if (std::ranges::find(words, word) != words.end()) return word;
  refuse(fmt::format("is '{:.80}', which is not supported; it may be {}", word, fmt::join(words, ", ")),
         JsonFault::unsupported_value);
}

std::vector<int64_t> JsonField::integers() const {
  if (is_int64(tree())) return {value_->get<int64_t>()};
  expect(is_array() && std::all_of(value_->begin(), value_->end(), is_int64), "a list of integers");
  return value_->get<std::vector<int64_t>>();
}

std::vector<double> JsonField::numbers() const {
  if (!is_array()) return {number()};
  std::vector<double> numbers;
  for (const JsonField& item : items()) numbers.push_back(item.number());
  return numbers;
}

std::vector<std::string> JsonField::texts() const {
  std::vector<std::string> texts(size());
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = item(i).string();
  return texts;
}

std::vector<Token> JsonField::tokens() const {
  std::vector<Token> ids;
  for (const Json& id : expect(tree().is_array(), "an array of token ids")) {
    if (!is_integer_between(id, 0, std::numeric_limits<Token>::max()))
      item(ids.size()).refuse("must be a token id");
    ids.push_back(id.get<Token>());
  }
  return ids;
}

JsonField JsonField::object() const {
  expect(tree().is_object(), "an object");
  return *this;
}

size_t JsonField::size() const {
  return expect(tree().is_array(), "an array").size();
}

JsonField JsonField::item(size_t index) const {
  return {document_, &value_->at(index), fmt::format("{}[{}]", name_, index), known_};
}

JsonField::Items JsonField::items() const {
  return Items(*this);
}

JsonField JsonField::child(const Json* value, Key key, Known* known) const {
  constexpr size_t max_shown_bytes = 128;
  return {document_, value, (name_.empty() ? "" : name_ + ".").append(key.substr(0, max_shown_bytes)), known};
}

const Json* JsonField::find(Key key) const {
  if (expect(tree().is_object(), "an object").size() <= most_scanned_members)
    return find_member(*value_, key);
  const std::lock_guard lock(document_->mutex);
  MemberIndex& index = document_->indexes[value_];
  if (index.sorted.empty() && ++index.scans <= scans_before_index) return find_member(*value_, key);
  if (index.sorted.empty()) index.sorted = sort_members(*value_);
  const auto matches = std::ranges::equal_range(index.sorted, key, std::less<>(), &Member::first);
  return matches.empty() ? nullptr : &matches.back()->second;
}

JsonField JsonField::operator[](Key key) const {
  return child(find(key), key, known_ == nullptr ? nullptr : known_->add(key));
}

std::vector<std::string> JsonField::keys() const {
  std::vector<std::string> keys;
  for (const Member* member : sort_members(object().tree())) {
    if (keys.empty() || keys.back() != member->first) keys.push_back(member->first);
  }
  return keys;
}

void JsonField::for_each_member(
    const std::function<void(const std::string&, const JsonField&)>& visit) const {
  expect(tree().is_object(), "an object");
  for (const auto& [key, value] : members_of(*value_)) visit(key, child(&value, key, known_));
}

bool JsonField::enabled(Key key) const {
  const Json* value = find(key);
  if (value == nullptr || value->empty()) return false;
  if (value->is_number()) return value->get<double>() != 0;
  if (value->is_string()) return !value->get_ref<const std::string&>().empty();
  return !value->is_boolean() || value->get<bool>();
}

std::optional<bool> JsonField::flag(Key key) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.boolean()) : std::nullopt;
}

std::optional<int> JsonField::integer(Key key, int least, int most) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.integer(least, most)) : std::nullopt;
}

std::optional<double> JsonField::number(Key key, double least, double most) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.number(least, most)) : std::nullopt;
}

std::optional<std::string> JsonField::text(Key key) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.string()) : std::nullopt;
}

std::optional<JsonField> JsonField::object(Key key) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.object()) : std::nullopt;
}

std::optional<std::vector<int64_t>> JsonField::integers(Key key) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.integers()) : std::nullopt;
}

std::optional<std::vector<double>> JsonField::numbers(Key key) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.numbers()) : std::nullopt;
}

std::optional<std::vector<std::string>> JsonField::texts(Key key) const {
  const JsonField member = (*this)[key];
  return member ? std::optional(member.texts()) : std::nullopt;
}

void JsonField::refuse(std::string_view problem, JsonFault fault) const {
  document_->thrower(*this, fault, problem);
  std::abort();  // The thrower has returned.
}

void JsonField::refuse(ErrorCode code, Key key, std::string_view reason) const {
  (*this)[key].refuse_value(code, reason);
}

void JsonField::refuse_value(ErrorCode code, std::string_view reason) const {
  const std::string& file = document_->file;
  fail(code, "{}{} is {}, but {}", file.empty() ? "" : file + ": ", printable(name_),
       value_ == nullptr ? "missing" : printable(json()), reason);
}

void JsonField::refuse_null(std::initializer_list<Key> keys) const {
  for (const Key key : keys) {
    if (const JsonField member = (*this)[key]; member.is_null())
      member.refuse("must have a value, or be left out for the default", JsonFault::wrong_type);
  }
}

void JsonField::allow_only(std::string_view json) const {
  if (!*this || equals(json)) return;
  if (json == "null") refuse("is not supported", JsonFault::unsupported_field);
  refuse(fmt::format("is not supported, other than as {}", json), JsonFault::unsupported_value);
}

std::vector<std::string> JsonField::known_keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, known] : known_->members) keys.push_back(key);
  return keys;
}

void JsonField::skip(std::initializer_list<std::string_view> paths) const {
  for (std::string_view path : paths) {
    for (Known* known = known_; !path.empty();) {
      const Key key = path.substr(0, path.find('.'));
      known = known->add(key);
      path.remove_prefix(std::min(key.size() + 1, path.size()));
    }
  }
}

JsonField JsonField::free_form() const {
  known_->is_free_form = true;
  return *this;
}

void JsonField::for_each_object_with_unread(const std::function<void(const JsonField&)>& visit) const {
  if (known_->members.empty() || known_->is_free_form) return;  // It is passed on whole, as a schema is.
  if (is_array()) {
    for (const JsonField& item : items()) item.for_each_object_with_unread(visit);
  }
  if (!is_object()) return;
  bool has_unread = false;
  for (const auto& [key, value] : members_of(*value_)) {
    const auto found = known_->members.find(key);
    if (found == known_->members.end()) {
      has_unread = has_unread || !value.is_null();
    } else if (value.is_structured()) {
      child(&value, key, found->second.get()).for_each_object_with_unread(visit);
    }
  }
  if (has_unread) visit(*this);
}

void JsonField::ignore(const std::string& what) const {
  document_->ignored.insert(what);
}

const std::set<std::string>& JsonField::ignored() const {
  return document_->ignored;
}

std::string JsonField::hint(std::initializer_list<std::string_view> words) const {
  if (!*this) return {};
  if (std::ranges::find(words, string()) != words.end()) return string();
  ignore(name_without_indices());
  return {};
}

}  // namespace ingot
