#include "runtime/request.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace ingot {

void Adjustments::add_prompt(std::span<const Token> tokens) {
  for (const Token token : tokens) entry(token).in_prompt = 1;
}

std::vector<TokenAdjustment> Adjustments::list(std::span<const Token> banned,
                                               std::span<const Token> drafts) const {
  std::vector<TokenAdjustment> list = entries_;
  const auto listed = [&](Token token) -> TokenAdjustment& {
    if (const auto found = index_.find(token); found != index_.end()) return list[found->second];
    const auto added = std::find_if(list.begin() + std::ssize(entries_), list.end(),
                                    [&](const TokenAdjustment& entry) { return entry.token == token; });
    return added != list.end() ? *added : list.emplace_back(TokenAdjustment{.token = token});
  };
  for (const Token token : banned) listed(token).bias = -std::numeric_limits<float>::infinity();
  for (const Token token : drafts) ++listed(token).reply_count;
  return list;
}

TokenAdjustment& Adjustments::entry(Token token) {
  entries_.reserve(std::bit_ceil(entries_.size() + 1));  // so that nothing fails once the token is indexed
  const auto [found, added] = index_.try_emplace(token, entries_.size());
  if (added) entries_.push_back({.token = token});
  return entries_[found->second];
}

bool has_penalties(const SamplerSettings& settings) {
  return settings.repetition_penalty != 1 || settings.presence_penalty != 0 ||
         settings.frequency_penalty != 0;
}

}  // namespace ingot
