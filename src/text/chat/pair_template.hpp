#pragma once

#include <string>
#include <string_view>

#include "checkpoint/checkpoint.hpp"
#include "text/jinja/syntax.hpp"

namespace ingot {

/// A reranker's chat template. As in sentence-transformers, it gets a message with the role "query" and one
/// with the role "document", after any instruction as the system's. Any thread may call it.
class PairTemplate {
 public:
  /// Throws if the template is broken, or would drop the query or the document.
  PairTemplate(const ChatSource& source, const SpecialTokens& special_tokens);

  bool shows_instruction() const { return shows_instruction_; }
  /// An empty `instruction` has no message.
  std::string render(std::string_view instruction, std::string_view query, std::string_view document) const;

 private:
  jinja::Node root_;
  jinja::Dict variables_;
  bool shows_instruction_ = false;
};

}  // namespace ingot
