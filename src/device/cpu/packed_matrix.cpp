#include "device/cpu/packed_matrix.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/fail.hpp"

namespace ingot::cpu {
namespace {

constexpr int kSteps = kBlock / 4;
/// What a thread reads at once, and what all of them pack between two reports of progress.
constexpr int64_t kTaskBytes = 256 << 10;
constexpr int64_t kRoundBytes = 64 << 20;

int64_t packed_row_bytes(const Weight& weight) {
  return weight.row_bytes() + int64_t{2} * weight.groups_per_row() * size_of(weight.format().type);
}

/// Where the low or the high part of a step's codes lies among the words of a block.
struct CodePart {
  int word;
  int shift;
  uint32_t mask;
  int place;  // in the code
};

std::array<CodePart, 2> parts_of(int bits, int step) {
  const int low = static_cast<int>(std::bit_floor(static_cast<unsigned>(bits)));
  const auto part = [&](int width, int place) {
    const int first_word = width > 0 ? place : 0;
    return CodePart{first_word + step * width / 8, step * width % 8, 0x01010101U * ((1U << width) - 1),
                    first_word};
  };
  return {part(low, 0), part(bits - low, low)};
}

/// Moves nibbles 0 to 3 to the low half of each byte, and 4 to 7 to the high half.
uint32_t interleave_nibbles(uint32_t word) {
  uint32_t moved = (word ^ (word >> 8)) & 0x0000ff00;
  word ^= moved | (moved << 8);
  moved = (word ^ (word >> 4)) & 0x00f000f0;
  return word ^ (moved | (moved << 4));
}

/// Rewrites the bit stream of one row as the words of its blocks.
void arrange_codes(const std::byte* stream, int bits, std::vector<uint32_t>& words) {
  if (bits == 4 || bits == 8) {
    std::memcpy(words.data(), stream, words.size() * 4);
    if (bits == 4) std::transform(words.begin(), words.end(), words.begin(), interleave_nibbles);
    return;
  }
  std::fill(words.begin(), words.end(), 0);
  std::vector<uint32_t> steps(words.size() / bits * kSteps);
  unpack_codes(stream, bits, std::ssize(steps) * 4, reinterpret_cast<uint8_t*>(steps.data()));
  for (int step = 0; step < kSteps; ++step) {
    for (const CodePart& part : parts_of(bits, step)) {
      for (size_t block = 0; block < steps.size() / kSteps; ++block) {
        words[block * bits + part.word] |= (steps[block * kSteps + step] >> part.place & part.mask)
                                           << part.shift;
      }
    }
  }
}

template <int Size>
void copy_strided(const std::byte* from, int64_t from_step, int64_t count, std::byte* to, int64_t to_step) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step * Size, from + i * from_step * Size, Size);
}

/// Steps count elements, of 2 or 4 bytes.
void copy_strided(int size, const void* from, int64_t from_step, int64_t count, void* to, int64_t to_step) {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  if (size == 2) {
    copy_strided<2>(source, from_step, count, target, to_step);
  } else {
    copy_strided<4>(source, from_step, count, target, to_step);
  }
}

}  // namespace

PackedMatrix::PackedMatrix(const Weight& weight, int lanes, std::byte* data)
    : data_(data),
      rows_(weight.rows()),
      columns_(weight.columns()),
      groups_(weight.groups_per_row()),
      format_(weight.format()),
      lanes_(lanes),
      strip_bytes_(strip_width() * packed_row_bytes(weight)) {}

int64_t PackedMatrix::bytes_for(const Weight& weight) {
  return round_up(int64_t{weight.rows()}, kPanelWidth) * packed_row_bytes(weight);
}

Panel PackedMatrix::panel(int index) const {
  return {strip_of(index * kPanelWidth), strip_bytes_, columns_, format_.type, format_.bits, format_.group};
}

std::byte* PackedMatrix::floats_of(int row) const {
  const int lane = row % strip_width();
  const int64_t place = format_.type == FloatType::bf16 ? lane % lanes_ * 2 + lane / lanes_ : lane;
  return strip_of(row) + place * size_of(format_.type);
}

