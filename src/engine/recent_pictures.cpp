#include "engine/recent_pictures.hpp"

#include <algorithm>

#include "image/digest.hpp"
#include "image/resize.hpp"

namespace ingot {
namespace {

constexpr int64_t kKeptBytes = int64_t{128} << 20;
constexpr int kBudgetParts = 16;  // of which one is kept at most
constexpr size_t kKeptImages = 256;

}  // namespace

RecentPictures::RecentPictures(int64_t budget_bytes, int64_t most_decoding_pixels)
    : most_bytes_(std::min(budget_bytes / kBudgetParts, kKeptBytes)),
      most_decoding_pixels_(most_decoding_pixels) {}

PromptImage RecentPictures::get(const Image& image, Size size, const CacheScope& scope) {
  const int64_t pixels = measure_image(image.bytes()).pixels();
  std::unique_lock lock(mutex_);
  for (;;) {
    if (std::optional<PromptImage> known = find(image, size, scope)) return std::move(*known);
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
  PromptImage result;
  try {
    result.picture = std::make_shared<const Picture>(resize(decode_image(image.bytes()), size));
    result.digest = digest_of(*result.picture);
  } catch (...) {
    finish();
    throw;
  }
  finish();
  if (!find(image, size, scope)) keep({image, scope, result});
  return result;
}

std::optional<PromptImage> RecentPictures::find(const Image& image, Size size, const CacheScope& scope) {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    const Picture& picture = *entry.result.picture;
    return entry.scope == scope && Size{picture.width, picture.height} == size &&
           entry.image.bytes() == image.bytes();
  });
  if (found == entries_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found);
  return found->result;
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
