#include "engine/reply_constraint.hpp"

#include "base/fail.hpp"

namespace ingot {

struct ConstraintCompiler::Impl {};

ConstraintCompiler::ConstraintCompiler(const TextTokenizer&, std::span<const Token>, int) {}
ConstraintCompiler::~ConstraintCompiler() = default;

std::unique_ptr<ReplyConstraint> ConstraintCompiler::compile(const ReplySyntax&, std::span<const Tool>,
                                                             const GenerateOptions& options, bool) const {
  if (options.json_schema || options.reasoning_budget || options.tool_choice == ToolChoice::required) {
    fail(ErrorCode::unsupported, "this build cannot constrain a reply");
  }
  return nullptr;
}

}  // namespace ingot
