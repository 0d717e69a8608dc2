#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ingot/image.hpp"
#include "ingot/tool.hpp"

namespace ingot {

struct ImagePart {
  Image image;
  bool low_detail = false;  ///< It takes at most a quarter of the tokens that an image may have.
};

/// One turn of a chat. All of its text is UTF-8.
struct Message {
  using Part = std::variant<std::string, ImagePart>;
  using Parts = std::vector<Part>;

  std::string role;  ///< Usually "system", "developer", "user", "assistant" or "tool".
  /// A text, or texts and images in the order in which the model is to see them.
  std::variant<std::string, Parts> content;
  std::string reasoning;                    ///< What the assistant thought before it wrote `content`.
  std::vector<ToolCall> tool_calls;         ///< The calls that the assistant made.
  std::optional<std::string> tool_call_id;  ///< With the role "tool": the call whose result `content` is.
  /// Further members for a chat template to read, each a JSON value, as in `{"name", R"("Ada")"}`.
  std::map<std::string, std::string> extra;
};

}  // namespace ingot
