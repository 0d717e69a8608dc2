// Which of a repository's files make up the model.
#pragma once

#include <array>
#include <filesystem>
#include <set>
#include <string>

namespace ingot {

/// The files beside the weights that are read if a model has them.
inline constexpr std::array kTextFiles = {
    "config.json",          "generation_config.json", "tokenizer.json",          "tokenizer_config.json",
    "chat_template.jinja",  "chat_template.json",     "special_tokens_map.json", "preprocessor_config.json",
    "processor_config.json"};
inline constexpr const char* kTemplateFolder = "additional_chat_templates";

/// Those of `names` that configure the model, its tokenizer, its chat and its images.
std::set<std::string> choose_text_files(const std::set<std::string>& names);

/// The weights that loading would read if `folder` held `names`. Its shard index must be there already.
std::set<std::string> choose_weights(const std::set<std::string>& names, const std::filesystem::path& folder);

/// Whether `folder` holds a config and all of its weights.
bool has_weights(const std::filesystem::path& folder);

}  // namespace ingot
