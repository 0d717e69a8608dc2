#include "device/cpu/packed_matrix.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/fail.hpp"
#include "device/cpu/transpose.hpp"

namespace ingot::cpu {
namespace {

constexpr int kSteps = kBlock / 4;
/// What a thread reads at once, and what all of them pack between two reports of progress.
constexpr int64_t kTaskBytes = 256 << 10;
constexpr int64_t kRoundBytes = 64 << 20;
/// Of a weight whose values mean nothing, only this much is made up, and the rest repeats it.
constexpr int64_t kPlaceholderBytes = 8 << 20;

int64_t packed_scale_bytes(const Weight& weight) {
  if (weight.format().affine()) return 2 * weight.scale_bytes();
  return round_up(weight.scale_bytes(), kScaleRun) + weight.factor_bytes();
}

int64_t packed_row_bytes(const Weight& weight) {
  if (!weight.format().quantized()) return weight.row_bytes();
  return packed_scale_bytes(weight) + round_up(int64_t{weight.columns()}, kBlock) * weight.format().bits / 8;
}

/// Where the low or the high part of a step's codes lies among the words of a block.
struct CodePart {
  int word;
  int shift;
  uint32_t mask;
  int place;  // in the code
};

constexpr std::array<CodePart, 2> parts_of(int bits, int step) {
  const int low = static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)));
  const auto part = [&](int width, int place) {
    const int first_word = width > 0 ? place : 0;
    return CodePart{first_word + step * width / 8, step * width % 8, 0x01010101U * ((1U << width) - 1),
                    first_word};
  };
  return {part(low, 0), part(bits - low, low)};
}

/// Moves nibbles 0 to 3 to the low half of each byte, and 4 to 7 to the high half.
constexpr auto kInterleaveNibbles = [](auto word) {
  auto moved = (word ^ (word >> 8)) & 0x0000ff00;
  word ^= moved | (moved << 8);
  moved = (word ^ (word >> 4)) & 0x00f000f0;
  return word ^ (moved | (moved << 4));
};

template <int Bits>
void arrange_steps(const uint32_t* steps, std::span<uint32_t> words) {
  for (size_t start = 0; start < words.size(); start += Bits, steps += kSteps) {
    std::array<uint32_t, Bits> block{};
#pragma GCC unroll 8
    for (int step = 0; step < kSteps; ++step) {
      for (const CodePart& part : parts_of(Bits, step))
        block[part.word] |= (steps[step] >> part.place & part.mask) << part.shift;
    }
    std::ranges::copy(block, &words[start]);
  }
}

/// Rewrites the bit stream of one row as the words of its blocks.
void arrange_codes(const std::byte* stream, int bits, std::span<uint32_t> words) {
  std::vector<uint32_t> steps(words.size() / bits * kSteps);
  unpack_codes(stream, bits, std::ssize(steps) * 4, reinterpret_cast<uint8_t*>(steps.data()));
  const auto arrange = bits == 2   ? arrange_steps<2>
                       : bits == 3 ? arrange_steps<3>
                       : bits == 5 ? arrange_steps<5>
                                   : arrange_steps<6>;
  arrange(steps.data(), words);
}

/// Gathers `count` elements that lie `step` elements apart.
template <int Size>
void copy_strided(const std::byte* from, int64_t step, int64_t count, void* to) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(static_cast<std::byte*>(to) + i * Size, from + i * step * Size, Size);
}

}  // namespace

PackedMatrix::PackedMatrix(const Stack& stack, int lanes, std::byte* data)
    : data_(data),
      rows_(stack.rows()),
      columns_(stack.weight->columns()),
      groups_(stack.weight->groups_per_row()),
      format_(stack.weight->format()),
      lanes_(lanes),
      scale_bytes_(packed_scale_bytes(*stack.weight)),
      strip_bytes_(strip_width() * packed_row_bytes(*stack.weight)) {}

int64_t PackedMatrix::bytes_for(const Stack& stack) {
  return stack.count * round_up(int64_t{stack.rows()}, kPanelWidth) * packed_row_bytes(*stack.weight);
}

Panel PackedMatrix::panel(int index) const {
  const int columns = format_.quantized() ? round_up(columns_, kBlock) : columns_;
  return {strip_of(index * kPanelWidth), strip_bytes_, columns, format_};
}

