#include "server/json.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "server/api_error.hpp"

namespace ingot::server {
namespace {

[[noreturn]] void refuse(std::string message) {
  throw Refusal({400, std::move(message), "invalid_json"});
}

/// nlohmann's own builder searches an ordered object for each new key, and copies it whenever it grows. This
/// one stacks values, and makes each container at once when it closes.
struct Builder {
  std::vector<Json> values;    // In an object, keys and values in turn.
  std::vector<size_t> starts;  // Of the open containers, in `values`.

  bool add(Json value) {
    values.push_back(std::move(value));
    return true;
  }

  bool start_array(size_t /*size*/) {
    constexpr size_t max_depth = 100;
    if (starts.size() == max_depth)
      refuse(fmt::format("the request nests deeper than the limit of {} levels", max_depth));
    starts.push_back(values.size());
    return true;
  }

  bool end_array() {
    const auto first = values.begin() + static_cast<ptrdiff_t>(starts.back());
    return close(Json::array_t(std::make_move_iterator(first), std::make_move_iterator(values.end())));
  }

  bool end_object() {
    Json::object_t members;
    members.reserve((values.size() - starts.back()) / 2);
    for (size_t i = starts.back(); i < values.size(); i += 2)
      members.emplace_back(std::move(values[i].get_ref<std::string&>()), std::move(values[i + 1]));
    return close(std::move(members));
  }

  bool close(Json container) {
    values.resize(starts.back());
    starts.pop_back();
    return add(std::move(container));
  }

  bool start_object(size_t size) { return start_array(size); }
  bool key(std::string& name) { return add(std::move(name)); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool number_float(double number, const std::string& /*spelling*/) { return add(number); }
  bool number_unsigned(uint64_t number) { return add(number); }
  bool number_integer(int64_t number) { return add(number); }
  bool boolean(bool truth) { return add(truth); }
  bool null() { return add(nullptr); }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  static bool parse_error(size_t byte, const std::string& /*token*/, const Json::exception& error) {
    if (dynamic_cast<const Json::out_of_range*>(&error) != nullptr)
      refuse("the request body has a number too large for a float");
    refuse(fmt::format("the request body is not valid JSON at byte {}", byte));
  }
};

}  // namespace

Json parse_json(std::string_view text) {
  Builder builder;
  Json::sax_parse(text, &builder);
  return std::move(builder.values.front());
}

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string quote(std::string_view text) {
  return dump(text);
}

}  // namespace ingot::server
