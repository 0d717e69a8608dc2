#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "text/jinja/value.hpp"

// Where a checkpoint keeps its chat templates and special tokens.
namespace ingot {

struct ChatSource {
  std::filesystem::path file;
  std::string text;
};

/// The template of this name, such as "default" or "tool_use", from the first of these that has templates:
/// chat_template.jinja with additional_chat_templates/, chat_template.json, tokenizer_config.json.
std::optional<ChatSource> read_chat_source(const std::filesystem::path& folder, std::string_view name);

/// The texts of `bos_token`, `eos_token` and the like, from tokenizer_config.json and
/// special_tokens_map.json.
jinja::Dict read_special_tokens(const std::filesystem::path& folder);

}  // namespace ingot
