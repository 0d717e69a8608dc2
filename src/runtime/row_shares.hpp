#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/device.hpp"
#include "runtime/sequence.hpp"

namespace ingot {

struct RowShare {
  Sequence* sequence = nullptr;
  int rows = 0;
};

/// Divides the rows of one step among `running`, which is ordered by age. Shares of one row come first.
///
/// Every stream gets its row. Prompts get what is left, or less while streams would have to wait for them.
/// Half of that is kept for the oldest prompt, so that it cannot starve; the rest goes to the shortest first.
/// An image that cannot be split may pass that share: `limits.rows` holds one beside all other streams.
std::vector<RowShare> share_rows(std::span<const std::unique_ptr<Sequence>> running,
                                 const StepLimits& limits);

}  // namespace ingot
