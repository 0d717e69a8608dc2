#include "device/cpu/picture_runner.hpp"

#include <cmath>
#include <ranges>

namespace ingot::cpu {
namespace {

/// Rotates the heads of patches by their columns and rows.
class PatchRope {
 public:
  PatchRope(const step::PatchAttention& attention, const PatchGrid& grid)
      : grid_(grid), pairs_(std::ssize(attention.frequencies[0])), halves_(attention.halves) {
    for (int place = 0; place < std::max(grid.sides[0], grid.sides[1]); ++place) {
      for (const float frequency : attention.frequencies | std::views::join) {
        cosines_.push_back(std::cos(static_cast<float>(place) * frequency));
        sines_.push_back(std::sin(static_cast<float>(place) * frequency));
      }
    }
  }

  void rotate(const Kernels& kernels, int patch, float* head) const {
    const auto [column, row] = grid_.place(patch);
    const auto rotate_quarters = [&](int first, int second, int line) {
      kernels.rotate(&cosines_[line * pairs_], &sines_[line * pairs_], static_cast<int>(pairs_),
                     head + first * pairs_, head + second * pairs_);
    };
    rotate_quarters(halves_ ? 0 : 1, halves_ ? 1 : 3, 2 * column);
    rotate_quarters(halves_ ? 2 : 0, halves_ ? 3 : 2, 2 * row + 1);
  }

 private:
  PatchGrid grid_;
  int64_t pairs_;  // for each axis
  bool halves_;
  std::vector<float> cosines_;  // [places][pairs]
  std::vector<float> sines_;
};

}  // namespace

PictureRunner::PictureRunner(const Routine& tower, const PatchGrid& grid, int threads, Arena&& arena)
    : grid_(grid), values_(tower, grid.patches(), arena) {
  int64_t head_size = 0;
  int64_t heads_width = 0;
  int64_t row_width = 0;
  for (const Step& step : tower.steps) {
    const int64_t width = tower.placements[step.output].width;
    row_width = std::max(row_width, width);
    if (const auto* attention = std::get_if<step::PatchAttention>(&step.work)) {
      head_size = std::max<int64_t>(head_size, attention->head_size);
      heads_width = std::max(heads_width, width);
    }
  }
  head_keys_ = arena.take<float>(round_up(patches(), kPatchSpan) * heads_width);
  head_values_ = arena.take<float>(round_up(patches(), kPatchSpan) * heads_width);
  for (int thread = 0; thread < threads; ++thread) {
    threads_.push_back({.row = arena.take<float>(row_width),
                        .queries = arena.take<float>(head_size * kPanelWidth),
                        .results = arena.take<float>(head_size * kPanelWidth)});
  }
  bytes_ = arena.bytes();
}

void PictureRunner::run(const Context& context, const step::Patches& patches, const Picture& picture,
                        Rows out) const {
  const int64_t side = picture.width / grid_.sides[0];
  context.for_each_row(out.count, [&](int patch, int /*thread*/) {
    const auto [column, row] = grid_.place(patch);
    float* to = out[patch];
    for (int64_t y = row * side; y < (row + 1) * side; ++y) {
      const uint8_t* from = &picture.pixels[(y * picture.width + column * side) * 3];
      for (int64_t x = 0; x < side; ++x) {
        for (int c = 0; c < 3; ++c)
          *to++ = static_cast<float>(*from++) * patches.scale[c] + patches.offset[c];
      }
    }
  });
}

void PictureRunner::run(const Context& context, const step::Locate& locate, Rows x, Rows out) const {
  context.for_each_row(out.count, [&](int patch, int thread) {
    if (out.data != x.data) std::copy_n(x[patch], x.width, out[patch]);
    for (const TableTap& tap : position_taps(locate.side, locate.square, grid_, patch)) {
      if (tap.weight == 0) continue;
      context.matrices[locate.matrix].read_row(tap.row, threads_[thread].row);
      context.kernels.combine(out[patch], threads_[thread].row, tap.weight, 1, out.width, out[patch]);
    }
  });
}

void PictureRunner::run(const Context& context, const step::PatchAttention& attention, Rows qkv,
                        Rows out) const {
  const PatchRope rope(attention, grid_);
  const int64_t size = attention.head_size;
  const int spans = ceil_div(patches(), kPatchSpan);
  // `part` is 0 for queries, 1 for keys and 2 for values.
  const auto prepare = [&](int part, const Norm& norm, int patch, int head, float* to) {
    context.normalize(norm, qkv[patch] + part * out.width + head * size, attention.head_size, to);
    if (part < 2) rope.rotate(context.kernels, patch, to);
  };

  context.pool.run(attention.heads * spans, [&](int task, int thread) {
    const int first = task % spans * kPatchSpan;
    const int64_t at = task * size * kPatchSpan;
    float* value = threads_[thread].row;
    for (int k = 0; k < std::min(kPatchSpan, patches() - first); ++k) {
      prepare(1, attention.key_norm, first + k, task / spans, head_keys_ + at + k * size);
      prepare(2, attention.value_norm, first + k, task / spans, value);
      for (int64_t i = 0; i < size; ++i) head_values_[at + i * kPatchSpan + k] = value[i];
    }
  });

  const int tiles = ceil_div(patches(), kPanelWidth);
  context.pool.run(attention.heads * tiles, [&](int task, int thread) {
    const ThreadScratch& scratch = threads_[thread];
    const int head = task / tiles;
    const int first = task % tiles * kPanelWidth;
    const int count = std::min(kPanelWidth, patches() - first);
    for (int q = 0; q < kPanelWidth; ++q) {
      // Spare lanes repeat the last query.
      if (q < count) prepare(0, attention.query_norm, first + q, head, scratch.row);
      for (int64_t i = 0; i < size; ++i)
        scratch.queries[i * kPanelWidth + q] = scratch.row[i] * attention.scale;
    }
    const int64_t at = head * size * spans * kPatchSpan;
    context.kernels.attend_patches({scratch.queries, head_keys_ + at, head_values_ + at, attention.head_size,
                                    patches(), scratch.results});
    for (int q = 0; q < count; ++q) {
      float* result = out[first + q] + head * size;
      for (int64_t i = 0; i < size; ++i) result[i] = scratch.results[i * kPanelWidth + q];
    }
  });
}

}  // namespace ingot::cpu
