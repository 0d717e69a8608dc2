// What the text that was entered in a chat means.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/json.hpp"

namespace ingot::cli {

struct Input {
  std::string command;  // With its slash. Empty for a message.
  std::string text;     // The message, or what follows the command. Empty if it is only white space.
};

Input parse_input(std::string_view text);
std::string_view trimmed(std::string_view text);
/// "NAME VALUE" or "NAME=VALUE", where the name may be spelled as its option is. The value is JSON, or else a
/// text. "default" is null.
std::pair<std::string, std::optional<Json>> parse_setting(std::string_view text);
/// A path as a terminal writes it for a dropped file, in quotes or with escaped spaces, or as it is. It may
/// begin with "~/".
std::filesystem::path parse_path(std::string text);

}  // namespace ingot::cli
