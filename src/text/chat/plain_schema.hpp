#pragma once

#include "text/chat/dialect.hpp"

namespace ingot {

/// For a template that writes parameters in a notation of its own, and knows few of JSON Schema's keywords:
/// the tool with its references inlined and its unions folded into types. If a field or an allowed value
/// would still be lost, the description ends with the schema as the client wrote it.
jinja::Value with_plain_schema(const jinja::Value& tool, const SchemaForms& forms);

}  // namespace ingot
