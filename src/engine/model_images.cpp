#include "engine/model_images.hpp"

#include <algorithm>

#include "base/context_overflow.hpp"
#include "base/fail.hpp"
#include "engine/recent_pictures.hpp"
#include "image/decode.hpp"

namespace ingot {
namespace {

/// Far above any context. It bounds the memory that laying out takes before the context is checked.
constexpr size_t kMostPromptTokens = size_t{1} << 24;

/// An image in low detail takes this part of the model's tokens, and no more than about 512x512 pixels need.
constexpr int kLowDetailDivisor = 4;
constexpr int kMostLowDetailTokens = 280;

/// Runs `work`, and says in any error which of several images it was about.
template <class Work>
auto for_image(size_t index, size_t count, const Work& work) {
  const auto which = [&] { return count > 1 ? fmt::format("image {} of {}: ", index + 1, count) : ""; };
  try {
    return work();
  } catch (const Error& error) {
    fail(error.code(), "{}{}", which(), error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "{}the system ran out of memory while decoding the image", which());
  }
}

Size size_for(Size image, const ImageRules& rules, TokenGrid grid, bool low_detail) {
  int64_t most_pixels = rules.most_pixels;
  if (low_detail) {
    grid.most_tokens = std::clamp(grid.most_tokens / kLowDetailDivisor, 1, kMostLowDetailTokens);
    most_pixels /= kLowDetailDivisor;
  }
  const Size size =
      rules.fills ? fill_tokens(image, grid) : round_to_tokens(image, grid, rules.least_pixels, most_pixels);
  if (std::max(size.width, size.height) > rules.most_side) {
    fail(ErrorCode::invalid_argument,
         "the image would be resized to {}x{}, but this model takes no side over {}", size.width, size.height,
         rules.most_side);
  }
  return size;
}

}  // namespace

ModelImages::ModelImages(const ModelDefinition& definition, int most_tokens, int64_t budget_bytes)
    : rules_(definition.image_rules), no_images_(definition.no_images) {
  if (!definition.plan.tower) return;
  grid_ = {definition.plan.tower->shape.token_pixels(), most_tokens};
  recent_ = std::make_shared<RecentPictures>(budget_bytes);
}

void ModelImages::require_tower() const {
  if (most_tokens() == 0) fail(ErrorCode::unsupported, "this model cannot take images: {}", no_images_);
}

LaidOutPrompt ModelImages::lay_out(std::vector<Token> prompt, std::span<const ImagePart> images) const {
  if (images.empty()) return {.tokens = std::move(prompt)};
  require_tower();
  const auto places = std::count(prompt.begin(), prompt.end(), rules_.placeholder);
  if (places != std::ssize(images)) {
    fail(ErrorCode::invalid_argument,
         "the chat has {} image{}, but the model's chat template makes room for {}; it may take them only "
         "from some roles",
         images.size(), images.size() == 1 ? "" : "s", places);
  }
  if (prompt.back() == rules_.placeholder && !rules_.end) {
    fail(ErrorCode::invalid_argument, "the model's chat template ends the prompt with an image");
  }
  LaidOutPrompt laid;
  for (const Token token : prompt) {
    if (token != rules_.placeholder) {
      laid.tokens.push_back(token);
      continue;
    }
    const ImagePart& given = images[laid.slots.size()];
    const Image& image = given.image;
    const Size size = for_image(laid.slots.size(), images.size(), [&] {
      return size_for(measure_image(image.bytes()), rules_, grid_, given.low_detail);
    });
    if (laid.tokens.size() > kMostPromptTokens) {
      throw ContextOverflow(
          fmt::format("with its {} images, the prompt has over {} tokens", images.size(), kMostPromptTokens),
          kMostPromptTokens, 0);
    }
    if (rules_.begin) laid.tokens.push_back(*rules_.begin);
    laid.slots.push_back({image, static_cast<int>(laid.tokens.size()), size.width, size.height});
    const int unit = grid_.token_pixels;
    laid.tokens.insert(laid.tokens.end(), size.pixels() / unit / unit, rules_.row);
    if (rules_.end) laid.tokens.push_back(*rules_.end);
  }
  return laid;
}

std::vector<PromptImage> ModelImages::decode(std::span<const LaidOutPrompt::Slot> slots,
                                             const CacheScope& scope, const CancelToken& cancel) const {
  std::vector<PromptImage> images;
  for (const LaidOutPrompt::Slot& slot : slots) {
    if (cancel.cancelled()) break;
    images.push_back(for_image(images.size(), slots.size(), [&] {
      return recent_->get(slot.image, {slot.width, slot.height}, scope);
    }));
    images.back().position = slot.position;
  }
  return images;
}

}  // namespace ingot
