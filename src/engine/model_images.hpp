// From the images of a chat to the rows of a prompt.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "image/framing.hpp"
#include "ingot/message.hpp"
#include "ingot/tokenizer.hpp"
#include "model/model.hpp"
#include "runtime/request.hpp"

namespace ingot {

class RecentPictures;

/// A prompt with room made for its images, which are not decoded yet.
struct LaidOutPrompt {
  struct Slot {
    Image image;
    Framing framing;
    std::vector<int> positions;  // of the first row of each picture
  };

  std::vector<Token> tokens;
  std::vector<Slot> slots;
};

/// Cheap to copy, and safe to share between threads.
class ModelImages {
 public:
  ModelImages() = default;
  /// `most_tokens` is `definition.image_tokens`, or less where memory is short. `budget_bytes` is what the
  /// model may take. Without a `tokenizer`, as for random weights, nothing that is spelled marks an image.
  ModelImages(const ModelDefinition& definition, int most_tokens, int64_t budget_bytes,
              const Tokenizer* tokenizer = nullptr);

  /// Of one image; 0 if the model takes none.
  int most_tokens() const { return grid_.most_tokens; }
  /// Throws, with the reason, if the model takes no images.
  void require_tower() const;
  /// `prompt` has one placeholder for each image, as chat templates write it. This reads only the images'
  /// headers, so a prompt can be measured before it costs anything. Without images, the prompt stays as it
  /// is.
  LaidOutPrompt lay_out(std::vector<Token> prompt, std::span<const ImagePart> images) const;
  /// Decodes the images and makes their pictures, unless `scope` has seen them lately. It stops short once
  /// cancelled.
  std::vector<PromptImage> decode(std::span<const LaidOutPrompt::Slot> slots, const CacheScope& scope,
                                  const CancelToken& cancel) const;

 private:
  /// Appends the image's rows, and the tokens around them.
  void write(LaidOutPrompt::Slot& slot, std::vector<Token>& tokens) const;

  ImageRules rules_;
  TokenGrid grid_;
  std::string no_images_ = "it has no vision tower";
  std::shared_ptr<RecentPictures> recent_;  // null only without a tower
  std::optional<Tokenizer> labeller_;       // if squares have labels
  std::optional<Token> line_break_;         // between the lines of an image
};

}  // namespace ingot
