// One step's work on the caches that have a `BlockIndex`. It is laid out once, and serves every such layer.
#pragma once

#include "device/mlx/attend.hpp"
#include "device/mlx/pool.hpp"
#include "device/mlx/rotation.hpp"
#include "device/mlx/states.hpp"

namespace ingot::mlx_device {

/// The pool of a cache's index keys, each of which is spread over the places of its block's tokens.
KvCache index_cache(const KvCache& cache);

/// Sums the keys of each block, over as many steps as it takes.
class BlockSums {
 public:
  /// For each block that ends in this step. A dummy for the null page comes first, so there is always one.
  struct Ended {
    mx::array sums;
    Places places;  // of its first row
  };

  BlockSums(const std::vector<Segment>& segments, int group, int tokens);

  /// `keys` are f32. It also saves the layer's state.
  Ended advance(const mx::array& keys, const Places& places, int layer, States::Step& step) const;
  /// In a pool, of the tokens of the blocks that end.
  const mx::array& places() const { return places_; }

 private:
  mx::array states_in_{0};  // the fresh state, and then each segment's
  /// [blocks that end + rows that are saved, tokens]: what each sums, among those states and then the rows.
  mx::array terms_{0};
  mx::array last_rows_{0};  // of the blocks that end
  mx::array places_{0};
  mx::array states_out_{0};
};

struct BlockRules {
  int tokens = 0;  // 0 without an index
  int chosen = 0;
  int heads = 0;
  int context_tokens = 0;

  bool operator==(const BlockRules&) const = default;
};

/// The rows of the segments that have more blocks than a row may choose. Each gathers its own.
class ChoosingRows {
 public:
  static int64_t scratch_bytes(const KvCache& cache, const BlockRules& rules, int rows);

  ChoosingRows(const std::vector<Reader>& readers, const BlockRules& rules);

  /// `index_keys` is a pool's plane, and `queries` are f32 for the whole batch. Returns blocks of the pool,
  /// for each of these rows: its own, and then the chosen ones, best first.
  mx::array choose(const mx::array& index_keys, const mx::array& queries) const;
  /// Appends the results of these rows, in their order.
  void attend(const Pool& pool, const Arrays& planes, const mx::array& queries, const mx::array& blocks,
              const Scoring& scoring, Arrays& results) const;

 private:
  /// As many rows of each of some sequences, which are scored at once.
  struct Group {
    int first;  // among these rows
    int rows;
    mx::array pages;  // [sequences, n]
  };

  void add_group(std::span<const Reader> pieces);

  BlockRules rules_;
  RowChoice rows_;
  std::vector<Group> groups_;
  mx::array wholes_{0};  // [rows, 1]: how many blocks have ended
  mx::array own_{0};     // [rows, 1]
  mx::array mask_{0};    // [rows, 1, 1, the tokens of a row's blocks]
};

}  // namespace ingot::mlx_device
