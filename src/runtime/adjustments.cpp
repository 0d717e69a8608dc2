#include "runtime/adjustments.hpp"

#include <limits>

namespace ingot {

void Adjustments::add_prompt(std::span<const Token> tokens) {
  for (const Token token : tokens) entry(token).in_prompt = 1;
}

std::vector<TokenAdjustment> Adjustments::list(std::span<const Token> banned) const {
  std::vector<TokenAdjustment> list = entries_;
  for (const Token token : banned) {
    const auto found = index_.find(token);
    TokenAdjustment& entry = found != index_.end() ? list[found->second] : list.emplace_back();
    entry.token = token;
    entry.bias = -std::numeric_limits<float>::infinity();
  }
  return list;
}

TokenAdjustment& Adjustments::entry(Token token) {
  const auto [found, added] = index_.try_emplace(token, entries_.size());
  if (added) entries_.push_back({.token = token});
  return entries_[found->second];
}

bool has_penalties(const SamplerSettings& settings) {
  return settings.repetition_penalty != 1 || settings.presence_penalty != 0 ||
         settings.frequency_penalty != 0;
}

}  // namespace ingot
