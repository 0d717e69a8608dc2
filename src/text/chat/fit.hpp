#pragma once

#include "text/chat/dialect.hpp"

namespace ingot {

/// Rewrites a chat that the template would refuse, garble or show only in part, so that the model reads all
/// of it. It takes the result of `adapt_messages` and `place_instructions`.
void fit_chat(Messages& messages, std::vector<jinja::Value>& tools, const ChatDialect& dialect);

}  // namespace ingot
