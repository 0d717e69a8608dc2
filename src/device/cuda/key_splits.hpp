// Cuts the attention of a step into the work of its blocks.
#pragma once

#include <vector>

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// In an `OrderedGroup`, a tile of so few rows never takes the wgmma kernel.
constexpr int kMostShortRows = 1 + kMostDrafts;

/// Where a segment's rows and its table for one cache group start.
struct Placed {
  const Segment* segment;
  int first_row;
  int table;
};

/// Cuts the keys of the one-row segments into at most `Program::target_splits` more splits than there are
/// such segments.
std::vector<DecodeSplit> split_rows(const std::vector<Placed>& segments, size_t group,
                                    const Program& program);

/// The rows of the one-row segments, or of the others. The longest-running come first, so that the GPU does
/// not end up waiting for one of them.
std::vector<PrefillTile> tile_rows(const std::vector<Placed>& segments, bool singles, size_t group,
                                   const Program& program);

/// Splits the tiles' keys while that makes no more than `Program::target_tiles` entries.
std::vector<PrefillTile> split_tiles(const std::vector<PrefillTile>& tiles, size_t group,
                                     const Program& program);

/// Whether a row of the tile leaves out some blocks of keys.
bool chooses_keys(const PrefillTile& tile, const OrderedGroup& group);
/// Such tiles become one for each row.
std::vector<PrefillTile> rows_apart_if_choosing(const std::vector<PrefillTile>& tiles,
                                                const OrderedGroup& group);

/// Splits the keys of those tiles that the rest of the GPU would wait for.
std::vector<KeyRun> split_in_order(const std::vector<PrefillTile>& tiles, size_t group,
                                   const Program& program);

}  // namespace ingot::cuda
