#include "engine/recent_pictures.hpp"

#include <algorithm>

#include "image/digest.hpp"

namespace ingot {
namespace {

constexpr int64_t kKeptBytes = int64_t{128} << 20;
constexpr int kBudgetParts = 16;  // of which one is kept at most
constexpr size_t kKeptImages = 256;

}  // namespace

RecentPictures::RecentPictures(int64_t budget_bytes, int64_t most_decoding_pixels)
    : most_bytes_(std::min(budget_bytes / kBudgetParts, kKeptBytes)),
      most_decoding_pixels_(most_decoding_pixels) {}

std::vector<PromptImage> RecentPictures::get(const Image& image, const Framing& framing,
                                             const CacheScope& scope) {
  const Size stored = measure_image(image.bytes());
  // Rows are resized first, so on its way to a square, a thin image can grow far beyond its own size.
  const int64_t widened = int64_t{framing.first.value_or(framing.size).width} * stored.height;
  const int64_t pixels = std::max(stored.pixels(), std::min(widened, most_decoding_pixels_));
  std::unique_lock lock(mutex_);
  for (;;) {
    if (const Entry* known = find(image, framing, scope)) return known->results;
    if (decoding_pixels_ + pixels <= most_decoding_pixels_) break;
    decoded_.wait(lock);
  }
  decoding_pixels_ += pixels;
  const auto finish = [&] {
    lock.lock();
    decoding_pixels_ -= pixels;
    decoded_.notify_all();
  };
  lock.unlock();
  std::vector<PromptImage> results;
  try {
    for (Picture& picture : cut_pictures(decode_image(image.bytes()), framing)) {
      const auto shared = std::make_shared<const Picture>(std::move(picture));
      results.push_back({.picture = shared, .digest = digest_of(*shared)});
    }
  } catch (...) {
    finish();
    throw;
  }
  finish();
  if (find(image, framing, scope) == nullptr) keep({image, scope, framing, results});
  return results;
}

const RecentPictures::Entry* RecentPictures::find(const Image& image, const Framing& framing,
                                                  const CacheScope& scope) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.scope == scope && entry.framing == framing && entry.image.bytes() == image.bytes();
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return &*found;
}

void RecentPictures::keep(Entry entry) {
  if (entry.bytes() > most_bytes_) return;
  kept_bytes_ += entry.bytes();
  entries_.push_front(std::move(entry));
  while (kept_bytes_ > most_bytes_ || entries_.size() > kKeptImages) {
    kept_bytes_ -= entries_.back().bytes();
    entries_.pop_back();
  }
}

}  // namespace ingot
