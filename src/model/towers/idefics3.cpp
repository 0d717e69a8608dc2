// The tower of Idefics3 and SmolVLM: SigLIP over each tile, and then each token's patches side by side.
#include <fmt/core.h>

#include <algorithm>

#include "model/layers/decoder.hpp"
#include "model/towers/siglip.hpp"

namespace ingot {
namespace {

constexpr int kMostTilesAlong = 6;  // The published vocabularies name so many rows and columns.

}  // namespace

Vision idefics3_tower(const TowerSource& source, const ModelSpec& decoder) {
  const auto& [config, vision, given, binder, most_tokens] = source;
  const JsonField processor = given.value_or(JsonField::parse("{}", ""));
  const SiglipBinder siglip(source, "vision_model.", {.hidden = 1152, .heads = 16, .patch_pixels = 32});
  const std::string key = "scale_factor";
  const PatchShape shape = siglip.shape_of(key, config.integer(key, 1, kMaxPatchBlock).value_or(2));
  processor.refuse_null({"do_image_splitting"});
  Squares squares{.side = siglip.image_side,
                  .tokens = siglip.tokens_of(shape),
                  .longest_side = std::min(4 * siglip.image_side, kMostSquareSide),
                  .splits = processor.flag("do_image_splitting").value_or(true)};
  if (given) {
    squares.side = siglip.read_side(processor["max_image_size"].object(), "longest_edge");
    squares.longest_side = processor["size"].object()["longest_edge"].integer(1, kMostSquareSide);
  }
  if (most_tokens && squares.splits) {
    const int along =
        std::min({squares.tiles_along(*most_tokens), kMostTilesAlong, kMostSquareSide / squares.side});
    squares.longest_side = along * squares.side;
  }
  const int64_t along = (squares.longest_side + squares.side - 1) / squares.side;
  const int64_t tokens = (squares.splits && along > 1 ? along * along + 1 : 1) * squares.tokens;
  if (tokens > kMaxWidth)
    config.refuse(ErrorCode::unsupported, key, fmt::format("an image would take {} tokens", tokens));

  const Shape joined{decoder.embedding->columns(), int64_t{siglip.hidden} * shape.patches_per_token()};
  const SiglipEncoder ending{.projection = binder.projection("connector.modality_projection.proj", joined)};
  const Token placeholder = read_token(config, "image_token_id", 128257, decoder);
  return {.tower = siglip.bind(shape, processor, ending),
          .rules = ImageRules{.filter = read_filter(processor, Resampling::lanczos),
                              .squares = squares,
                              .placeholder = placeholder,
                              .row = placeholder},
          .tokens = static_cast<int>(tokens)};
}

}  // namespace ingot
