// Puts a chat's messages in the form that a template takes.
#pragma once

#include "text/chat/dialect.hpp"

namespace ingot {

/// Adapts roles, reasoning and calls, message by message. Arguments that are not JSON are an error, unless
/// `lenient`. So is an image that the template would drop and that has no other place.
Messages adapt_messages(const Messages& messages, const ChatDialect& dialect, bool lenient);

/// Moves the system and developer messages that the template would drop or refuse into their neighbours.
Messages place_instructions(const Messages& messages, const ChatDialect& dialect);

/// Moves the images that the template would drop from tools' results to a user's message after them.
Messages place_result_images(const Messages& messages, const ChatDialect& dialect);

/// The last step: gives each message the form of content that its role takes, and appends to `images` the
/// index of each image.
jinja::List adapt_contents(const Messages& messages, const ChatDialect& dialect, std::vector<size_t>& images);

}  // namespace ingot
