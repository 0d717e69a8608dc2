#include "plan/ngrams.hpp"

#include <algorithm>

namespace ingot {

void hash_ngrams(const op::NgramEmbed& embed, Token token, std::span<float> state, std::span<int32_t> rows) {
  for (size_t index = 0; index < rows.size(); ++index) {
    const op::NgramEmbed::Head& head = embed.heads[index];
    uint64_t hash = token * embed.multipliers[0];
    for (int back = 1; back < head.tokens; ++back) {
      const auto kept = static_cast<Token>(state[back - 1]);
      hash ^= (kept == 0 ? embed.end_token : kept - 1) * embed.multipliers[back];
    }
    rows[index] = head.first_row + static_cast<int32_t>(hash % head.rows);
  }
  if (token == embed.end_token) {
    std::ranges::fill(state, 0.0F);
  } else {
    std::shift_right(state.begin(), state.end(), 1);
    state[0] = static_cast<float>(token + 1);
  }
}

std::vector<int32_t> NgramStates::advance(const op::NgramEmbed& embed, const Batch& batch,
                                          const Token* last_samples) {
  const size_t heads = embed.heads.size();
  std::vector<int32_t> found(batch.tokens.size() * heads);
  size_t row = 0;
  for (const Segment& segment : batch.segments) {
    std::vector<float> state = states_[{embed.state, segment.state_in}];
    state.resize(embed.multipliers.size() - 1);
    for (int offset = 0; offset < segment.length; ++offset, ++row) {
      const Token token = batch.tokens[row] == kLastSample ? last_samples[segment.slot] : batch.tokens[row];
      hash_ngrams(embed, token, state, std::span(found).subspan(row * heads, heads));
      if (const StateId slot = segment.state_at(offset); slot != kFreshState)
        states_[{embed.state, slot}] = state;
    }
  }
  return found;
}

std::span<std::byte> NgramStates::bytes_of(int state, int64_t floats, StateId slot) {
  std::vector<float>& values = states_[{state, slot}];
  values.resize(floats);
  return std::as_writable_bytes(std::span(values));
}

}  // namespace ingot
