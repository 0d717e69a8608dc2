// Where each number of a row lies in its strip, as `Panel` describes it. GPU kernels read through this too.
#pragma once

#include <array>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {

/// Where the low or the high part of a step's codes lies among the words of a block.
struct CodePart {
  int word;
  int shift;
  uint32_t mask;
  int place;  // in the code
};

constexpr std::array<CodePart, 2> parts_of(int bits, int step) {
  const int low = low_bits(bits);
  const auto part = [&](int width, int place) {
    const int first_word = width > 0 ? place : 0;
    return CodePart{first_word + step * width / 8, step * width % 8, 0x01010101U * ((1U << width) - 1),
                    first_word};
  };
  return {part(low, 0), part(bits - low, low)};
}

/// Places are in bytes from the start of a strip, and `lane` is a row's number in it.
struct StripLayout {
  WeightFormat format;
  InputForm input = InputForm::floats;
  int width = 0;            // in rows
  int64_t scale_bytes = 0;  // of a row, with its offsets, padding or factor
  int64_t bytes = 0;

  /// Where a row's value lies in each run of floats.
  constexpr int float_place(int lane) const {
    const int half = width / 2;
    return format.type == FloatType::bf16 ? lane % half * 2 + lane / half : lane;
  }
  /// Of the row's floats, which are its values, or its scales with any offsets between them.
  constexpr int64_t float_at(int lane, int64_t index) const {
    if (input == InputForm::split) return 2 * (2 * (index / 2 * width + lane) + index % 2);
    return size_of(format.type) * (index * width + float_place(lane));
  }
  constexpr int64_t scale_byte_at(int lane, int64_t group) const { return group * width + lane; }
  constexpr int64_t codes_at() const { return scale_bytes * width; }
  constexpr int64_t factor_at(int lane) const { return codes_at() + int64_t{sizeof(float)} * (lane - width); }

  constexpr int code(const std::byte* strip, int lane, int column) const {
    const std::byte* codes = strip + codes_at();
    if (input == InputForm::floats) return static_cast<int>(codes[column * width + lane]);
    uint32_t code = 0;
    for (const CodePart& part : parts_of(format.bits, column % kBlock / 4)) {
      const int word = (column / kBlock * format.bits + part.word) * width + lane;
      code |= (static_cast<uint32_t>(codes[4 * word + column % 4]) >> part.shift & part.mask) << part.place;
    }
    return static_cast<int>(code);
  }
};

}  // namespace ingot::cpu
