#include "engine/reply_constraint.hpp"

#include <mutex>

#include "text/grammar/matcher.hpp"
#include "text/grammar/reply_rules.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

using grammar::Grammar;
using grammar::TokenIndex;

class GrammarConstraint : public ReplyConstraint {
 public:
  GrammarConstraint(Grammar grammar, grammar::Node start, std::shared_ptr<const TokenIndex> tokens,
                    int budget)
      : grammar_(std::move(grammar)),
        tokens_(std::move(tokens)),
        matcher_(grammar_, start, *tokens_),
        budget_(budget) {
    close_if_spent();
  }

  TokenMask mask() override { return matcher_.mask(); }

  void accept(Token token) override {
    if (matcher_.can_cut()) --budget_;
    matcher_.accept(token);
    close_if_spent();
  }

 private:
  void close_if_spent() {
    if (budget_ <= 0 && matcher_.can_cut()) matcher_.cut();
  }

  Grammar grammar_;
  std::shared_ptr<const TokenIndex> tokens_;
  grammar::Matcher matcher_;
  int budget_;  // the tokens of reasoning that are left
};

}  // namespace

struct ConstraintCompiler::Impl {
  const TextTokenizer& tokenizer;
  std::vector<Token> end_tokens;
  int vocabulary_size;
  std::mutex indexing;
  std::shared_ptr<const TokenIndex> tokens;

  const std::shared_ptr<const TokenIndex>& index() {
    const std::lock_guard lock(indexing);
    if (tokens) return tokens;
    std::vector<std::string> texts(vocabulary_size);
    for (Token token = 0; token < vocabulary_size; ++token) {
      if (!tokenizer.is_special(token)) texts[token] = tokenizer.token_bytes(token);
    }
    return tokens = std::make_shared<const TokenIndex>(std::move(texts), end_tokens);
  }
};

ConstraintCompiler::ConstraintCompiler(const TextTokenizer& tokenizer, std::span<const Token> end_tokens,
                                       int vocabulary_size)
    : impl_(new Impl{tokenizer, {end_tokens.begin(), end_tokens.end()}, vocabulary_size}) {}

ConstraintCompiler::~ConstraintCompiler() = default;

std::unique_ptr<ReplyConstraint> ConstraintCompiler::compile(const ReplySyntax& syntax,
                                                             std::span<const Tool> tools,
                                                             const GenerateOptions& options) const {
  const grammar::Demands demands(syntax, tools, options);
  if (options.tool_choice == ToolChoice::required && !demands.binds_calls) {
    fail(ErrorCode::unsupported, "a tool call is required, but {}",
         tools.empty() ? "there are no tools" : "the syntax of this model's calls is not known");
  }
  if (!demands.any()) return nullptr;
  if (demands.schema || demands.binds_calls) {
    if (options.min_tokens > 0) {
      fail(ErrorCode::invalid_argument,
           "min_tokens cannot be combined with a schema or constrained tool calls: nothing may follow a "
           "complete value");
    }
    if (impl_->index()->end_tokens().empty()) {
      fail(ErrorCode::unsupported, "the model has no end token to follow a complete value");
    }
  }
  Grammar grammar;
  const grammar::Node start = add_reply(grammar, syntax, tools, options, [&](std::string_view spelling) {
    const Token token = impl_->tokenizer.find(spelling);
    return token < impl_->vocabulary_size ? token : -1;
  });
  return std::make_unique<GrammarConstraint>(
      std::move(grammar), start, impl_->index(),
      options.reasoning_budget.value_or(std::numeric_limits<int>::max()));
}

}  // namespace ingot
