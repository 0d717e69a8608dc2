#include "device/cuda/step_input.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <utility>

#include "device/cuda/key_splits.hpp"

namespace ingot::cuda {
namespace {

/// More streams have too many shapes of step to keep a graph for each, and their steps hide the launches.
constexpr int kMostReplayedDrafters = 4;

int bucket_of(int rows) {
  return round_up(rows, rows <= 8 ? 1 : rows <= 32 ? 4 : rows <= 64 ? 8 : 32);
}

/// Appends arrays to the block, and hands out their addresses on the device.
class BlockWriter {
 public:
  BlockWriter(std::byte* device, std::vector<std::byte>& bytes)
      : base_(device), arena_(device), bytes_(bytes) {
    bytes_.clear();
  }

  /// Room for `count` items, zeroed.
  template <class T>
  T* reserve(int64_t count) {
    T* address = arena_.take<T>(count);
    bytes_.resize(arena_.used());
    return address;
  }

  template <class T>
  void fill(const T* address, const std::vector<T>& items) {
    if (items.empty()) return;
    std::memcpy(&bytes_[reinterpret_cast<const std::byte*>(address) - base_], items.data(),
                items.size() * sizeof(T));
  }

  template <class T>
  T* append(const std::vector<T>& items) {
    T* address = reserve<T>(std::ssize(items));
    fill(address, items);
    return address;
  }

