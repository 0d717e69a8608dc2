#include "runtime/prompt_images.hpp"

#include <algorithm>
#include <limits>

namespace ingot {

ImageLayout image_layout(const Plan& plan) {
  if (!plan.tower) return {};
  const auto sees_image = [](const Node& node) {
    const auto* attention = std::get_if<op::Attention>(&node.op);
    return attention != nullptr && attention->sees_image;
  };
  return {.shape = plan.tower->shape,
          .stages = plan.tower->stages(),
          .feature_width = plan.tower->feature_width(),
          .whole = std::any_of(plan.decoder.nodes.begin(), plan.decoder.nodes.end(), sees_image),
          .places = std::any_of(plan.ropes.begin(), plan.ropes.end(),
                                [](const Rope& rope) { return !rope.axes.empty(); })};
}

PromptImages::PromptImages(std::vector<PromptImage> images, const ImageLayout& layout) : layout_(layout) {
  int lag = 0;
  for (PromptImage& image : images) {
    const int rows = layout.shape.tokens(*image.picture);
    const int across = image.picture->width / layout.shape.token_pixels();
    const int end = image.position + rows + (image.has_breaks ? rows / across - 1 : 0);
    lag += rows - std::max(across, rows / across);
    images_.push_back({std::move(image), across, end, lag});
  }
}

void PromptImages::set_keys(std::span<RowKey> keys, ImageKeys& numbers) const {
  for (const Entry& image : images_) {
    std::fill(keys.begin() + image.position, keys.begin() + image.end, numbers.key_of(image.digest));
  }
}

std::map<RowKey, ImageKeys::Digest> PromptImages::digests(std::span<const RowKey> keys) const {
  std::map<RowKey, ImageKeys::Digest> found;
  for (const Entry& image : images_) found[keys[image.position]] = image.digest;
  return found;
}

bool PromptImages::covers(int position) const {
  const size_t index = first_from(position);
  return index < images_.size() && images_[index].position <= position;
}

int PromptImages::last_cut(int position) const {
  return layout_.whole && covers(position) ? images_[first_from(position)].position : position;
}

int PromptImages::next_cut(int position) const {
  return layout_.whole && covers(position) ? images_[first_from(position)].end : position + 1;
}

int PromptImages::encoded_until(int position) const {
  const size_t index = first_unencoded(position);
  return index < images_.size() ? std::max(images_[index].position, position)
                                : std::numeric_limits<int>::max();
}

const std::shared_ptr<const Picture>& PromptImages::next_picture(int position) const {
  return images_[first_unencoded(position)].picture;
}

bool PromptImages::advance(int position, Features features) {
  if (++stage_ < layout_.stages) return false;
  stage_ = 0;
  Entry& image = images_[first_unencoded(position)];
  image.features = std::move(features);
  held_rows_ += image.end - image.position;
  return true;
}

int PromptImages::credit(int position) const {
  int rows = 0;
  for (size_t index = first_from(position); index < images_.size(); ++index) {
    const Entry& image = images_[index];
    const int ahead = image.end - std::max(image.position, position);
    if (image.features.empty()) return (rows + ahead * stage_ / layout_.stages) / 2;
    rows += ahead;
  }
  return rows / 2;
}

void PromptImages::drop_features(int position) {
  for (size_t index = first_from(position); index > 0 && held_rows_ > 0; --index) {
    Entry& image = images_[index - 1];
    if (image.features.empty()) continue;
    image.features = {};
    held_rows_ -= image.end - image.position;
  }
}

void PromptImages::reset() {
  drop_features(std::numeric_limits<int>::max());
  stage_ = 0;
}

void PromptImages::describe(Segment& segment) const {
  const int end = segment.position + segment.length;
  if (empty() || end <= images_.front().position) return;
  for (size_t index = first_from(segment.position); index < images_.size(); ++index) {
    const Entry& image = images_[index];
    if (image.position >= end) break;
    const int length = image.has_breaks ? image.across : image.end - image.position;  // of a run
    int64_t before = 0;                                                               // rows of features
    for (int start = image.position; start < std::min(image.end, end);
         start += length + 1, before += length) {
      const int first = std::max(start, segment.position);
      const int count = std::min(start + length, end) - first;
      if (count <= 0) continue;
      segment.images.push_back({first - segment.position, count,
                                image.features.data() + (before + first - start) * layout_.feature_width});
    }
  }
  if (!layout_.places) return;
  for (int position = segment.position; position < end; ++position) segment.places.push_back(place(position));
}

size_t PromptImages::first_from(int position) const {
  const auto is_before = [&](const Entry& image) { return image.end <= position; };
  return std::partition_point(images_.begin(), images_.end(), is_before) - images_.begin();
}

size_t PromptImages::first_unencoded(int position) const {
  size_t index = first_from(position);
  while (index < images_.size() && !images_[index].features.empty()) ++index;
  return index;
}

/// An image that starts at time t has the places (t, t + y, t + x), and text resumes after its longer side.
Place PromptImages::place(int position) const {
  const size_t index = first_from(position);
  const int lag = index > 0 ? images_[index - 1].lag : 0;
  if (!covers(position)) return {position - lag, position - lag, position - lag};
  const Entry& image = images_[index];
  const int time = image.position - lag;
  const int row = position - image.position;
  return {time, time + row / image.across, time + row % image.across};
}

}  // namespace ingot
