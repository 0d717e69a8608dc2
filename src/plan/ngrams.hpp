// `op::NgramEmbed` on the host, which alone can read its table.
#pragma once

#include <map>
#include <span>

#include "plan/batch.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// Writes the table's row for each head, and moves the op's `state` past the token.
void hash_ngrams(const op::NgramEmbed& embed, Token token, std::span<float> state, std::span<int32_t> rows);

/// The states of such ops, for a device whose own lie out of the host's reach.
class NgramStates {
 public:
  /// The table's row for each head of each of the batch's rows. `last_samples` has a token for each slot.
  std::vector<int32_t> advance(const op::NgramEmbed& embed, const Batch& batch, const Token* last_samples);
  /// The state of one op in a slot, to read or write. `state` indexes `Plan::states`, which gives its size.
  std::span<std::byte> bytes_of(int state, int64_t floats, StateId slot);

 private:
  std::map<std::pair<int, StateId>, std::vector<float>> states_;  // by the op's state and the slot
};

}  // namespace ingot
