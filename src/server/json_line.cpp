#include "server/json_line.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace ingot::server {

std::string json_line(const Json& value) {
  using Escape = std::pair<std::string_view, std::string_view>;
  constexpr auto escapes = std::to_array<Escape>(
      {{"\xC2\x85", R"(\u0085)"}, {"\xE2\x80\xA8", R"(\u2028)"}, {"\xE2\x80\xA9", R"(\u2029)"}});
  const std::string text = dump(value);
  std::string line;
  for (std::string_view rest = text; !rest.empty();) {
    const auto* found =
        std::ranges::find_if(escapes, [&](const Escape& escape) { return rest.starts_with(escape.first); });
    const auto [spelled, written] =
        found == escapes.end() ? Escape(rest.substr(0, 1), rest.substr(0, 1)) : *found;
    line += written;
    rest.remove_prefix(spelled.size());
  }
  return line + '\n';
}

}  // namespace ingot::server
