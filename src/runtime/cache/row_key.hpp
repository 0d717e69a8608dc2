#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <utility>

namespace ingot {

/// What the caches know a row by: its token, or for every row of an image, a negative number that stands for
/// that image alone.
using RowKey = int64_t;

/// Sequences share cached rows only if their scopes are equal. It is a digest, so that its size is fixed, and
/// is made of row keys, so that a prefix tree can hold it as the label of a node.
using CacheScope = std::array<RowKey, 4>;

/// Numbers images by their digests. No number is given twice, so two images never share one, however few
/// their rows. An image that is forgotten gets a new number, and only misses the cache.
class ImageKeys {
 public:
  using Digest = std::array<uint32_t, 8>;

  RowKey key_of(const Digest& digest) {
    if (const auto found = recent_.find(digest); found != recent_.end()) return found->second;
    const auto earlier = earlier_.find(digest);
    const RowKey key = earlier != earlier_.end() ? earlier->second : --last_;
    if (recent_.size() == kMostRecent) earlier_ = std::exchange(recent_, {});
    recent_[digest] = key;
    return key;
  }

 private:
  static constexpr size_t kMostRecent = 1 << 15;

  std::map<Digest, RowKey> recent_;
  std::map<Digest, RowKey> earlier_;  // what `recent_` held when it last filled up
  RowKey last_ = 0;
};

}  // namespace ingot
