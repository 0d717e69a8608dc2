#include "device/mlx/attend.hpp"

#include <mlx/fast.h>

#include <algorithm>

namespace ingot::mlx_device {

Arrays after(const Arrays& earlier, const Arrays& arrays) {
  return earlier.empty() ? arrays : mx::depends(arrays, {earlier.back()});
}

void attend_in_blocks(const mx::array& queries, const mx::array& keys, const mx::array& values,
                      const std::optional<mx::array>& mask, const Scoring& scoring, int64_t most_scores,
                      Arrays& results) {
  const int length = queries.shape(2);
  const int count = keys.shape(2);
  const auto block = static_cast<int>(std::max<int64_t>(most_scores / queries.shape(1) / count, 1));
  for (int first = 0; first < length; first += block) {
    const int rows = std::min(block, length - first);
    const int seen = scoring.causal ? count - (length - first - rows) : count;
    const mx::array some = narrow(queries, 2, first, rows);
    const mx::array result = mx::fast::scaled_dot_product_attention(
        length > 1 ? after(results, {some}).front() : some, narrow(keys, 2, 0, seen),
        narrow(values, 2, 0, seen), scoring.scale, scoring.causal && !mask && rows > 1 ? "causal" : "",
        mask ? std::optional(narrow(narrow(*mask, 2, first, rows), 3, 0, seen)) : std::nullopt,
        scoring.sinks ? std::optional(mx::astype(*scoring.sinks, keys.dtype())) : std::nullopt);
    results.push_back(mx::reshape(mx::swapaxes(result, 1, 2), {queries.shape(0) * rows, -1}));
  }
}

}  // namespace ingot::mlx_device