int PackedMatrix::float_place(int lane) const {
  return format_.type == FloatType::bf16 ? lane % lanes_ * 2 + lane / lanes_ : lane;
}

std::byte* PackedMatrix::floats_of(int row) const {
  return strip_of(row) + int64_t{float_place(row % strip_width())} * size_of(format_.type);
}

std::byte* PackedMatrix::codes_of(int row) const {
  const int64_t size = takes_int8() ? 4 : 1;
  return strip_of(row) + scale_bytes_ * strip_width() + size * (row % strip_width());
}

std::byte* PackedMatrix::factor_of(int row) const {
  return codes_of(row) - sizeof(float) * strip_width();
}

void PackedMatrix::pack(int panel, int count, const WeightRows& source) const {
  const int size = size_of(format_.type);
  const int64_t width = strip_width();
  const int64_t row_bytes = int64_t{columns_} * (format_.quantized() ? format_.bits : 8 * size) / 8;
  const std::vector<std::byte> zeros(count % width != 0 ? row_bytes : 0);
  std::vector<const std::byte*> rows(width);
  std::vector<uint32_t> words;
  for (int first = 0; first < count; first += strip_width()) {
    const int row = panel * kPanelWidth + first;
    const auto point_at = [&](const std::vector<std::byte>& part, int64_t stride, bool floats) {
      for (int lane = 0; lane < width; ++lane)
        rows[floats ? float_place(lane) : lane] =
            first + lane < count ? &part[(first + lane) * stride] : zeros.data();
    };
    const auto pack_floats = [&](const std::vector<std::byte>& part, int values, std::byte* to, int runs) {
      point_at(part, int64_t{values} * size, true);
      (size == 2 ? transpose<uint16_t> : transpose<uint32_t>)(rows, values, to, runs * width * size, {});
    };
    if (!format_.quantized()) {
      pack_floats(source.data, columns_, floats_of(row), 1);
      continue;
    }
    if (format_.has_byte_scales()) {
      point_at(source.scales, groups_, false);
      transpose<uint8_t>(rows, groups_, scale_bytes_of(row), width);
      if (format_.has_factors) {
        std::memcpy(factor_of(row), &source.factors[first * sizeof(float)],
                    std::min(count - first, strip_width()) * sizeof(float));
      }
    } else {
      pack_floats(source.scales, groups_, floats_of(row), format_.affine() ? 2 : 1);
      if (format_.affine()) pack_floats(source.offsets, groups_, floats_of(row) + width * size, 2);
    }
    point_at(source.data, row_bytes, false);
    const int64_t row_words = row_bytes / 4;
    if (!takes_int8()) {
      transpose<uint8_t>(rows, columns_, codes_of(row), width);
    } else if (format_.bits == 4) {
      transpose<uint32_t>(rows, row_words, codes_of(row), 4 * width, kInterleaveNibbles);
    } else {
      words.resize(format_.bits == 8 ? 0 : width * row_words);
      for (int lane = 0; lane < width && !words.empty(); ++lane) {
        arrange_codes(rows[lane], format_.bits, std::span(words).subspan(lane * row_words, row_words));
        rows[lane] = reinterpret_cast<const std::byte*>(&words[lane * row_words]);
      }
      transpose<uint32_t>(rows, row_words, codes_of(row), 4 * width);
    }
  }
}

void PackedMatrix::copy_panel(int from, int to) const {
  std::copy(strip_of(from * kPanelWidth), strip_of((from + 1) * kPanelWidth), strip_of(to * kPanelWidth));
}

std::vector<uint8_t> PackedMatrix::read_codes(int row) const {
  std::vector<uint8_t> codes(round_up(columns_, kBlock));
  if (!takes_int8()) {
    copy_strided<1>(codes_of(row), strip_width(), columns_, codes.data());
    return codes;
  }
  std::vector<uint32_t> words(codes.size() / kBlock * format_.bits);
  copy_strided<4>(codes_of(row), strip_width(), std::ssize(words), words.data());
  for (int step = 0; step < kSteps; ++step) {
    const auto parts = parts_of(format_.bits, step);
    for (int64_t column = int64_t{4} * step; column < columns_; column += kBlock) {
      const uint32_t* block = &words[column / kBlock * format_.bits];
      uint32_t four = 0;
      for (const CodePart& part : parts) four |= (block[part.word] >> part.shift & part.mask) << part.place;
      std::memcpy(&codes[column], &four, 4);
    }
  }
  return codes;
}

