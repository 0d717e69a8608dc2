#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/json_fwd.hpp"

namespace ingot::server {

/// Members keep their order, which a schema gives to the reply and a tool to the prompt.
using Json = OrderedJson;

/// Takes linear time, as it keeps repeated keys. Integers past 64 bits become `verbatim`. Text that is bad,
/// very deep or has very many values throws a `Refusal`.
std::shared_ptr<Json> parse_json(std::string_view text);
/// A value that `dump` writes as this JSON text.
Json verbatim(std::string_view text);
/// Bytes that are not UTF-8 become U+FFFD.
std::string dump(const Json& value);
/// `text` as a JSON string.
std::string quote(std::string_view text);

/// An array that is kept as text.
class JsonList {
 public:
  void add(const Json& item);
  Json finish() &&;

 private:
  std::string text_ = "[";
};

}  // namespace ingot::server
