#pragma once

#include "text/chat/dialect.hpp"

namespace ingot {

/// Rewrites a chat whose tools, calls or results the template would drop or refuse, so that a tool loop works
/// all the same. What the template cannot show is written into the messages, in the Hermes syntax.
void complete_tool_use(Messages& messages, std::vector<jinja::Value>& tools, const ChatDialect& dialect);

}  // namespace ingot
