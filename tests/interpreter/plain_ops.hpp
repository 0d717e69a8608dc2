// What each op means, in plain f32 with no thought of speed.
#pragma once

#include <span>
#include <vector>

#include "plan/batch.hpp"
#include "plan/plan.hpp"

namespace ingot::plain {

using Row = std::vector<float>;
using Rows = std::vector<Row>;

Row apply(const op::Embed& op, Token token);

// These take a row of their first input and a row of their last.
Row apply(const op::Norm& op, const Row& x, const Row& same);
Row apply(const op::Gate& op, const Row& gate, const Row& x);
Row apply(const op::Add& op, const Row& a, const Row& b);
Row apply(const op::ReadStreams& op, const Row& gates, const Row& x);
Row apply(const op::Activate& op, const Row& x, const Row& same);

Row apply(const op::WriteStreams& op, Row x, const Row& y, const Row& logits);
Row apply(const op::MatchStreams& op, const Row& queries, const Row& keys, const Row& y);

// These take all rows, so that each weight is decoded once. `adapters` has that of each row.
Rows apply(const op::Linear& op, const Rows& x, const std::vector<int32_t>& adapters);
Rows apply(const op::HeadLinear& op, const Rows& x);
Rows apply(const op::GatedLinear& op, const Rows& x, const std::vector<int32_t>& adapters);
Rows apply(const op::Experts& op, const Rows& x, const Rows& router_input);

/// Applies the norms and RoPE to the heads of `input` in place, and returns its cache entry, [keys | values],
/// if it has one.
Row prepare_heads(const op::Attention& op, const KvCache& cache, const Rope& rope, const Place& place,
                  Row& input);
/// `seen` has the cache entries that a prepared `input` attends to.
Row attend(const op::Attention& op, const KvCache& cache, const Row& input,
           const std::vector<const Row*>& seen);

// The ops that only a tower has take all rows of their inputs.
Rows apply(const op::Patches& op, const Picture& picture, const PatchShape& shape);
Rows apply(const op::Locate& op, Rows x, const PatchGrid& grid);
Rows apply(const op::LayerNorm& op, Rows x, const PatchGrid& grid);
Rows apply(const op::Clamp& op, Rows x, const PatchGrid& grid);
Rows apply(const op::PatchAttention& op, Rows x, const PatchGrid& grid);
Rows apply(const op::Join& op, Rows x, const PatchGrid& grid);
Rows apply(const op::Pool& op, Rows x, const PatchGrid& grid);

/// What the head takes for a readout at the last of a segment's `rows`.
Row gather(Gathering gathering, std::span<const Row> rows);

/// One sequence's state in a recurrent layer. Empty stands for zeros.
struct Recurrence {
  Rows inputs;                // the last ones of the convolution, oldest first
  Rows columns;               // of S, for each value head in turn
  std::vector<Token> tokens;  // since the last end token, newest first
  Place first_place{};        // of the unfinished block, whose keys are the `inputs`
};

Row advance(const op::GatedDelta& op, const Row& input, Recurrence& state);
Row advance(const op::Mamba& op, const Row& input, Recurrence& state);
Row advance(const op::GatedConvolution& op, const Row& input, Recurrence& state);
Row advance(const op::DilatedConvolution& op, const Row& input, Recurrence& state);
Row advance(const op::NgramEmbed& op, Token token, Recurrence& state);
/// Returns the index key of the block that this row ends, or nothing.
Row advance(const op::ChooseBlocks& op, const BlockIndex& index, const Rope& rope, const Place& place,
            const Row& input, Recurrence& state);
/// `keys` are those of the whole blocks.
Row choose(const op::ChooseBlocks& op, const Rope& rope, const Place& place, Row input,
           const std::vector<const Row*>& keys, bool has_unfinished);

}  // namespace ingot::plain
