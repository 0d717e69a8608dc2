// MLX's attention, within a bound on the scores that it holds at once.
#pragma once

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

struct Scoring {
  float scale = 1;
  std::optional<mx::array> sinks;  // [heads]
  bool causal = true;              // the keys end at the last query, and none sees a later one
  int window = 0;                  // nor one this far back, unless it is 0; a mask takes its place
};

/// `arrays`, once the last of `earlier` has been computed. MLX evaluates breadth first, and would otherwise
/// hold the temporaries of all calls at once.
Arrays after(const Arrays& earlier, const Arrays& arrays);

/// Attends, in blocks of queries if the scores would be held and are too many, and appends the result of each
/// as [rows, heads * head_size]. Queries, keys and values are [sequences, heads, tokens, head_size].
void attend_in_blocks(const mx::array& queries, const mx::array& keys, const mx::array& values,
                      const std::optional<mx::array>& mask, const Scoring& scoring, int64_t most_scores,
                      Arrays& results);

}  // namespace ingot::mlx_device