 private:
  std::byte* base_;
  Arena arena_;
  std::vector<std::byte>& bytes_;
};

DeltaWork encode_delta(const Batch& batch, const StepInput& input, BlockWriter& writer) {
  std::vector<DeltaSegment> segments;
  std::vector<DeltaSegment> rows;
  std::vector<DeltaSegment> chunked;
  std::vector<DeltaChunk> chunks;
  std::vector<StateId> row_states;
  const bool has_drafts = std::ranges::any_of(batch.segments, &Segment::has_drafts);
  int longest_unchunked = 0;
  for (const Segment& segment : batch.segments) {
    const DeltaSegment own{static_cast<int>(rows.size()), segment.length, segment.state_in,
                           segment.state_at(segment.length - 1)};
    for (int row = 0; has_drafts && row < own.rows; ++row)
      row_states.push_back(row < own.rows - 1 ? segment.state_at(row) : kFreshState);
    segments.push_back(own);
    rows.insert(rows.end(), own.rows, own);
    if (own.rows < kDeltaChunkTokens) {
      longest_unchunked = std::max(longest_unchunked, own.rows);
      continue;
    }
    chunked.push_back(own);
    for (int first = 0; first < own.rows; first += kDeltaChunkTokens)
      chunks.push_back({own.first_row + first, std::min(kDeltaChunkTokens, own.rows - first)});
  }
  rows.resize(input.rows);
  if (input.bucketed) segments.resize(input.rows);
  return {.segments = writer.append(segments),
          .segment_count = static_cast<int>(segments.size()),
          .row_segments = writer.append(rows),
          .row_states = has_drafts ? writer.append(row_states) : nullptr,
          .longest_unchunked = longest_unchunked,
          .chunked = writer.append(chunked),
          .chunked_count = static_cast<int>(chunked.size()),
          .chunks = writer.append(chunks),
          .chunk_count = static_cast<int>(chunks.size())};
}

std::vector<DraftRow> draft_rows_of(const std::vector<Placed>& segments, int count) {
  std::vector<DraftRow> rows(count);
  for (const auto& [segment, first_row, table] : segments) {
    for (int i = 0; i < segment->length; ++i)
      rows[first_row + i] = {segment->position + i, table, i > 0 ? kRowAbove : segment->kept_in,
                             segment->kept_at(i)};
  }
  return rows;
}

/// `adapters` has that of each row.
AdapterTiles encode_adapters(const std::vector<int32_t>& adapters, StepInput& input, BlockWriter& writer) {
  std::vector<AdapterTile> tiles;
  std::map<int32_t, size_t> latest;  // each adapter's tile
  if (!input.guesses && std::ranges::any_of(adapters, [](int32_t own) { return own != kNoAdapter; })) {
    for (int32_t row = 0; row < std::ssize(adapters); ++row) {
      size_t& index = latest.try_emplace(adapters[row], tiles.size()).first->second;
      if (index == tiles.size() || tiles[index].count == kAdapterTileRows) {
        index = tiles.size();
        tiles.push_back({.adapter = adapters[row]});
      }
      tiles[index].rows[tiles[index].count++] = row;
    }
  }
  if (!input.shape.empty()) {
    tiles.resize(tiles.size() <= 2 ? tiles.size() : round_up(tiles.size(), size_t{4}));
    input.shape.push_back(static_cast<int>(tiles.size()));
  }
  return {writer.append(tiles), static_cast<int>(tiles.size())};
}

bool checks_few_streams(const Batch& batch) {
  const auto decodes = [](const Segment& segment) { return segment.length == 1 || segment.has_drafts; };
  return batch.segments.size() <= kMostReplayedDrafters && batch.readouts.size() == batch.tokens.size() &&
         std::ranges::all_of(batch.segments, decodes);
}

/// A step that is replayed has room for `places` tiles, and for a round number of further splits.
OrderedWork encode_runs(const std::vector<PrefillTile>& tiles, int places, size_t group,
                        const Program& program, StepInput& input, BlockWriter& writer) {
  std::vector<KeyRun> runs = split_in_order(tiles, group, program);
  const size_t further = runs.size() - tiles.size();
  int most_rows = 0;
  for (const PrefillTile& tile : tiles) most_rows = std::max(most_rows, tile.rows);
  if (!input.shape.empty()) {
    runs.resize(places + (further > 0 ? std::bit_ceil(further) : 0));
    input.shape.insert(input.shape.end(), {places, static_cast<int>(runs.size()), most_rows});
  }
  return {.runs = writer.append(runs),
          .run_count = static_cast<int>(runs.size()),
          .most_rows = most_rows,
          .split = further > 0,
          .places = input.places,
          .partials = program.partials};
}

/// All but the page tables.
AttentionWork encode_group(const std::vector<Placed>& placed, size_t group, const Program& program,
                           StepInput& input, BlockWriter& writer) {
  const auto is_single = [](const Placed& one) { return one.segment->length == 1; };
  const int singles =
      input.bucketed ? input.rows : static_cast<int>(std::ranges::count_if(placed, is_single));
  const bool replays = !input.shape.empty();
  std::vector<PrefillTile> tiles = tile_rows(placed, false, group, program);
  AttentionWork work;
  if (const OrderedGroup& ordered = program.ordered_groups[group]; ordered.kv_heads > 0) {
    const std::vector<PrefillTile> alone = tile_rows(placed, true, group, program);
    const auto rest = std::ranges::stable_partition(tiles, [&](const PrefillTile& tile) {
      return ordered.wgmma && tile.rows > kMostShortRows && !chooses_keys(tile, ordered);
    });
    work.wgmma_tiles = static_cast<int>(tiles.size() - rest.size());
    const std::vector<PrefillTile> others = rows_apart_if_choosing({rest.begin(), rest.end()}, ordered);
    work.ordered = {encode_runs(others, static_cast<int>(others.size()), group, program, input, writer),
                    encode_runs(alone, singles, group, program, input, writer)};
    if (ordered.block_tokens > 0) {
      std::vector<PrefillTile> all = tiles;
      all.insert(all.end(), alone.begin(), alone.end());
      all.resize(tiles.size() + singles);
      work.index = {writer.append(draft_rows_of(placed, input.rows)), writer.append(all),
                    static_cast<int>(all.size()), nullptr, input.places};
    }
    work.ordered[0].queries = program.queries;
  } else {
    std::vector<DecodeSplit> splits = split_rows(placed, group, program);
    if (replays && singles > 0) splits.resize(singles + program.target_splits);
    work.decode = {writer.append(splits),
                   static_cast<int>(splits.size()),
                   nullptr,
                   input.places,
                   program.partials,
                   program.arrivals,
                   singles <= 2};
    tiles = split_tiles(tiles, group, program);
  }
  const bool split = std::ranges::any_of(tiles, [](const auto& tile) { return tile.splits > 1; });
  work.prefill = {writer.append(tiles),
                  static_cast<int>(tiles.size()),
                  split,
                  input.rows,
                  nullptr,
                  input.places,
                  program.queries,
                  program.partials,
                  program.arrivals};
  if (replays)
    input.shape.insert(input.shape.end(), {singles, static_cast<int>(tiles.size()), split ? 1 : 0});
  return work;
}

void encode_attention(const Batch& batch, const Program& program, const std::vector<int>& first_rows,
                      StepInput& input, BlockWriter& writer) {
  std::vector<PageId> tables;  // of all groups
  for (size_t group = 0; group < program.groups.size(); ++group) {
    std::vector<Placed> placed;
    for (size_t i = 0; i < batch.segments.size(); ++i) {
      const std::vector<PageId>& pages = batch.segments[i].pages[group];
      placed.push_back({&batch.segments[i], first_rows[i], static_cast<int>(tables.size())});
      tables.insert(tables.end(), pages.begin(), pages.end());
    }
    input.attention.push_back(encode_group(placed, group, program, input, writer));
    if (!program.draft.empty() && std::cmp_equal(program.draft_group, group))
      input.draft_rows = writer.append(draft_rows_of(placed, input.rows));
  }
  // From here on sizes vary between steps of one shape.
  const PageId* device_tables = writer.append(tables);
  for (AttentionWork& work : input.attention)
    work.index.tables = work.prefill.tables = work.decode.tables = work.ordered[0].tables =
        work.ordered[1].tables = device_tables;
}

void encode_readouts(const Batch& batch, const Program& program, const std::vector<int>& first_rows,
                     SamplerMemory memory, const StepInput& input, BlockWriter& writer) {
  std::vector<int32_t> rows;
  std::vector<int32_t> offsets;
  std::vector<SampleTask> tasks;
  for (const Readout& readout : batch.readouts) {
    const Segment& segment = batch.segments[readout.segment];
    rows.push_back(first_rows[readout.segment] + readout.offset);
    offsets.push_back(readout.offset);
    tasks.push_back({.result = memory.results + tasks.size(),
                     .settings = readout.sampler,
                     .slot = segment.slot,
                     .position = segment.position + readout.offset,
                     .target = readout.target,
                     .top = readout.top,
                     .counts_last_sample = batch.tokens[rows.back()] == kLastSample ? 1 : 0,
                     .adjustment_count = static_cast<int32_t>(readout.adjustments.size()),
                     .adjustments = writer.append(readout.adjustments),
                     .mask = readout.mask ? memory.masks : nullptr});
    if (readout.mask) memory.masks += program.mask_words();
  }
  writer.fill(input.readout_rows, rows);
  writer.fill(input.readout_offsets, offsets);
  writer.fill(input.tasks, tasks);
}

}  // namespace

StepInput encode_step(const Batch& batch, const Program& program, SamplerMemory memory, std::byte* device,
                      std::vector<std::byte>& bytes) {
  StepInput input{.guesses = batch.guesses,
                  .rows = static_cast<int>(batch.tokens.size()),
                  .readouts = static_cast<int>(batch.readouts.size())};
  input.has_images = std::any_of(batch.segments.begin(), batch.segments.end(),
                                 [](const Segment& segment) { return !segment.images.empty(); });
  input.bucketed = !input.has_images && batch.tokens.size() == batch.segments.size() && input.readouts > 0 &&
                   input.readouts <= input.rows;
  if (input.bucketed) input.rows = input.readouts = bucket_of(input.rows);
  if (input.bucketed) input.shape = {input.rows, batch.guesses ? 1 : 0};
  if (!input.bucketed && !input.has_images && checks_few_streams(batch)) {
    input.shape = {input.rows, 0};
    for (const Segment& segment : batch.segments) input.shape.push_back(segment.length);
    std::sort(input.shape.begin() + 2, input.shape.end());
  }

  std::vector<Token> tokens = batch.tokens;
  std::vector<int> first_rows;
  std::vector<RowPlace> places;
  std::vector<int32_t> adapters;
  int row = 0;
  for (const Segment& segment : batch.segments) {
    first_rows.push_back(row);
    adapters.insert(adapters.end(), segment.length, segment.adapter);
    if (tokens[row] == kLastSample) tokens[row] = -1 - segment.slot;
    for (int i = 0; i < segment.length; ++i)
      places.push_back({segment.place(i), 0, static_cast<int16_t>(segment.is_long)});
    for (const ImageRun& run : segment.images) {
      for (int i = 0; i < run.length; ++i) places[row + run.offset + i].in_image = 1;
    }
    row += segment.length;
  }

  BlockWriter writer(device, bytes);
  input.used_counts = writer.append(std::vector{row, static_cast<int32_t>(batch.readouts.size())});
  input.tokens = writer.reserve<Token>(input.rows);
  input.places = writer.reserve<RowPlace>(input.rows);
  input.readout_rows = writer.reserve<int32_t>(input.readouts);
  input.readout_offsets = writer.reserve<int32_t>(input.readouts);
  input.done_flags = writer.reserve<int32_t>(program.adapted_matmuls);
  input.tasks = writer.reserve<SampleTask>(input.readouts);
  writer.fill(input.tokens, tokens);
  writer.fill(input.places, places);
  input.adapted_rows = encode_adapters(adapters, input, writer);
  adapters.clear();
  for (const Readout& readout : batch.readouts) adapters.push_back(batch.segments[readout.segment].adapter);
  input.adapted_readouts = encode_adapters(adapters, input, writer);
  if (!program.states.empty()) input.delta = encode_delta(batch, input, writer);
  encode_attention(batch, program, first_rows, input, writer);
  encode_readouts(batch, program, first_rows, memory, input, writer);
  input.copies = writer.append(batch.copies);
  return input;
}

}  // namespace ingot::cuda
