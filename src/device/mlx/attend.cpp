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
  if (length == 1 && keys.shape(1) == 1 && values.shape(3) < keys.shape(3)) {
    // No fused kernel takes a latent cache. With the heads as the rows of one product, it is read only once.
    const mx::array result = mx::fast::scaled_dot_product_attention(mx::swapaxes(queries, 1, 2), keys, values,
                                                                    scoring.scale, -1, "", mask);
    results.push_back(mx::reshape(result, {queries.shape(0), -1}));
    return;
  }
  const int count = keys.shape(2);
  const int window = mask ? 0 : scoring.window;
  const auto sinks = scoring.sinks ? std::optional(mx::astype(*scoring.sinks, keys.dtype())) : std::nullopt;
  const auto attend = [&](int first, int rows, bool force_fused) {
    const int end = scoring.causal ? count - (length - first - rows) : count;
    const int start = window > 0 ? std::max(0, end - rows - window + 1) : 0;
    const int seen = end - start;
    const mx::array some = narrow(queries, 2, first, rows);
    const mx::array result = mx::fast::scaled_dot_product_attention(
        length > 1 ? after(results, {some}).front() : some, narrow(keys, 2, start, seen),
        narrow(values, 2, start, seen), scoring.scale, window > 0 && seen > window ? window : -1,
        scoring.causal && !mask && rows > 1 ? "causal" : "",
        mask ? std::optional(narrow(narrow(*mask, 2, first, rows), 3, 0, seen)) : std::nullopt, sinks,
        force_fused);
    results.push_back(mx::reshape(mx::swapaxes(result, 1, 2), {queries.shape(0) * rows, -1}));
  };

  const auto block = static_cast<int>(std::max<int64_t>(most_scores / queries.shape(1) / count, 1));
  if (block < length && on_gpu()) {
    try {
      return attend(0, length, /*force_fused=*/true);
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): no kernel has this shape
    }
  }
  for (int first = 0; first < length; first += block) attend(first, std::min(block, length - first), false);
}

}  // namespace ingot::mlx_device
