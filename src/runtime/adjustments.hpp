#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "plan/batch.hpp"

namespace ingot {

/// A sequence's `TokenAdjustment`s, kept up to date a token at a time.
class Adjustments {
 public:
  void add_prompt(std::span<const Token> tokens);
  void add_reply(Token token) { ++entry(token).reply_count; }
  void set_bias(Token token, float bias) { entry(token).bias = bias; }
  /// How many tokens have an adjustment.
  size_t size() const { return entries_.size(); }
  /// For a readout, in which `banned` tokens cannot win, and `drafts` count as part of the reply.
  std::vector<TokenAdjustment> list(std::span<const Token> banned, std::span<const Token> drafts = {}) const;

 private:
  TokenAdjustment& entry(Token token);

  std::vector<TokenAdjustment> entries_;
  std::unordered_map<Token, size_t> index_;
};

/// Whether a sequence's history changes its logits.
bool has_penalties(const SamplerSettings& settings);

}  // namespace ingot
