#include "device/cuda/key_splits.hpp"

#include <algorithm>
#include <utility>

namespace ingot::cuda {
namespace {

/// Shorter splits of a row's keys do not repay their merging.
int least_split_chunks(const Program& program, size_t group) {
  const auto is_widest = [&](const PagedCache& cache) {
    return std::cmp_equal(cache.group, group) && cache.channels == kLargestHead;
  };
  return std::ranges::any_of(program.caches, is_widest) ? 4 : 8;
}

int oldest_key(int position, const CacheGroup& group) {
  return group.window > 0 ? std::max(0, position - group.window + 1) : 0;
}

}  // namespace

std::vector<DecodeSplit> split_rows(const std::vector<Placed>& segments, size_t group,
                                    const Program& program) {
  std::vector<DecodeSplit> rows;
  int64_t total = 0;
  for (const auto& [segment, row, table] : segments) {
    if (segment->length != 1) continue;
    const int oldest = oldest_key(segment->position, program.groups[group]);
    rows.push_back({row, segment->position, table, oldest / kChunkKeys, segment->position / kChunkKeys + 1});
    total += rows.back().end_chunk - rows.back().first_chunk;
  }
  const auto least = static_cast<int>(
      std::max<int64_t>(least_split_chunks(program, group), ceil_div(total, program.target_splits)));
  std::vector<DecodeSplit> splits;
  for (DecodeSplit split : rows) {
    const int first = split.first_chunk;
    const int chunks = split.end_chunk - first;
    split.count = std::max(1, chunks / least);
    for (; split.index < split.count; ++split.index) {
      split.first_chunk = first + chunks * split.index / split.count;
      split.end_chunk = first + chunks * (split.index + 1) / split.count;
      splits.push_back(split);
    }
  }
  return splits;
}

std::vector<PrefillTile> tile_rows(const std::vector<Placed>& segments, bool singles, size_t group,
                                   const Program& program) {
  // Where the wgmma kernel is deterministic, a window must start at a chunk. A tile too short for it leads
  // there.
  const auto most_rows = [&, window = program.groups[group].window](int position, int left) {
    const int misfit = (window - 1 - position) & (kChunkKeys - 1);
    const bool leads = program.deterministic && window > 0 && position + kPrefillRows > window && misfit > 0;
    return leads && left > kMostShortRows ? misfit : std::min(kPrefillRows, left);
  };
  std::vector<PrefillTile> tiles;
  for (const Placed& placed : segments) {
    const Segment& segment = *placed.segment;
    if ((segment.length == 1) != singles) continue;
    int offset = 0;
    const auto cut_up_to = [&](int end, int image_end) {
      for (; offset < end; offset += tiles.back().rows) {
        tiles.push_back({placed.first_row + offset, most_rows(segment.position + offset, end - offset),
                         segment.position + offset, placed.table, image_end});
      }
    };
    for (const ImageRun& run : segment.images) {
      if (!program.sees_images) break;
      cut_up_to(run.offset, 0);
      cut_up_to(run.offset + run.length, segment.position + run.offset + run.length);
    }
    cut_up_to(segment.length, 0);
    tiles.back().ends_segment = 1;
  }
  std::ranges::sort(tiles, std::greater(), &PrefillTile::position);
  return tiles;
}

std::vector<PrefillTile> split_tiles(const std::vector<PrefillTile>& tiles, size_t group,
                                     const Program& program) {
  const int window = program.groups[group].window;
  std::vector<PrefillTile> entries;
  for (PrefillTile tile : tiles) {
    const int keys = window > 0 ? std::min(window, tile.position) : tile.position;
    // A few rows, as drafts are, keep one warp busy and are cheap to merge.
    const int least_keys = tile.rows <= 32 ? kPageTokens : kLeastTileSplitKeys;
    tile.splits =
        std::max(1, std::min(program.target_tiles / static_cast<int>(tiles.size()), keys / least_keys));
    for (; tile.split < tile.splits; ++tile.split) entries.push_back(tile);
  }
  return entries;
}

bool chooses_keys(const PrefillTile& tile, const OrderedGroup& group) {
  const int end = tile.position + tile.rows;
  return group.keys_of(end - 1) < end;
}

std::vector<PrefillTile> rows_apart_if_choosing(const std::vector<PrefillTile>& tiles,
                                                const OrderedGroup& group) {
  std::vector<PrefillTile> parts;
  for (const PrefillTile& tile : tiles) {
    if (!chooses_keys(tile, group)) {
      parts.push_back(tile);
      continue;
    }
    for (int row = 0; row < tile.rows; ++row)
      parts.push_back({tile.first_row + row, 1, tile.position + row, tile.table});
  }
  return parts;
}

std::vector<KeyRun> split_in_order(const std::vector<PrefillTile>& tiles, size_t group,
                                   const Program& program) {
  const OrderedGroup& ordered = program.ordered_groups[group];
  const int grain = ordered.block_keys;
  std::vector<KeyRun> wholes;
  int64_t total = 0;  // keys, over all blocks
  for (const PrefillTile& tile : tiles) {
    const int first = oldest_key(tile.position, program.groups[group]) / grain * grain;
    const int end = std::max(tile.image_end, ordered.keys_of(tile.position + tile.rows - 1));
    wholes.push_back({tile, first, end});
    total += int64_t{end - first} * ordered.kv_heads * ceil_div(tile.rows * ordered.sharers, kOrderedQueries);
  }
  const auto share = static_cast<int>(round_up(total / program.gpu.multiprocessors + 1, int64_t{grain}));
  // Merging takes a kernel of its own.
  const int most_unsplit = std::max(share, program.deterministic ? end_of_fixed_split(0) : 2 * grain);
  std::vector<KeyRun> runs;
  std::vector<int> ends;
  int partials = 0;
  for (KeyRun run : wholes) {
    ends = {run.end_key - run.first_key > most_unsplit ? run.first_key : run.end_key};
    while (ends.back() < run.end_key)
      ends.push_back(std::min(run.end_key,
                              program.deterministic ? end_of_fixed_split(ends.back()) : ends.back() + share));
    // Where there is no room for all, the first split takes in those after it.
    const int count = std::max(
        1, std::min(static_cast<int>(ends.size()) - 1, (program.partial_rows - partials) / run.tile.rows));
    run.tile.splits = count;
    run.first_partial = partials;
    if (count > 1) partials += count * run.tile.rows;
    for (; run.tile.split < count; ++run.tile.split, run.first_key = run.end_key) {
      run.end_key = ends[ends.size() - count + run.tile.split];
      runs.push_back(run);
    }
  }
  return runs;
}

}  // namespace ingot::cuda
