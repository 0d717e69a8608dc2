#pragma once

#include <string>
#include <string_view>

namespace ingot::tokenizing {

/// The `tokenizer.json` that gives the ids which mistral-common gives with this `tekken.json`. `name` stands
/// for the file in errors.
std::string tekken_to_tokenizer_json(std::string_view tekken, const std::string& name);

}  // namespace ingot::tokenizing
