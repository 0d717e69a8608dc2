#include "server/json.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.hpp"
#include "server/api_error.hpp"

namespace ingot::server {
namespace {

constexpr size_t max_depth = 100;
// A value takes up to a hundred times the memory of its text. Numbers take least, and prompts have many.
constexpr size_t max_numbers = 4'000'000;
constexpr size_t max_others = 1'000'000;

[[noreturn]] void refuse(std::string message) {
  throw Refusal({400, std::move(message), "invalid_json"});
}

[[noreturn]] void refuse_at(size_t byte) {
  refuse(fmt::format("the request body is not valid JSON at byte {}", byte));
}

/// nlohmann's own builder searches an ordered object for each new key, and copies it whenever it grows. This
/// one stacks values, and makes each container at once when it closes.
struct Builder {
  std::vector<Json> values;    // In an object, keys and values in turn.
  std::vector<size_t> starts;  // Of the open containers, in `values`.
  size_t numbers = 0;
  size_t others = 0;

  bool add(Json value) {
    if (value.is_number() && ++numbers > max_numbers)
      refuse(fmt::format("the request passes the limit of {} numbers", max_numbers));
    if (!value.is_number() && ++others > max_others)
      refuse(fmt::format("the request passes the limit of {} JSON keys and values other than numbers",
                         max_others));
    values.push_back(std::move(value));
    return true;
  }

  bool open(Json::value_t kind) {
    if (starts.size() == max_depth)
      refuse(fmt::format("the request nests deeper than the limit of {} levels", max_depth));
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

  bool start_array(size_t /*size*/) { return open(Json::value_t::array); }
  bool start_object(size_t /*size*/) { return open(Json::value_t::object); }
  bool key(std::string& name) { return add(std::move(name)); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool number_unsigned(uint64_t number) { return add(number); }
  bool number_integer(int64_t number) { return add(number); }
  bool boolean(bool truth) { return add(truth); }
  bool null() { return add(nullptr); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  static bool parse_error(size_t byte, const std::string& /*token*/, const Json::exception& error) {
    if (dynamic_cast<const Json::out_of_range*>(&error) != nullptr)
      refuse("the request body has a number too large for a float");
    refuse_at(byte);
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

void append(std::string& out, const Json& value) {
  if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += ',';
      if (value.is_object()) {
        append_string(out, item.key());
        out += ':';
      }
      append(out, *item);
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

}  // namespace

std::shared_ptr<Json> parse_json(std::string_view text) {
  // The parser would take a null byte for the end.
  if (const size_t at = text.find('\0'); at != std::string_view::npos) refuse_at(at + 1);
  Builder builder;
  Json::sax_parse(text, &builder);
  return std::make_shared<Json>(std::move(builder.values.front()));
}

Json verbatim(std::string_view text) {
  Json value(Json::value_t::binary);  // `Json::binary` would destroy a half-made value if it found no memory.
  value.get_binary().assign(text.begin(), text.end());
  return value;
}

std::string dump(const Json& value) {
  std::string text;
  append(text, value);
  return text;
}

std::string quote(std::string_view text) {
  std::string quoted;
  append_string(quoted, text);
  return quoted;
}

void JsonList::add(const Json& item) {
  if (text_.size() > 1) text_ += ',';
  append(text_, item);
}

Json JsonList::finish() && {
  return verbatim(text_ += ']');
}

}  // namespace ingot::server
