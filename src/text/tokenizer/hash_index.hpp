#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/fail.hpp"

namespace ingot::tokenizing {

/// An open-addressed index into an array that the caller keeps. It takes a tenth of the memory of a standard
/// map, which matters with half a million merges.
class HashIndex {
 public:
  static constexpr int32_t absent = -1;

  explicit HashIndex(size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1), absent) {}

  /// The element with this hash for which `equals(element)` holds, or `absent`.
  template <class Equals>
  int32_t find(uint64_t hash, Equals equals) const {
    const size_t slot = probe(hash, equals);
    return slot == slots_.size() ? absent : slots_[slot];
  }

  /// Adds `element`, in place of any that equals it.
  template <class Equals>
  void assign(uint64_t hash, Equals equals, size_t element) {
    const size_t slot = probe(hash, equals);
    if (slot == slots_.size())
      fail(ErrorCode::bad_checkpoint, "entries pass the limit of {} hash collisions", max_probes);
    slots_[slot] = static_cast<int32_t>(element);
  }

 private:
  /// In a table that is half empty, chance gives so long a run once in 10^20 times. Design can.
  static constexpr size_t max_probes = 256;

  /// The slot that has the element or is free, or else the number of slots.
  template <class Equals>
  size_t probe(uint64_t hash, Equals equals) const {
    for (size_t step = 0; step < max_probes; ++step) {
      const size_t slot = (hash + step) & (slots_.size() - 1);
      if (slots_[slot] == absent || equals(slots_[slot])) return slot;
    }
    return slots_.size();
  }

  std::vector<int32_t> slots_;
};

}  // namespace ingot::tokenizing
