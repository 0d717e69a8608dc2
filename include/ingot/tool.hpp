#pragma once

#include <string>

namespace ingot {

/// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters = R"({"type": "object", "properties": {}})";  ///< A JSON Schema.
  bool strict = false;  ///< The arguments are made to follow `parameters`.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< A JSON object, unless the reply was cut short inside it.
};

}  // namespace ingot
