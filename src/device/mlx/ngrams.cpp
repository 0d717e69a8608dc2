#include "device/mlx/ngrams.hpp"

#include "device/mlx/memory.hpp"
#include "plan/ngrams.hpp"

namespace ingot::mlx_device {

Ngrams::Lookup::Lookup(const op::NgramEmbed& op, int rows)
    : embed(&op),
      result(allocate({rows, static_cast<int>(op.heads.size()) * op.table->columns()}, mx::float32)) {}

void Ngrams::look_up(const Batch& batch, mx::array last_samples, std::vector<Lookup> lookups) {
  for (auto& [embed, result] : lookups) {
    std::vector<int32_t> found(embed->heads.size());
    auto* out = result.data<float>();
    auto given = batch.tokens.begin();
    for (const Segment& segment : batch.segments) {
      std::vector<float> state = states_[{embed->state, segment.state_in}];
      state.resize(embed->multipliers.size() - 1);
      for (int offset = 0; offset < segment.length; ++offset, ++given) {
        if (*given == kLastSample) last_samples.wait();
        hash_ngrams(*embed, *given == kLastSample ? last_samples.data<Token>()[segment.slot] : *given, state,
                    found);
        if (const StateId slot = segment.state_at(offset); slot != kFreshState)
          states_[{embed->state, slot}] = state;
        for (const int32_t row : found) {
          read_floats(*embed->table, row, 1, out);
          out += embed->table->columns();
        }
      }
    }
  }
}

}  // namespace ingot::mlx_device
