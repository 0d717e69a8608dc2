#include "device/mlx/kept_rows.hpp"

#include <utility>

namespace ingot::mlx_device {

mx::array KeptRows::empty(int slots, int width, mx::Dtype type) {
  return mx::zeros({slots * kKeptRows - kNoRow, width}, type);
}

KeptRows::KeptRows(mx::array rows, const std::vector<Segment>& segments) : rows_(std::move(rows)) {
  const auto count = static_cast<int32_t>(segments.size());
  for (const Segment& segment : segments) {
    for (int offset = 0; offset < segment.length; ++offset) {
      const auto row = static_cast<int32_t>(sources_.size());
      sources_.push_back(offset > 0 ? count + row - 1 : static_cast<int32_t>(read_.size()));
      if (segment.kept_at(offset) == kNoRow) continue;
      chosen_.push_back(row);
      places_.push_back(segment.kept_at(offset) - kNoRow);
    }
    read_.push_back(segment.kept_in - kNoRow);
  }
}

mx::array KeptRows::previous(const Arrays& inputs) const {
  mx::array read = mx::take(rows_, upload(read_), 0);
  if (sources_.size() == read_.size()) return read;
  return mx::take(mx::concatenate({read, mx::astype(inputs[0], read.dtype())}, 0), upload(sources_), 0);
}

void KeptRows::keep(const mx::array& x) {
  rows_ = mx::scatter(rows_, upload(places_), mx::expand_dims(RowChoice(chosen_).of(x), 1), 0);
}

}  // namespace ingot::mlx_device
