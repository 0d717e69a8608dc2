// LoRA's updates, in two products however many adapters and projections there are.
#pragma once

#include "device/mlx/weights.hpp"
#include "plan/updates.hpp"

namespace ingot::mlx_device {

/// The rows of a graph that have an adapter. It is made once and used by every layer.
struct UpdatedRows {
  /// Empty if there are none among the graph's `count`.
  static std::optional<UpdatedRows> of(const AdapterRows& sorted, int count);

  RowChoice rows;      // sorted by adapter
  mx::array adapters;  // one for each of those, or one for all
  /// For each of the graph's rows its place among those, or one past the last. Empty if those are all, in
  /// order.
  std::optional<mx::array> places;
};

/// The updates to projections that lie side by side. Each adapter is one expert of two stacks, with zeros
/// where it has less than another.
class Updates {
 public:
  /// Empty if none of the parts has one.
  static std::optional<Updates> of(const std::vector<Projection>& parts, int adapters, Weights& weights);

  /// What they add to the products with `x`.
  mx::array operator()(const mx::array& x, const UpdatedRows& updated) const;

 private:
  const Matrix* down_ = nullptr;
  const Matrix* up_ = nullptr;
  int adapters_ = 0;
};

}  // namespace ingot::mlx_device
