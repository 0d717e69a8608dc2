#include "device/mlx/delta_rule.hpp"

#include <algorithm>
#include <bit>

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

constexpr unsigned kBlockTokens = 64;

mx::array transposed(const mx::array& x) {
  return mx::swapaxes(x, -1, -2);
}

/// Inputs: decay, state, key as a column, change as a row.
Arrays updated_state(const Arrays& in) {
  return {in[0] * in[1] + in[2] * in[3]};
}

/// One product reads the old state for both the key and the query.
mx::array run_token(const DeltaInputs& in, mx::array& state) {
  const mx::array decay = mx::exp(in.log_decays);
  const Arrays recalled =
      mx::split(decay * mx::matmul(mx::concatenate({in.keys, in.queries}, 2), state), 2, 2);
  const mx::array change = in.rates * (in.values - recalled[0]);
  state = fused(updated_state, {decay, state, transposed(in.keys), change});
  return recalled[1] + mx::sum(in.queries * in.keys, 3, true) * change;
}

/// The inverse of I plus the part of `a` below its diagonal, by diagonal blocks that double in size. A power
/// series would need as many products, and cancels badly where keys are alike.
mx::array unit_lower_inverse(const mx::array& a) {
  const int size = a.shape(-1);
  mx::array inverse = mx::eye(size);
  for (int half = 1; half < size; half *= 2) {
    std::vector<uint8_t> corners;  // the lower left quarter of each block of 2 * half
    for (int i = 0; i < size * size; ++i) {
      const int row = i / size / half;
      corners.push_back(row % 2 == 1 && i % size / half == row - 1 ? 1 : 0);
    }
    const mx::array corner =
        mx::where(mx::array(corners.begin(), {size, size}, mx::bool_), a, mx::array(0.0F));
    inverse = inverse - (half == 1 ? corner : mx::matmul(inverse, mx::matmul(corner, inverse)));
  }
  return inverse;
}

/// Within a block, the changes solve a triangular system, which is inverted for all blocks at once. Only the
/// state passes from block to block.
mx::array run_blocks(const DeltaInputs& in, mx::array& state) {
  const int tokens = in.keys.shape(2);
  const auto size = static_cast<int>(std::min(std::bit_ceil(static_cast<unsigned>(tokens)), kBlockTokens));
  const int blocks = ceil_div(tokens, size);
  // To [blocks, sequences, heads, size, width]. A token of zeros changes nothing.
  const auto blocked = [&](const mx::array& x) {
    const mx::array padded = mx::pad(x, {{0, 0}, {0, 0}, {0, blocks * size - tokens}, {0, 0}});
    return mx::contiguous(mx::moveaxis(mx::unflatten(padded, 2, {blocks, size}), 2, 0));
  };
  const mx::array queries = blocked(in.queries);
  const mx::array keys = blocked(in.keys);
  const mx::array rates = blocked(in.rates);
  const mx::array logs = mx::cumsum(blocked(in.log_decays), 3);
  const mx::array from_start = mx::exp(logs);
  const mx::array between = mx::tril(mx::exp(logs - transposed(logs)));

  const mx::array solve = unit_lower_inverse(rates * between * mx::matmul(keys, transposed(keys)));
  const mx::array written = mx::matmul(solve, rates * blocked(in.values));
  const mx::array erasing = mx::matmul(solve, rates * from_start * keys);
  const mx::array reading = from_start * queries;
  const mx::array scores = between * mx::matmul(queries, transposed(keys));
  const mx::array lasting = transposed(mx::exp(narrow(logs, 3, size - 1, 1) - logs) * keys);
  const mx::array decays = narrow(from_start, 3, size - 1, 1);

  Arrays results;
  for (int block = 0; block < blocks; ++block) {
    const auto own = [&](const mx::array& x) { return mx::squeeze(narrow(x, 0, block, 1), 0); };
    const mx::array changes = own(written) - mx::matmul(own(erasing), state);
    results.push_back(mx::matmul(own(reading), state) + mx::matmul(own(scores), changes));
    state = own(decays) * state + mx::matmul(own(lasting), changes);
  }
  return narrow(mx::concatenate(results, 2), 2, 0, tokens);
}

}  // namespace

mx::array run_delta_rule(const DeltaInputs& inputs, mx::array& state) {
  return inputs.keys.shape(2) == 1 ? run_token(inputs, state) : run_blocks(inputs, state);
}

}  // namespace ingot::mlx_device
