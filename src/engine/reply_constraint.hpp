#pragma once

#include <memory>
#include <span>

#include "ingot/generation.hpp"
#include "plan/batch.hpp"

namespace ingot {

class TextTokenizer;
struct ReplySyntax;

/// Holds one reply to its schema, its choice of tools and its reasoning budget. One thread at a time uses it.
class ReplyConstraint {
 public:
  virtual ~ReplyConstraint() = default;

  /// The tokens that may come next, or null for all.
  virtual TokenMask mask() = 0;
  /// Moves past a generated token, end tokens included.
  virtual void accept(Token token) = 0;
};

/// Makes the constraints of one model's replies, and keeps what they share. Any thread may call it.
class ConstraintCompiler {
 public:
  /// `tokenizer` must outlive this object. It costs nothing until a request is constrained.
  ConstraintCompiler(const TextTokenizer& tokenizer, std::span<const Token> end_tokens, int vocabulary_size);
  ~ConstraintCompiler();

  /// Null if nothing constrains the reply. Throws for a schema or a mix of options that cannot be honoured.
  /// For raw text, `syntax` is the default one and there are no `tools`.
  std::unique_ptr<ReplyConstraint> compile(const ReplySyntax& syntax, std::span<const Tool> tools,
                                           const GenerateOptions& options) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ingot
