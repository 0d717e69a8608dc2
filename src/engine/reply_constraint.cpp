#include "engine/reply_constraint.hpp"

#include <algorithm>
#include <mutex>

#include "text/grammar/matcher.hpp"
#include "text/grammar/reply_rules.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

using grammar::TokenIndex;

constexpr grammar::MatcherMemory kLeastMatcherMemory{.state_bytes = size_t{1} << 20, .masks = 16};

/// All its work is in `mask`, where it is metered. A reply that waits to start has no matcher yet.
class GrammarConstraint : public Constraint {
 public:
  GrammarConstraint(std::shared_ptr<const ReplyGrammar> compiled, grammar::MatcherMemory memory)
      : compiled_(std::move(compiled)), memory_(memory), budget_(compiled_->reasoning_budget) {}

  std::optional<TokenMask> mask(int64_t& steps) override {
    if (!matcher_) matcher_.emplace(compiled_->rules, compiled_->start, *compiled_->tokens, memory_);
    matcher_->work().allowance = steps;
    std::optional<TokenMask> made;
    try {
      catch_up();
      made = matcher_->mask();
    } catch (const grammar::Interrupted&) {  // NOLINT(bugprone-empty-catch): the next call goes on
    }
    steps = matcher_->work().allowance;
    return made;
  }

  std::vector<TokenMask> masks_after(std::span<const Token> drafts, int64_t& steps) override {
    std::vector<TokenMask> masks;
    masks.reserve(drafts.size());
    const auto place = matcher_->place();
    const int budget = budget_;
    matcher_->work().allowance = steps;
    try {
      TokenMask mask = matcher_->peek();
      for (const Token draft : drafts) {
        if (mask && !grammar::has_bit(*mask, draft)) break;
        advance(draft);
        cut_if_spent();
        mask = masks.emplace_back(matcher_->peek());
      }
    } catch (const grammar::Interrupted&) {  // NOLINT(bugprone-empty-catch): fewer drafts will do
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `mask` throws it if the reply gets there
    }
    steps = matcher_->work().allowance;
    matcher_->work().reset();
    matcher_->go_back(place);
    budget_ = budget;
    return masks;
  }

  void accept(Token token) override { unread_.push_back(token); }

 private:
  /// Any call of the matcher may be interrupted, so this can be run again from any of them.
  void catch_up() {
    for (cut_if_spent(); !unread_.empty(); cut_if_spent()) {
      advance(unread_.front());
      unread_.erase(unread_.begin());
    }
  }

  void advance(Token token) {
    const bool is_reasoning = matcher_->can_cut();
    matcher_->accept(token);
    if (is_reasoning) --budget_;
  }

  void cut_if_spent() {
    if (budget_ <= 0 && matcher_->can_cut()) matcher_->cut();
  }

  std::shared_ptr<const ReplyGrammar> compiled_;
  grammar::MatcherMemory memory_;
  std::optional<grammar::Matcher> matcher_;
  std::vector<Token> unread_;  // which the matcher has yet to take
  int budget_;                 // the tokens of reasoning that are left
};

}  // namespace

std::shared_ptr<Constraint> make_constraint(std::shared_ptr<const ReplyGrammar> compiled, size_t replies) {
  grammar::MatcherMemory memory;
  memory.state_bytes = std::max(memory.state_bytes / replies, kLeastMatcherMemory.state_bytes);
  memory.masks = std::max(memory.masks / replies, kLeastMatcherMemory.masks);
  return std::make_shared<GrammarConstraint>(std::move(compiled), memory);
}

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
    tokens = std::make_shared<const TokenIndex>(std::move(texts), end_tokens);
    return tokens;
  }
};

ConstraintCompiler::ConstraintCompiler(const TextTokenizer& tokenizer, std::span<const Token> end_tokens,
                                       int vocabulary_size)
    : impl_(new Impl{tokenizer, {end_tokens.begin(), end_tokens.end()}, vocabulary_size}) {}

ConstraintCompiler::~ConstraintCompiler() = default;

std::shared_ptr<const ReplyGrammar> ConstraintCompiler::compile(const ReplySyntax& syntax,
                                                                std::span<const Tool> tools,
                                                                const GenerateOptions& options) const {
  const grammar::Demands demands(syntax, tools, options);
  if (options.tool_choice == ToolChoice::required && !demands.binds_calls) {
    fail(ErrorCode::unsupported, "a tool call is required, but {}",
         tools.empty() ? "there are no tools" : "the syntax of this model's calls is not known");
  }
  if (!demands.any()) return nullptr;
  if (demands.answer || demands.binds_calls) {
    if (options.min_tokens > 0) {
      fail(ErrorCode::invalid_argument,
           "min_tokens cannot be combined with a schema, a choice, a regex or constrained tool calls: "
           "nothing may follow a complete value");
    }
    if (impl_->index()->end_tokens().empty()) {
      fail(ErrorCode::unsupported, "the model has no end token to follow a complete value");
    }
  }
  const auto find_token = [&](std::string_view spelling) {
    const Token token = impl_->tokenizer.find(spelling);
    return token < impl_->vocabulary_size ? token : -1;
  };
  ReplyGrammar compiled;
  compiled.reasoning_budget = options.reasoning_budget.value_or(std::numeric_limits<int>::max());
  compiled.rules.work().cancel = options.cancel;
  try {
    compiled.start = add_reply(compiled.rules, syntax, tools, options, find_token);
  } catch (const grammar::Interrupted&) {
    return nullptr;
  }
  compiled.tokens = impl_->index();
  return std::make_shared<const ReplyGrammar>(std::move(compiled));
}

}  // namespace ingot
