#pragma once

#include <map>
#include <span>
#include <vector>

#include "plan/plan.hpp"
#include "runtime/cache/row_key.hpp"
#include "runtime/request.hpp"

namespace ingot {

/// What the runtime must know of how a model reads images.
struct ImageLayout {
  PatchShape shape;
  int stages = 0;  // 0 if the model has no tower
  int feature_width = 0;
  bool whole = false;   // attention sees whole images, so no segment starts or ends inside one
  bool places = false;  // RoPE turns by rows and columns too
};

ImageLayout image_layout(const Plan& plan);

/// The images of one sequence: where their rows lie, and the features of those that are about to run.
/// A `position` is that of the sequence's next row, unless it is said to be any.
class PromptImages {
 public:
  PromptImages(std::vector<PromptImage> images, const ImageLayout& layout);

  bool empty() const { return images_.empty(); }
  /// Replaces the keys of the images' rows.
  void set_keys(std::span<RowKey> keys, ImageKeys& numbers) const;
  /// By the `keys` that they were given.
  std::map<RowKey, ImageKeys::Digest> digests(std::span<const RowKey> keys) const;
  /// Whether the row at any `position` belongs to an image.
  bool covers(int position) const;
  /// The last place, up to any `position`, at which a segment may end.
  int last_cut(int position) const;
  /// The first such place after any `position`.
  int next_cut(int position) const;

  /// Where the first rows without features begin. Beyond any context if there are none.
  int encoded_until(int position) const;
  /// The image of those rows.
  const std::shared_ptr<const Picture>& next_picture(int position) const;
  /// How many stages of the tower that image has passed.
  int stage() const { return stage_; }
  /// Takes the result of its next stage. Returns whether that was the last.
  bool advance(int position, Features features);
  /// The rows ahead that count as read for the sake of progress: encoding an image is half its work.
  int credit(int position) const;
  /// Of the images whose features it has.
  int held_rows() const { return held_rows_; }
  /// Frees the features of the images that end by any `position`.
  void drop_features(int position);
  /// Frees all features, and abandons the image that is being encoded.
  void reset();

  /// Gives a segment its images, which are encoded, and its places.
  void describe(Segment& segment) const;

 private:
  struct Entry : PromptImage {
    int across = 0;  // rows to a line of the image
    int end = 0;
    int lag = 0;  // by how much the places of the text after it trail their positions
    Features features;
  };

  /// The first image that ends after any `position`.
  size_t first_from(int position) const;
  size_t first_unencoded(int position) const;
  Place place(int position) const;

  ImageLayout layout_;
  std::vector<Entry> images_;
  int stage_ = 0;
  int held_rows_ = 0;
};

}  // namespace ingot