std::byte* PackedMatrix::words_of(int row) const {
  return strip_of(row) + int64_t{2} * groups_ * strip_width() * size_of(format_.type) +
         int64_t{4} * (row % strip_width());
}

void PackedMatrix::pack(int first, int count, const WeightRows& source) const {
  const int size = size_of(format_.type);
  const int64_t width = strip_width();
  std::vector<uint32_t> words(int64_t{columns_} / kBlock * format_.bits);
  for (int64_t i = 0; i < count; ++i) {
    const int row = first + static_cast<int>(i);
    if (!quantized()) {
      copy_strided(size, &source.data[i * columns_ * size], 1, columns_, floats_of(row), width);
      continue;
    }
    copy_strided(size, &source.scales[i * groups_ * size], 1, groups_, floats_of(row), 2 * width);
    copy_strided(size, &source.offsets[i * groups_ * size], 1, groups_, floats_of(row) + width * size,
                 2 * width);
    arrange_codes(&source.data[i * words.size() * 4], format_.bits, words);
    copy_strided(4, words.data(), 1, std::ssize(words), words_of(row), width);
  }
}

void PackedMatrix::read_row(int row, float* out) const {
  const int size = size_of(format_.type);
  const int64_t count = quantized() ? 2 * groups_ : columns_;
  std::vector<std::byte> floats(count * size);
  copy_strided(size, floats_of(row), strip_width(), count, floats.data(), 1);
  if (!quantized()) return to_floats(format_.type, floats.data(), count, out);

  std::vector<float> affine(count);  // the scale and the offset of each group
  to_floats(format_.type, floats.data(), count, affine.data());
  std::vector<uint32_t> words(int64_t{columns_} / kBlock * format_.bits);
  copy_strided(4, words_of(row), strip_width(), std::ssize(words), words.data(), 1);
  for (int step = 0; step < kSteps; ++step) {
    const auto parts = parts_of(format_.bits, step);
    for (int64_t column = 4 * step; column < columns_; column += kBlock) {
      const uint32_t* block = &words[column / kBlock * format_.bits];
      const float* group = &affine[column / format_.group * 2];
      uint32_t codes = 0;
      for (const CodePart& part : parts) codes |= (block[part.word] >> part.shift & part.mask) << part.place;
      for (int i = 0; i < 4; ++i)
        out[column + i] = static_cast<float>(codes >> 8 * i & 0xff) * group[0] + group[1];
    }
  }
}

int64_t PackedWeights::bytes_for(const std::vector<WeightPtr>& weights) {
  int64_t bytes = 0;
  for (const WeightPtr& weight : weights) bytes += PackedMatrix::bytes_for(*weight);
  return bytes;
}

PackedWeights::PackedWeights(const std::vector<WeightPtr>& weights, int lanes, ThreadPool& pool,
                             const Monitor& monitor)
    : memory_(bytes_for(weights)) {
  struct Task {
    size_t matrix;
    int first;
    int count;
  };
  std::vector<Task> tasks;
  std::vector<WeightRows> buffers(pool.size());
  Progress progress{.stage = Progress::Stage::load, .total = bytes_for(weights)};
  int64_t queued = 0;
  const auto run_round = [&] {
    pool.run(static_cast<int>(tasks.size()), [&](int index, int thread) {
      const Task& task = tasks[index];
      weights[task.matrix]->read(task.first, task.count, buffers[thread]);
      matrices_[task.matrix].pack(task.first, task.count, buffers[thread]);
    });
    tasks.clear();
    progress.done = queued;
    report(monitor, progress);
  };

  report(monitor, progress);
  for (const WeightPtr& weight : weights) {
    matrices_.emplace_back(*weight, lanes, memory_.data() + queued);
    const int64_t row_bytes = packed_row_bytes(*weight);
    const auto task_rows = static_cast<int>(round_up(ceil_div(kTaskBytes, row_bytes), kPanelWidth));
    for (int first = 0; first < weight->rows(); first += task_rows) {
      if (queued - progress.done >= kRoundBytes) run_round();
      tasks.push_back({matrices_.size() - 1, first, std::min(task_rows, weight->rows() - first)});
      queued += round_up(tasks.back().count, kPanelWidth) * row_bytes;
    }
  }
  run_round();
}

}  // namespace ingot::cpu
