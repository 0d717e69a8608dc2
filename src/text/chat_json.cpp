#include "text/chat_json.hpp"

#include <limits>
#include <nlohmann/json.hpp>

#include "text/jinja/print.hpp"

namespace ingot {
namespace {

using jinja::refuse;
using jinja::Text;
using jinja::Value;

/// Receives the events of nlohmann's SAX parser.
class ValueBuilder {
 public:
  explicit ValueBuilder(size_t most_values) : most_values_(most_values) {}

  Value result() { return std::move(result_); }

  bool null() { return add(jinja::None()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max())
      return add(jinja::BigInteger{Text(std::to_string(value))});
    return add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& spelling) {
    const bool whole = spelling.find_first_not_of("-0123456789") == std::string::npos;
    return add(whole ? Value(jinja::BigInteger{Text(spelling)}) : Value(value));
  }
  bool string(const std::string& value) { return add(Text(value)); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool key(const std::string& name) { return string(name); }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }
  bool end_array() { return add(close()); }

  bool end_object() {
    const jinja::List items = close();
    jinja::Dict dict;
    for (size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
    return add(std::move(dict));
  }

  static bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    refuse("invalid JSON at byte {}", position);
  }

 private:
  bool add(Value value) {
    if (++values_ > most_values_) refuse("JSON passes the limit of {} keys and values", most_values_);
    if (open_.empty()) {
      result_ = std::move(value);
    } else {
      open_.back().add(std::move(value));
    }
    return true;
  }

  bool open() {
    // Leaves room for the containers that preparation and the template put around a value.
    constexpr size_t max_depth = jinja::max_value_depth - 28;
    if (open_.size() == max_depth) refuse("JSON nests deeper than the limit of {} levels", max_depth);
    open_.emplace_back();
    return true;
  }

  jinja::List close() {
    jinja::List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<jinja::List> open_;  // For an object, its keys and values in turn.
  Value result_;
  size_t most_values_;
  size_t values_ = 0;
};

}  // namespace

Value parse_json_value(std::string_view json, std::string_view what, size_t most_values) {
  ValueBuilder builder(most_values);
  try {
    // The parser would take a null byte for the end.
    if (const size_t at = json.find('\0'); at != std::string_view::npos)
      refuse("invalid JSON at byte {}", at + 1);
    nlohmann::json::sax_parse(json, &builder);
  } catch (const Error& error) {
    refuse("{}: {}", what, error.what());
  }
  return builder.result();
}

Value try_json_value(std::string_view json) {
  try {
    return parse_json_value(json, "");
  } catch (const Error&) {
    return {};
  }
}

Text write_json_value(const Value& value) {
  return to_json(value, {.item_separator = Text(", "), .key_separator = Text(": ")});
}

}  // namespace ingot