void PackedMatrix::read_row(int row, float* out) const {
  const auto read_values = [&](int count, float* values) {
    std::vector<std::byte> stored(int64_t{count} * size_of(format_.type));
    (size_of(format_.type) == 2 ? copy_strided<2> : copy_strided<4>)(floats_of(row), strip_width(), count,
                                                                     stored.data());
    to_floats(format_.type, stored.data(), count, values);
  };
  if (!format_.quantized()) return read_values(columns_, out);

  const int runs = format_.affine() ? 2 : 1;
  std::vector<float> lines(int64_t{runs} * groups_);  // the scale of each group, and its offset
  if (!format_.has_byte_scales()) read_values(runs * groups_, lines.data());
  const std::vector<uint8_t> codes = read_codes(row);
  const std::array<float, 256> levels = levels_of(format_);
  float factor = 1;
  if (format_.has_factors) std::memcpy(&factor, factor_of(row), sizeof factor);
  for (int64_t g = 0; g < groups_; ++g) {
    const float scale =
        format_.has_byte_scales()
            ? factor * scale_of(format_.codec, static_cast<uint8_t>(scale_bytes_of(row)[g * strip_width()]))
            : lines[runs * g];
    const float offset = format_.affine() ? lines[2 * g + 1] : 0;
    for (int64_t i = g * format_.group; i < (g + 1) * format_.group; ++i)
      out[i] = levels[codes[i]] * scale + offset;
  }
}

int64_t PackedWeights::bytes_for(const std::vector<Stack>& stacks) {
  int64_t bytes = 0;
  for (const Stack& stack : stacks) bytes += PackedMatrix::bytes_for(stack);
  return bytes;
}

PackedWeights::PackedWeights(const std::vector<Stack>& stacks, int lanes, ThreadPool& pool,
                             const Monitor& monitor)
    : memory_(bytes_for(stacks)) {
  struct Task {
    size_t stack;
    int panel;   // the first
    int panels;  // all in one matrix
    int period;  // if set, they repeat the stack's first so many
  };
  std::vector<Task> tasks;
  std::vector<WeightRows> buffers(pool.size());
  Progress progress{.stage = Progress::Stage::load, .total = bytes_for(stacks)};
  int64_t queued = 0;
  const auto run_round = [&] {
    pool.run(static_cast<int>(tasks.size()), [&](int index, int thread) {
      const auto [stack, panel, panels, period] = tasks[index];
      const PackedMatrix& matrix = matrices_[stack];
      if (period > 0) {
        for (int to = panel; to < panel + panels; ++to) matrix.copy_panel(to % period, to);
        return;
      }
      const int first = panel % matrix.panels() * kPanelWidth;
      const int count = std::min(panels * kPanelWidth, matrix.rows() - first);
      stacks[stack].weight->read(panel / matrix.panels() * matrix.rows() + first, count, buffers[thread]);
      matrix.pack(panel, count, buffers[thread]);
    });
    tasks.clear();
    progress.done = queued;
    report(monitor, progress);
  };

  report(monitor, progress);
  for (const Stack& stack : stacks) {
    const int panels = matrices_.emplace_back(stack, lanes, memory_.data() + queued).panels();
    const int64_t panel_bytes = kPanelWidth * packed_row_bytes(*stack.weight);
    const auto task_panels = static_cast<int>(ceil_div(kTaskBytes, panel_bytes));
    int period = 0;
    for (int panel = 0; panel < stack.count * panels; panel += tasks.back().panels) {
      if (period == 0 && stack.weight->placeholder_spread() && panel * panel_bytes >= kPlaceholderBytes)
        period = panel;
      if (queued - progress.done >= kRoundBytes || (period > 0 && period == panel)) run_round();
      tasks.push_back({matrices_.size() - 1, panel, std::min(task_panels, panels - panel % panels), period});
      queued += tasks.back().panels * panel_bytes;
    }
  }
  run_round();
}

}  // namespace ingot::cpu
