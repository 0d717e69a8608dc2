#include "engine/model_images.hpp"

#include <algorithm>

#include "base/context_overflow.hpp"
#include "base/fail.hpp"
#include "engine/model_text.hpp"
#include "engine/recent_pictures.hpp"
#include "image/decode.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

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

/// Idefics3's processor puts this before each square's label, and after the last square.
constexpr std::string_view kSquareBorder = "<fake_token_around_image>";

Framing frame_in_squares(Size image, const Squares& squares, int most_tokens) {
  if (squares.longest_side == 0) return {.size = Size{squares.side, squares.side}};
  const int most_side =
      squares.splits ? squares.tiles_along(most_tokens) * squares.side : squares.longest_side;
  return frame_in_tiles(image, std::min(squares.longest_side, most_side), squares.side, squares.splits);
}

/// The text before one of an image's squares, of which the last shows the whole.
std::string label_of(int square, Size tiles) {
  if (square == tiles.pixels())
    return fmt::format("{}{}<global-img>", square > 0 ? "\n\n" : "", kSquareBorder);
  const int row = square / tiles.width;
  const int column = square % tiles.width;
  return fmt::format("{}{}<row_{}_col_{}>", row > 0 && column == 0 ? "\n" : "", kSquareBorder, row + 1,
                     column + 1);
}

Size size_for(Size image, const ImageRules& rules, TokenGrid grid, int64_t most_pixels) {
  if (rules.lines) return fit_to_side(image, grid, rules.lines->longest_side);
  const Size size =
      rules.fills ? fill_tokens(image, grid) : round_to_tokens(image, grid, rules.least_pixels, most_pixels);
  if (std::max(size.width, size.height) > rules.most_side) {
    fail(ErrorCode::invalid_argument,
         "the image would be resized to {}x{}, but this model takes no side over {}", size.width, size.height,
         rules.most_side);
  }
  return size;
}

Framing framing_for(Size image, const ImageRules& rules, TokenGrid grid, bool low_detail) {
  int64_t most_pixels = rules.most_pixels;
  if (low_detail) {
    grid.most_tokens = std::clamp(grid.most_tokens / kLowDetailDivisor, 1, kMostLowDetailTokens);
    most_pixels /= kLowDetailDivisor;
  }
  Framing framing = rules.squares ? frame_in_squares(image, *rules.squares, grid.most_tokens)
                                  : Framing{.size = size_for(image, rules, grid, most_pixels)};
  framing.filter = rules.filter;
  framing.unit = grid.token_pixels;
  return framing;
}

}  // namespace

ModelImages::ModelImages(const ModelDefinition& definition, int most_tokens, int64_t budget_bytes,
                         const Tokenizer* tokenizer)
    : rules_(definition.image_rules), no_images_(definition.no_images) {
  if (!definition.plan.tower) return;
  if (rules_.squares && most_tokens < rules_.squares->tokens) {
    no_images_ = fmt::format(
        "an image needs {0} tokens, and the memory budget leaves {1}; --image-tokens {0} sets them aside",
        rules_.squares->tokens, most_tokens);
    return;
  }
  const auto marker = [&](std::string_view spelling) {
    const Token token = text_tokenizer_of(*tokenizer).find(spelling);
    if (token < 0 || token >= definition.vocabulary_size)
      no_images_ = fmt::format("its vocabulary has no {} to mark an image with", spelling);
    return token;
  };
  if (tokenizer != nullptr && rules_.lines) {
    line_break_ = marker("[IMG_BREAK]");
    rules_.end = marker("[IMG_END]");
  } else if (tokenizer != nullptr && rules_.squares && rules_.squares->longest_side > 0) {
    marker(kSquareBorder);
    labeller_ = *tokenizer;
  }
  if (!no_images_.empty()) return;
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
  if (prompt.back() == rules_.placeholder && !rules_.end && !labeller_) {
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
    const Framing framing = for_image(laid.slots.size(), images.size(), [&] {
      return framing_for(measure_image(image.bytes()), rules_, grid_, given.low_detail);
    });
    if (laid.tokens.size() > kMostPromptTokens) {
      throw ContextOverflow(
          fmt::format("with its {} images, the prompt has over {} tokens", images.size(), kMostPromptTokens),
          kMostPromptTokens, 0);
    }
    write(laid.slots.emplace_back(LaidOutPrompt::Slot{image, framing}), laid.tokens);
  }
  return laid;
}

void ModelImages::write(LaidOutPrompt::Slot& slot, std::vector<Token>& tokens) const {
  const auto write_text = [&](std::string_view text) {
    const std::vector<Token> encoded = text_tokenizer_of(*labeller_).encode(text, /*add_special=*/false);
    tokens.insert(tokens.end(), encoded.begin(), encoded.end());
  };
  const Size size = slot.framing.picture_size();
  if (rules_.begin) tokens.push_back(*rules_.begin);
  for (int picture = 0; picture < slot.framing.pictures(); ++picture) {
    if (labeller_) write_text(label_of(picture, slot.framing.tiles()));
    slot.positions.push_back(static_cast<int>(tokens.size()));
    for (int line = 0; line < size.height / grid_.token_pixels; ++line) {
      if (line > 0 && line_break_) tokens.push_back(*line_break_);
      tokens.insert(tokens.end(), size.width / grid_.token_pixels, rules_.row);
    }
  }
  if (labeller_) write_text(kSquareBorder);
  if (rules_.end) tokens.push_back(*rules_.end);
}

std::vector<PromptImage> ModelImages::decode(std::span<const LaidOutPrompt::Slot> slots,
                                             const CacheScope& scope, const CancelToken& cancel) const {
  std::vector<PromptImage> images;
  for (size_t index = 0; index < slots.size() && !cancel.cancelled(); ++index) {
    const LaidOutPrompt::Slot& slot = slots[index];
    const std::vector<PromptImage> pictures =
        for_image(index, slots.size(), [&] { return recent_->get(slot.image, slot.framing, scope); });
    for (size_t i = 0; i < pictures.size(); ++i) {
      PromptImage& placed = images.emplace_back(pictures[i]);
      placed.position = slot.positions[i];
      placed.has_breaks = line_break_.has_value();
    }
  }
  return images;
}

}  // namespace ingot
