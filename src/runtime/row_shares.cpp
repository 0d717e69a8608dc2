#include "runtime/row_shares.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace ingot {
namespace {

/// Beside streams, each prompt adds this part of a step's rows to what the prompts share: a lone one hardly
/// slows the streams, and a backlog is worked off in full steps. They get no fewer than make reading the
/// weights pay.
constexpr int kSharedStepDivisor = 4;
constexpr int kLeastPromptRows = 32;

/// `prompts` is ordered by age. They share `rows`, and pass that only for images that cannot be split, within
/// `room`. Each has one readout of its own, and they share `spare_readouts`.
void share_among_prompts(std::vector<Sequence*> prompts, int rows, int room, int spare_readouts,
                         std::vector<RowShare>& shares) {
  const Sequence* oldest = prompts.front();
  // Held back for the oldest until its turn, since the shortest go first.
  int kept = oldest->rows_within(std::max(ceil_div(rows, 2), oldest->least_rows()), 1 + spare_readouts);
  bool stretched = false;
  std::stable_sort(prompts.begin(), prompts.end(), [](const Sequence* a, const Sequence* b) {
    return a->rows_to_goal() < b->rows_to_goal();
  });
  for (Sequence* prompt : prompts) {
    if (prompt == oldest) kept = 0;
    const int least = prompt->least_rows();
    // An image that is more than the share may pass it: that of the oldest prompt, and one other.
    const bool stretches = least > rows - kept && (prompt == oldest || (least > 1 && !stretched));
    // It may also take what was kept for the oldest, but for that one's shortest segment.
    const int most = stretches ? std::min(least, room - std::min(kept, oldest->least_rows()))
                               : std::min(rows, room) - kept;
    const int share = prompt->rows_within(std::max(most, 0), 1 + spare_readouts);
    if (share == 0) continue;
    shares.push_back({prompt, share});
    stretched |= stretches;
    if (!stretches) rows -= share;
    room -= share;
    spare_readouts -= prompt->readouts_for(share) - 1;
  }
}

}  // namespace

std::vector<RowShare> share_rows(std::span<const std::unique_ptr<Sequence>> running,
                                 const StepLimits& limits) {
  std::vector<RowShare> shares;
  shares.reserve(running.size());
  std::vector<Sequence*> prompts;
  for (const auto& sequence : running) {
    const int ready = sequence->ready_rows();
    if (ready == 1) shares.push_back({sequence.get(), 1});
    if (ready > 1) prompts.push_back(sequence.get());
  }
  if (prompts.empty()) return shares;

  const int streams = static_cast<int>(shares.size());
  const int room = limits.rows - streams;
  const int parts = std::min(static_cast<int>(prompts.size()), kSharedStepDivisor);
  const int beside_streams = std::max(limits.rows * parts / kSharedStepDivisor, kLeastPromptRows);
  const int rows = streams > 0 ? std::min(room, beside_streams) : room;
  const int spare_readouts = limits.readouts - streams - static_cast<int>(prompts.size());
  share_among_prompts(std::move(prompts), rows, room, spare_readouts, shares);
  std::stable_partition(shares.begin() + streams, shares.end(),
                        [](const RowShare& share) { return share.rows == 1; });
  return shares;
}

}  // namespace ingot
