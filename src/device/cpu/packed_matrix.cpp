#include "device/cpu/packed_matrix.hpp"

#include <algorithm>
#include <array>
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

InputForm input_form(const Kernels& kernels, const Weight& weight) {
  const WeightFormat& format = weight.format();
  if (takes_int8(format)) {
    // It raises the perplexity by 0.2 to 0.4%, which more bits than 4 would not hide.
    const bool suits_wide = format.affine() && format.bits == 4 && format.group >= 2 * kBlock;
    return suits_wide && kernels.matrix.multiply_wide != nullptr ? InputForm::wide_int8 : InputForm::int8;
  }
  const bool suits_tiles =
      !format.quantized() && format.type == FloatType::bf16 && weight.columns() % kBlock == 0;
  return suits_tiles && kernels.matrix.multiply_pairs != nullptr ? InputForm::split : InputForm::floats;
}

InputForm input_form(const Kernels& kernels, const Stack& stack) {
  return stack.by_vectors ? InputForm::floats : input_form(kernels, *stack.weight);
}

PackedMatrix::PackedMatrix(const Stack& stack, const Kernels& kernels, std::byte* data)
    : data_(data),
      rows_(stack.rows()),
      columns_(stack.weight->columns()),
      groups_(stack.weight->groups_per_row()),
      layout_{stack.weight->format(), input_form(kernels, stack), 2 * kernels.lanes,
              packed_scale_bytes(*stack.weight), packed_row_bytes(*stack.weight) * 2 * kernels.lanes} {}

int64_t PackedMatrix::bytes_for(const Stack& stack) {
  return stack.count * round_up(int64_t{stack.rows()}, kPanelWidth) * packed_row_bytes(*stack.weight);
}

Panel PackedMatrix::panel(int index) const {
  const int columns = layout_.format.quantized() ? round_up(columns_, kBlock) : columns_;
  return {strip_of(index * kPanelWidth), layout_.bytes, columns, layout_.format};
}

void PackedMatrix::pack(int panel, int count, const WeightRows& source) const {
  const WeightFormat& format = layout_.format;
  const int size = size_of(format.type);
  const int64_t width = layout_.width;
  const int64_t row_bytes = int64_t{columns_} * (format.quantized() ? format.bits : 8 * size) / 8;
  const std::vector<std::byte> zeros(count % width != 0 ? row_bytes : 0);
  std::vector<const std::byte*> rows(width);
  std::vector<uint32_t> words;
  for (int first = 0; first < count; first += layout_.width) {
    std::byte* strip = strip_of(panel * kPanelWidth + first);
    std::byte* codes = strip + layout_.codes_at();
    const auto point_at = [&](const std::vector<std::byte>& part, int64_t stride, bool floats) {
      for (int lane = 0; lane < width; ++lane)
        rows[floats ? layout_.float_place(lane) : lane] =
            first + lane < count ? &part[(first + lane) * stride] : zeros.data();
    };
    const auto pack_floats = [&](const std::vector<std::byte>& part, int values, std::byte* to, int runs) {
      point_at(part, int64_t{values} * size, true);
      (size == 2 ? transpose<uint16_t> : transpose<uint32_t>)(rows, values, to, runs * width * size, {});
    };
    if (input() == InputForm::split) {
      point_at(source.data, row_bytes, false);
      transpose<uint32_t>(rows, columns_ / 2, codes, 4 * width);
      continue;
    }
    if (!format.quantized()) {
      pack_floats(source.data, columns_, strip, 1);
      continue;
    }
    if (format.has_byte_scales()) {
      point_at(source.scales, groups_, false);
      transpose<uint8_t>(rows, groups_, strip, width);
      if (format.has_factors) {
        std::memcpy(strip + layout_.factor_at(0), &source.factors[first * sizeof(float)],
                    std::min(count - first, layout_.width) * sizeof(float));
      }
    } else {
      pack_floats(source.scales, groups_, strip, format.affine() ? 2 : 1);
      if (format.affine()) pack_floats(source.offsets, groups_, strip + width * size, 2);
    }
    point_at(source.data, row_bytes, false);
    const int64_t row_words = row_bytes / 4;
    if (input() == InputForm::floats) {
      transpose<uint8_t>(rows, columns_, codes, width);
    } else if (format.bits == 4) {
      transpose<uint32_t>(rows, row_words, codes, 4 * width, kInterleaveNibbles);
    } else {
      words.resize(format.bits == 8 ? 0 : width * row_words);
      for (int lane = 0; lane < width && !words.empty(); ++lane) {
        arrange_codes(rows[lane], format.bits, std::span(words).subspan(lane * row_words, row_words));
        rows[lane] = reinterpret_cast<const std::byte*>(&words[lane * row_words]);
      }
      transpose<uint32_t>(rows, row_words, codes, 4 * width);
    }
  }
}

void PackedMatrix::copy_panel(int from, int to) const {
  std::copy(strip_of(from * kPanelWidth), strip_of((from + 1) * kPanelWidth), strip_of(to * kPanelWidth));
}

void PackedMatrix::read_floats(int row, int count, float* out) const {
  const FloatType type = layout_.format.type;
  const bool in_pairs = input() == InputForm::split;
  std::vector<std::byte> stored(int64_t{count} * size_of(type));
  (size_of(type) == 2 && !in_pairs
       ? copy_strided<2>
       : copy_strided<4>)(strip_of(row) + layout_.float_at(row % layout_.width, 0), layout_.width,
                          in_pairs ? count / 2 : count, stored.data());
  to_floats(type, stored.data(), count, out);
}

void PackedMatrix::read_row(int row, float* out) const {
  const WeightFormat& format = layout_.format;
  if (!format.quantized()) return read_floats(row, columns_, out);

  const std::byte* strip = strip_of(row);
  const int lane = row % layout_.width;
  const int runs = format.affine() ? 2 : 1;
  std::vector<float> lines(int64_t{runs} * groups_);  // the scale of each group, and its offset
  if (!format.has_byte_scales()) read_floats(row, runs * groups_, lines.data());
  const std::array<float, 256> levels = levels_of(format);
  float factor = 1;
  if (format.has_factors) std::memcpy(&factor, strip + layout_.factor_at(lane), sizeof factor);
  for (int64_t g = 0, column = 0; g < groups_; ++g) {
    const float scale =
        format.has_byte_scales()
            ? factor * scale_of(format.codec, static_cast<uint8_t>(strip[layout_.scale_byte_at(lane, g)]))
            : lines[runs * g];
    const float offset = format.affine() ? lines[2 * g + 1] : 0;
    for (; column < (g + 1) * format.group; ++column)
      out[column] = levels[layout_.code(strip, lane, static_cast<int>(column))] * scale + offset;
  }
}

int64_t PackedWeights::bytes_for(const std::vector<Stack>& stacks) {
  int64_t bytes = 0;
  for (const Stack& stack : stacks) bytes += PackedMatrix::bytes_for(stack);
  return bytes;
}

PackedWeights::PackedWeights(const std::vector<Stack>& stacks, const Kernels& kernels, ThreadPool& pool,
                             const Monitor& monitor)
    : bytes_(bytes_for(stacks)), memory_(bytes_) {
  struct Task {
    size_t stack;
    int panel;   // the first
    int panels;  // all in one matrix
    int period;  // if set, they repeat the stack's first so many
  };
  std::vector<Task> tasks;
  std::vector<WeightRows> buffers(pool.size());
  Progress progress{.stage = Progress::Stage::load, .total = bytes_};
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
    const int panels = matrices_.emplace_back(stack, kernels, memory_.data() + queued).panels();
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
