#pragma once

#include <memory>
#include <span>

#include "ingot/generation.hpp"
#include "runtime/request.hpp"
#include "text/grammar/grammar.hpp"
#include "text/grammar/token_index.hpp"

namespace ingot {

class TextTokenizer;
struct ReplySyntax;

/// A request's schema, choice of tools and reasoning budget, compiled. All its replies share it.
struct ReplyGrammar {
  grammar::Grammar rules;
  grammar::Node start = grammar::kDead;
  std::shared_ptr<const grammar::TokenIndex> tokens;
  int reasoning_budget = 0;
};

/// Holds one reply to `compiled`. The request has so many `replies`, which divide the memory of one.
std::shared_ptr<Constraint> make_constraint(std::shared_ptr<const ReplyGrammar> compiled, size_t replies);

/// Compiles the grammars of one model's replies, and keeps what they share. Any thread may call it.
class ConstraintCompiler {
 public:
  /// `tokenizer` must outlive this object. It costs nothing until a request is constrained.
  ConstraintCompiler(const TextTokenizer& tokenizer, std::span<const Token> end_tokens, int vocabulary_size);
  ~ConstraintCompiler();

  /// Null if nothing constrains the reply, or if `options.cancel` is set meanwhile. Throws for a schema or a
  /// mix of options that cannot be honoured. For raw text, `syntax` is the default one and there are no
  /// `tools`.
  std::shared_ptr<const ReplyGrammar> compile(const ReplySyntax& syntax, std::span<const Tool> tools,
                                              const GenerateOptions& options) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ingot
