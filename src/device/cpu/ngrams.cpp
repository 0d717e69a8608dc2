#include "device/cpu/ngrams.hpp"

#include "plan/ngrams.hpp"

namespace ingot::cpu {

NgramRunner::NgramRunner(const Plan& plan, int rows, Arena& arena) {
  int64_t tokens = 0;
  int64_t heads = 0;
  for (const op::NgramEmbed* embed : plan.ops<op::NgramEmbed>()) {
    tokens = std::max<int64_t>(tokens, std::ssize(embed->multipliers));
    heads = std::max<int64_t>(heads, std::ssize(embed->heads));
  }
  state_ = arena.take<float>(tokens);
  found_ = arena.take<int32_t>(rows * heads);
}

void NgramRunner::run(const Context& context, const StateSlots& slots, const step::NgramEmbed& embed,
                      std::span<const Segment> segments, std::span<const Token> tokens, Rows out) const {
  const std::span state(state_, embed.multipliers.size() - 1);
  const size_t heads = embed.heads.size();
  size_t row = 0;
  for (const Segment& segment : segments) {
    std::copy_n(slots.head(embed.state, segment.state_in, 0), state.size(), state.begin());
    for (int offset = 0; offset < segment.length; ++offset, ++row) {
      hash_ngrams(embed, tokens[row], state, {found_ + row * heads, heads});
      if (const StateId slot = segment.state_at(offset); slot != kFreshState)
        std::ranges::copy(state, slots.head(embed.state, slot, 0));
    }
  }
  const auto count = static_cast<int>(heads);
  context.pool.run(out.count * count, [&](int task, int /*thread*/) {
    read_floats(*embed.table, found_[task], 1,
                out[task / count] + int64_t{task % count} * embed.table->columns());
  });
}

}  // namespace ingot::cpu
