#pragma once

#include "device/mlx/backend.hpp"
#include "plan/batch.hpp"

namespace ingot::mlx_device {

/// One step's use of the rows that `op::Keep` leaves for `op::Previous`.
class KeptRows {
 public:
  /// All zeros, for so many slots. The first row stands for `kNoRow`.
  static mx::array empty(int slots, int width, mx::Dtype type);

  KeptRows(mx::array rows, const std::vector<Segment>& segments);

  /// `inputs` are those of the op.
  mx::array previous(const Arrays& inputs) const;
  void keep(const mx::array& x);
  /// With what has been kept.
  const mx::array& rows() const { return rows_; }

 private:
  mx::array rows_;
  std::vector<int32_t> read_;     // for each segment
  std::vector<int32_t> sources_;  // for each row: among those that were read, and then the step's own
  std::vector<int32_t> chosen_;   // the step's rows that are kept
  std::vector<int32_t> places_;   // of those
};

}  // namespace ingot::mlx_device
