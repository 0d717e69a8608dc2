#include "text/json_pointer.hpp"

#include <algorithm>
#include <charconv>
#include <string>

#include "base/encodings.hpp"

namespace ingot {
namespace {

/// One step of a JSON pointer in a URI's fragment.
std::string unescape(std::string_view escaped) {
  const std::string step = percent_decode(escaped);
  std::string name;
  for (size_t i = 0; i < step.size(); ++i) {
    char byte = step[i];
    if (byte == '~' && i + 1 < step.size()) byte = step[++i] == '1' ? '/' : '~';
    name += byte;
  }
  return name;
}

}  // namespace

const jinja::Value* follow_reference(const jinja::Value& root, std::string_view reference) {
  if (!reference.starts_with('#')) return nullptr;
  std::string_view pointer = reference.substr(1);
  const jinja::Value* json = &root;
  while (pointer.starts_with('/')) {
    const size_t end = std::min(pointer.find('/', 1), pointer.size());
    const std::string name = unescape(pointer.substr(1, end - 1));
    pointer.remove_prefix(end);
    size_t index = 0;
    if (json->is_dict()) {
      json = &json->dict().get(name);
    } else if (json->is_list() &&
               std::from_chars(name.data(), name.data() + name.size(), index).ec == std::errc() &&
               index < json->list().size()) {
      json = &json->list()[index];
    } else {
      return nullptr;
    }
  }
  return pointer.empty() && !json->is_undefined() ? json : nullptr;
}

}  // namespace ingot
