#include "device/mlx/tower_ops.hpp"

#include "device/mlx/attend.hpp"
#include "device/mlx/norm.hpp"

namespace ingot::mlx_device {
namespace {

using Function = Program::Function;

/// Metal fuses attention only for some head sizes. Channels of zeros change no score.
int fused_head_size(int size) {
  for (const int fused_size : {64, 80, 128}) {
    if (size <= fused_size) return fused_size;
  }
  return size;
}

/// Those of the axis that comes first in a head, and then those of the other.
std::vector<float> frequencies_of(const op::PatchAttention& op) {
  std::vector<float> all = op.frequencies;
  all.insert(op.halves ? all.begin() : all.end(), op.by_column().begin(), op.by_column().end());
  return all;
}

class PatchAttention {
 public:
  PatchAttention(const op::PatchAttention& op, Weights& weights)
      : heads_(op.heads),
        size_(op.head_size),
        scale_(op.scale),
        frequencies_(frequencies_of(op)),
        halves_(op.halves),
        query_norm_(op.query_norm, weights),
        key_norm_(op.key_norm, weights),
        value_norm_(op.value_norm, weights) {}

  mx::array operator()(const Arrays& inputs, const RunInputs& run) const {
    const PatchGrid& grid = run.grid;
    std::vector<float> places;
    for (int patch = 0; patch < grid.patches(); ++patch) {
      const auto [column, row] = grid.place(patch);
      places.push_back(static_cast<float>(halves_ ? column : row));
      places.push_back(static_cast<float>(halves_ ? row : column));
    }
    const mx::array angles =
        upload(places, {grid.patches(), 1, 2, 1}) * mx::reshape(upload(frequencies_), {2, -1});
    const auto rotated = [&](const mx::array& x) {
      return halves_ ? mx::flatten(apply_rope(mx::unflatten(x, 2, {2, -1}), angles), 2)
                     : apply_rope(x, mx::flatten(angles, 2));
    };
    const int padding = fused_head_size(size_) - size_;
    const auto by_head = [&](const mx::array& x) {
      const mx::array heads = mx::expand_dims(mx::swapaxes(x, 0, 1), 0);
      return padding > 0 ? mx::pad(heads, {3}, {0}, {padding}, mx::array(0, x.dtype())) : heads;
    };
    const Arrays parts = mx::split(mx::unflatten(inputs[0], 1, {-1, size_}), 3, 1);
    Arrays results;
    attend_in_blocks(by_head(rotated(query_norm_(parts[0]))), by_head(rotated(key_norm_(parts[1]))),
                     by_head(value_norm_(parts[2])), std::nullopt, {.scale = scale_, .causal = false},
                     kPatchScores, results);
    return mx::flatten(narrow(mx::unflatten(mx::concatenate(results, 0), 1, {heads_, -1}), 2, 0, size_), 1);
  }

 private:
  int heads_;
  int size_;
  float scale_;
  std::vector<float> frequencies_;
  bool halves_;
  Norm query_norm_;
  Norm key_norm_;
  Norm value_norm_;
};

/// From [patches, width] to [tokens, patches of a token, width].
mx::array by_token(const mx::array& x, const PatchGrid& grid) {
  return mx::unflatten(x, 0, {-1, grid.block * grid.block});
}

}  // namespace

Function lower(const op::Patches& op, Weights& weights) {
  return [op, type = dtype_of(weights.activations())](const Arrays& /*inputs*/, const RunInputs& run) {
    const auto& [sides, block] = run.grid;
    const int pixels = run.picture->width / sides[0];
    const mx::array bytes =
        upload(run.picture->pixels, {sides[1] / block, block, pixels, sides[0] / block, block, 3 * pixels});
    const mx::array ordered = mx::reshape(mx::transpose(bytes, {0, 3, 1, 4, 2, 5}), {-1, 3});
    const mx::array scaled = ordered * mx::array(op.scale.begin(), {3}) + mx::array(op.offset.begin(), {3});
    return mx::reshape(mx::astype(scaled, type), {run.grid.patches(), -1});
  };
}

Function lower(const op::Locate& op, Weights& weights) {
  return [table = weights.matrix({op.table}), side = op.side, square = op.square](const Arrays& inputs,
                                                                                  const RunInputs& run) {
    mx::array sum = inputs[0];
    for (int index = 0; index < (square ? 4 : 2); ++index) {
      std::vector<int32_t> rows;
      std::vector<float> shares;
      for (int patch = 0; patch < run.grid.patches(); ++patch) {
        const TableTap tap = position_taps(side, square, run.grid, patch)[index];
        rows.push_back(tap.row);
        shares.push_back(tap.weight);
      }
      sum = sum + table->rows(upload(rows)) * upload(shares, {run.grid.patches(), 1});
    }
    return mx::astype(sum, inputs[0].dtype());
  };
}

Function lower(const op::LayerNorm& op, Weights& weights) {
  return [weight = weights.vector(op.weight), bias = weights.vector(op.bias), epsilon = op.epsilon](
             const Arrays& inputs, const RunInputs& /*run*/) {
    return mx::fast::layer_norm(inputs[0], *weight, *bias, epsilon);
  };
}

Function lower(const op::Clamp& op, Weights& /*weights*/) {
  return [op](const Arrays& inputs, const RunInputs& /*run*/) {
    const mx::Dtype type = inputs[0].dtype();
    return mx::clip(inputs[0], mx::array(op.low, type), mx::array(op.high, type));
  };
}

Function lower(const op::Concat& /*op*/, Weights& /*weights*/) {
  return [](const Arrays& inputs, const RunInputs& /*run*/) { return mx::concatenate(inputs, 1); };
}

Function lower(const op::PatchAttention& op, Weights& weights) {
  return PatchAttention(op, weights);
}

Function lower(const op::Join& /*op*/, Weights& /*weights*/) {
  return [](const Arrays& inputs, const RunInputs& run) {
    return mx::flatten(by_token(inputs[0], run.grid), 1);
  };
}

/// Its result stays in f32, since it may be too large for f16.
Function lower(const op::Pool& op, Weights& weights) {
  return [scale = op.scale, shift = weights.vector(op.shift, FloatType::f32),
          gain = weights.vector(op.gain, FloatType::f32)](const Arrays& inputs, const RunInputs& run) {
    const mx::array pooled = mx::mean(by_token(mx::astype(inputs[0], mx::float32), run.grid), 1) * scale;
    return *gain ? (pooled - **shift) * **gain : pooled;
  };
}

}  // namespace ingot::mlx_device
