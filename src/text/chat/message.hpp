// A message is a dict with a `role`. Its `content` is a string, or a list of text and image parts.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace ingot {

using Messages = std::vector<jinja::Value>;

constexpr std::string_view kParagraph = "\n\n";
/// The names that clients and templates have for a message's reasoning.
constexpr std::array<const char*, 3> kReasoningFields{"reasoning_content", "reasoning", "thinking"};

jinja::Value make_message(std::string_view role, const jinja::Value& content);
jinja::Value make_text_part(const jinja::Value& text);
/// `index` counts the images of the chat.
jinja::Value make_image_part(size_t index);

std::string_view role_of(const jinja::Value& message);
/// Whether it is the system's or the developer's.
bool is_instruction(const jinja::Value& message);
const jinja::Value& content_of(const jinja::Value& message);
/// Empty if it has none.
const std::vector<jinja::Value>& calls_of(const jinja::Value& message);
/// The dict with a call's or a tool's `name`: its `function`, or else itself.
const jinja::Dict& function_of(const jinja::Value& item);
bool is_image(const jinja::Value& part);
bool has_image(const jinja::Value& content);

/// A copy of a dict with one member set, or left out if `value` is undefined.
jinja::Value with_member(const jinja::Value& dict, const char* name, const jinja::Value& value);
/// The contents that are not empty, with `separator` between them. A string unless one has an image.
jinja::Value join_contents(const std::vector<jinja::Value>& contents, std::string_view separator);

}  // namespace ingot
