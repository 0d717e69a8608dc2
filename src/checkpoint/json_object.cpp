#include "checkpoint/json_object.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/json.hpp"

namespace ingot {
namespace {

using Json = SortedJson;

constexpr size_t kMaxConfigBytes = size_t{16} << 20;
constexpr int kMaxDepth = 64;
constexpr int kMaxValues = 1 << 21;

/// Copying and printing a value recurse, and a parsed one can take 50 times its text. So both nesting and
/// number are bounded before anything is parsed.
void check_limits(std::string_view text, const std::string& file) {
  int64_t depth = 0;
  int64_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > kMaxDepth) {
        fail(ErrorCode::bad_checkpoint, "{}: the JSON nests more than {} levels deep", file, kMaxDepth);
      }
      if (++values > kMaxValues) {
        fail(ErrorCode::bad_checkpoint, "{}: the JSON has more than {} values", file, kMaxValues);
      }
    }
  }
}

bool is_int64(const Json& value) {
  return value.is_number_integer() && !(value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX);
}

}  // namespace

JsonObject JsonObject::read(const std::filesystem::path& file) {
  return parse(read_checkpoint_file(file, kMaxConfigBytes), file.string());
}

JsonObject JsonObject::parse(std::string_view text, const std::string& file) {
  check_limits(text, file);
  auto value = std::make_shared<Json>();
  try {
    *value = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // It starts with an id in brackets.
    fail(ErrorCode::bad_checkpoint, "{}: invalid JSON:{}", file,
         printable(cause.substr(cause.find(']') + 1)));
  }
  if (!value->is_object()) {
    fail(ErrorCode::bad_checkpoint, "{}: expected a JSON object, found {}", file, value->type_name());
  }
  return {std::move(value), file + ": "};
}

std::vector<std::string> JsonObject::keys() const {
  std::vector<std::string> keys;
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) keys.push_back(entry.key());
  return keys;
}

bool JsonObject::contains(Key key) const {
  return value_->contains(key);
}

bool JsonObject::enabled(Key key) const {
  const Json* value = find(key);
  if (value == nullptr || value->empty()) return false;
  if (value->is_number()) return value->get<double>() != 0;
  if (value->is_string()) return !value->get_ref<const std::string&>().empty();
  return !value->is_boolean() || value->get<bool>();
}

bool JsonObject::is_object(Key key) const {
  const Json* value = find(key);
  return value != nullptr && value->is_object();
}

std::optional<bool> JsonObject::flag(Key key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse(ErrorCode::bad_checkpoint, key, "it must be true or false");
  return value->get<bool>();
}

std::optional<int> JsonObject::integer(Key key, int least, int most) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  const double number = value->is_number() ? value->get<double>() : std::nan("");
  if (number != std::floor(number) || number < least || number > most) {
    refuse(ErrorCode::bad_checkpoint, key, fmt::format("it must be an integer from {} to {}", least, most));
  }
  return static_cast<int>(number);
}

std::optional<double> JsonObject::number(Key key, double least, double most) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most) {
    refuse(ErrorCode::bad_checkpoint, key, fmt::format("it must be a number from {:g} to {:g}", least, most));
  }
  return value->get<double>();
}

std::optional<std::string> JsonObject::text(Key key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse(ErrorCode::bad_checkpoint, key, "it must be a string");
  return value->get<std::string>();
}

std::optional<JsonObject> JsonObject::object(Key key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_object()) refuse(ErrorCode::bad_checkpoint, key, "it must be an object");
  return JsonObject({value_, value}, prefix_ + printable(key) + ".");
}

std::optional<std::vector<int64_t>> JsonObject::integers(Key key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (is_int64(*value)) return std::vector{value->get<int64_t>()};
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_int64)) {
    refuse(ErrorCode::bad_checkpoint, key, "it must hold integers");
  }
  return value->get<std::vector<int64_t>>();
}

std::optional<std::vector<double>> JsonObject::numbers(Key key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_number()) return std::vector{value->get<double>()};
  const auto is_number = [](const Json& item) { return item.is_number(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_number)) {
    refuse(ErrorCode::bad_checkpoint, key, "it must hold numbers");
  }
  return value->get<std::vector<double>>();
}

std::optional<std::vector<std::string>> JsonObject::texts(Key key) const {
  const Json* value = find(key);
  if (value == nullptr) return std::nullopt;
  const auto is_string = [](const Json& item) { return item.is_string(); };
  if (!value->is_array() || !std::all_of(value->begin(), value->end(), is_string)) {
    refuse(ErrorCode::bad_checkpoint, key, "it must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

void JsonObject::refuse(ErrorCode code, Key key, std::string_view reason) const {
  const std::string value = contains(key) ? printable(value_->at(key).dump()) : "missing";
  fail(code, "{}{} is {}, but {}", prefix_, printable(key), value, reason);
}

const Json* JsonObject::find(Key key) const {
  const auto entry = value_->find(key);
  return entry == value_->end() || entry->is_null() ? nullptr : &*entry;
}

}  // namespace ingot
