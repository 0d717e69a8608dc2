// Turns rows into columns, 16 bytes at a time, in vectors that every processor has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <utility>

namespace ingot::cpu {

/// Alternates the elements of `a` and `b`, from element `First` on.
template <int First, class Vector, int... Lane>
Vector zip(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * sizeof...(Lane))...);
}

/// Writes element i of every row side by side, at `to + i * to_step`, for each i below `count`. Each passes
/// `change`, which must take a vector of them too. The writes go in order, since they are to fresh memory.
template <class T, class Change = std::identity>
void transpose(std::span<const std::byte* const> rows, int64_t count, std::byte* to, int64_t to_step,
               Change change = {}) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr int kSide = 16 / sizeof(T);
  constexpr auto kLanes = std::make_integer_sequence<int, kSide>();
  int64_t i = 0;
  for (; rows.size() % kSide == 0 && i + kSide <= count; i += kSide) {
    for (size_t first = 0; first < rows.size(); first += kSide) {
      Vector square[kSide];
      for (int r = 0; r < kSide; ++r) std::memcpy(&square[r], rows[first + r] + i * sizeof(T), 16);
#pragma GCC unroll 4
      for (int round = 1; round < kSide; round *= 2) {
        Vector zipped[kSide];
        for (int r = 0; r < kSide / 2; ++r) {
          zipped[2 * r] = zip<0>(square[r], square[r + kSide / 2], kLanes);
          zipped[2 * r + 1] = zip<kSide / 2>(square[r], square[r + kSide / 2], kLanes);
        }
        for (int r = 0; r < kSide; ++r) square[r] = zipped[r];
      }
      for (int r = 0; r < kSide; ++r) {
        const Vector changed = change(square[r]);
        std::memcpy(to + (i + r) * to_step + first * sizeof(T), &changed, 16);
      }
    }
  }
  for (; i < count; ++i) {
    for (size_t r = 0; r < rows.size(); ++r) {
      T element;
      std::memcpy(&element, rows[r] + i * sizeof(T), sizeof(T));
      element = change(element);
      std::memcpy(to + i * to_step + r * sizeof(T), &element, sizeof(T));
    }
  }
}

}  // namespace ingot::cpu
