#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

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
    return slots_[probe(hash, equals)];
  }

  /// Adds `element`, in place of any that equals it.
  template <class Equals>
  void assign(uint64_t hash, Equals equals, size_t element) {
    slots_[probe(hash, equals)] = static_cast<int32_t>(element);
  }

 private:
  template <class Equals>
  size_t probe(uint64_t hash, Equals equals) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = hash & mask;
    while (slots_[slot] != absent && !equals(slots_[slot])) slot = (slot + 1) & mask;
    return slot;
  }

  std::vector<int32_t> slots_;
};

}  // namespace ingot::tokenizing
