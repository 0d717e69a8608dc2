#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "image/decode.hpp"
#include "image/framing.hpp"
#include "ingot/image.hpp"
#include "runtime/request.hpp"

namespace ingot {

/// Decodes and resizes images, and keeps the latest, since every turn of a chat brings the earlier ones
/// again. Any number of threads may use it at once.
class RecentPictures {
 public:
  /// Keeps more or fewer by the memory that their model may take. Small files can hold large images, so
  /// threads wait rather than decode more than `most_decoding_pixels` together.
  explicit RecentPictures(int64_t budget_bytes, int64_t most_decoding_pixels = kMostImagePixels);

  /// The results have no positions. A hit shows in the time that this takes, so scopes share none.
  std::vector<PromptImage> get(const Image& image, const Framing& framing, const CacheScope& scope = {});

 private:
  struct Entry {
    Image image;
    CacheScope scope;
    Framing framing;
    std::vector<PromptImage> results;

    int64_t bytes() const { return std::ssize(image.bytes()) + framing.bytes(); }
  };

  const Entry* find(const Image& image, const Framing& framing, const CacheScope& scope);
  void keep(Entry entry);

  const int64_t most_bytes_;
  const int64_t most_decoding_pixels_;
  std::mutex mutex_;
  std::condition_variable decoded_;
  int64_t decoding_pixels_ = 0;  // of the images that threads are decoding now
  std::list<Entry> entries_;     // the latest first
  int64_t kept_bytes_ = 0;
};

}  // namespace ingot
