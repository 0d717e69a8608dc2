#include "base/json_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/text_checks.hpp"

namespace ingot {
namespace {

/// nlohmann's own builder searches an ordered object for each new key, and copies it whenever it grows. This
/// one stacks values, and makes each container at once when it closes.
struct TreeBuilder {
  std::string_view source;
  std::string_view what;
  JsonLimits limits;
  ErrorCode code;
  std::vector<Json> values;    // In an object, keys and values in turn.
  std::vector<size_t> starts;  // Of the open containers, in `values`.
  size_t numbers = 0;
  size_t others = 0;
  size_t keys = 0;  // Among `others`.

  [[noreturn]] void refuse(std::string_view problem) const {
    fail(code, "{}{}{}", what, what.empty() ? "" : ": ", problem);
  }

  [[noreturn]] void refuse_at(size_t offset) const { refuse(describe_invalid_json(source, offset)); }

  void check(size_t count, size_t limit, std::string_view counted) const {
    if (count > limit) refuse(fmt::format("JSON passes the limit of {} {}", limit, counted));
  }

  bool add(Json value) {
    ++(value.is_number() ? numbers : others);
    check(numbers + others, limits.values, "keys and values");
    check(numbers, limits.numbers, "numbers");
    check(others, limits.other_than_numbers, "keys and values other than numbers");
    if (numbers + others - keys > limits.other_than_keys)
      refuse(fmt::format("JSON has more than {} values", limits.other_than_keys));
    values.push_back(std::move(value));
    return true;
  }

  bool open(Json::value_t kind) {
    if (starts.size() == limits.depth) {
      if (code == ErrorCode::bad_checkpoint)
        refuse(fmt::format("JSON nests more than {} levels deep", limits.depth));
      refuse(fmt::format("JSON nests deeper than the limit of {} levels", limits.depth));
    }
    add(kind);
    starts.push_back(values.size());
    return true;
  }

  bool end_array() {
    const auto first = values.begin() + static_cast<ptrdiff_t>(starts.back());
    first[-1].get_ref<Json::array_t&>().assign(std::make_move_iterator(first),
                                               std::make_move_iterator(values.end()));
    return close();
  }

  bool end_object() {
    auto& members = values[starts.back() - 1].get_ref<Json::object_t&>();
    members.reserve((values.size() - starts.back()) / 2);
    for (size_t i = starts.back(); i < values.size(); i += 2)
      members.emplace_back(std::move(values[i].get_ref<std::string&>()), std::move(values[i + 1]));
    return close();
  }

  bool close() {
    values.resize(starts.back());
    starts.pop_back();
    return true;
  }

  bool number_float(double number, const std::string& spelling) {
    const bool whole = spelling.find_first_not_of("-0123456789") == std::string::npos;
    return add(whole ? verbatim(spelling) : Json(number));
  }

  bool key(std::string& name) {
    ++keys;
    return add(std::move(name));
  }

  bool start_array(size_t /*size*/) { return open(Json::value_t::array); }
  bool start_object(size_t /*size*/) { return open(Json::value_t::object); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool number_unsigned(uint64_t number) { return add(number); }
  bool number_integer(int64_t number) { return add(number); }
  bool boolean(bool truth) { return add(truth); }
  bool null() { return add(nullptr); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  bool parse_error(size_t byte, const std::string& /*token*/, const Json::exception& error) const {
    const size_t offset = byte - 1;  // It counts from 1.
    if (dynamic_cast<const Json::out_of_range*>(&error) != nullptr)
      refuse("JSON has a number too large for a float at " + describe_place(source, offset));
    refuse_at(offset);
  }
};

std::string dump_scalar(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append_string(std::string& out, std::string_view text) {
  const auto is_plain = [](char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
  if (std::ranges::all_of(text, is_plain)) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += dump_scalar(text);
  }
}

}  // namespace

void append_json(std::string& out, const Json& value) {
  if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += ',';
      if (value.is_object()) {
        append_string(out, item.key());
        out += ':';
      }
      append_json(out, *item);
    }
    out += value.is_object() ? '}' : ']';
  } else if (value.is_string()) {
    append_string(out, value.get_ref<const std::string&>());
  } else if (value.is_binary()) {
    out.append(reinterpret_cast<const char*>(value.get_binary().data()), value.get_binary().size());
  } else if (value.is_number_integer()) {
    out += value.is_number_unsigned() ? fmt::to_string(value.get<uint64_t>())
                                      : fmt::to_string(value.get<int64_t>());
  } else {
    out += value.is_null() ? "null" : dump_scalar(value);
  }
}

Json read_json(std::string_view text, std::string_view what, const JsonLimits& limits, ErrorCode code) {
  TreeBuilder builder{text, what, limits, code};
  // The parser would take a null byte for the end.
  if (const size_t at = text.find('\0'); at != std::string_view::npos) builder.refuse_at(at);
  Json::sax_parse(text, &builder);
  return std::move(builder.values.front());
}

const Json* find_member(const Json& object, std::string_view key) {
  if (!object.is_object()) return nullptr;
  const Json* found = nullptr;
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (name == key) found = &value;
  }
  return found;
}

Json to_object(std::map<std::string, Json> members) {
  Json::object_t object;
  object.reserve(members.size());
  for (auto& [key, value] : members) object.emplace_back(key, std::move(value));
  return object;
}

Json verbatim(std::string_view text) {
  // `Json::binary` would destroy a half-made value if it found no memory.
  Json value(Json::value_t::binary);
  value.get_binary().assign(text.begin(), text.end());
  return value;
}

std::string dump(const Json& value) {
  std::string text;
  append_json(text, value);
  return text;
}

std::string quote(std::string_view text) {
  std::string quoted;
  append_string(quoted, text);
  return quoted;
}

}  // namespace ingot
