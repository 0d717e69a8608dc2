#include "plan/updates.hpp"

#include <algorithm>

namespace ingot {
namespace {

/// Each is an adapter and a row.
void sort_by_adapter(std::vector<std::pair<int32_t, int32_t>> pairs, AdapterRows& sorted) {
  std::ranges::sort(pairs);
  for (const auto& [adapter, row] : pairs) {
    if (sorted.groups.empty() || sorted.groups.back().adapter != adapter)
      sorted.groups.push_back({adapter, static_cast<int>(sorted.rows.size())});
    ++sorted.groups.back().count;
    sorted.rows.push_back(row);
  }
}

}  // namespace

int JoinedDowns::add(const WeightPtr& down) {
  const auto known = std::ranges::find(downs_, down, &PlacedWeight::weight);
  if (known != downs_.end()) return known->row;
  downs_.push_back({down, rank_});
  rank_ += down->rows();
  return downs_.back().row;
}

WeightPtr JoinedDowns::weight() const {
  const WeightPtr& front = downs_.front().weight;
  if (downs_.size() == 1) return front;
  const auto is_alike = [&](const PlacedWeight& down) { return down.weight->format() == front->format(); };
  const FloatType type = std::ranges::all_of(downs_, is_alike) ? front->format().type : FloatType::f32;
  return assembled(front->name(), rank_, front->columns(), type, downs_);
}

AdapterRows::AdapterRows(const Batch& batch) {
  std::vector<std::pair<int32_t, int32_t>> pairs;
  int32_t first = 0;
  for (const Segment& segment : batch.segments) {
    for (int i = 0; i < segment.length && segment.adapter != kNoAdapter; ++i)
      pairs.emplace_back(segment.adapter, first + i);
    first += segment.length;
  }
  sort_by_adapter(std::move(pairs), *this);
}

AdapterRows::AdapterRows(const Batch& batch, std::span<const Readout> readouts) {
  std::vector<std::pair<int32_t, int32_t>> pairs;
  for (int32_t row = 0; row < std::ssize(readouts); ++row) {
    if (const int32_t adapter = batch.segments[readouts[row].segment].adapter; adapter != kNoAdapter)
      pairs.emplace_back(adapter, row);
  }
  sort_by_adapter(std::move(pairs), *this);
}

}  // namespace ingot
