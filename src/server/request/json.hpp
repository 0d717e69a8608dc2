#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/json_text.hpp"

namespace ingot::server {

/// Members keep their order, which a schema gives to the reply and a tool to the prompt.
using Json = OrderedJson;

/// `read_json` with the limits of a request. It throws a `Refusal`.
std::shared_ptr<Json> parse_json(std::string_view text);

/// An array that is kept as text.
class JsonList {
 public:
  void add(const Json& item);
  Json finish() &&;

 private:
  std::string text_ = "[";
};

}  // namespace ingot::server
