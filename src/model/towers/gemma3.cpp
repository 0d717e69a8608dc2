// Gemma 3's tower: SigLIP over the whole image as one square, and then the mean of each token's patches.
#include <climits>
#include <cmath>

#include "model/layers/decoder.hpp"
#include "model/towers/siglip.hpp"

namespace ingot {
namespace {

/// Published configs end these keys with "_index", and transformers takes "_id" too.
std::string gemma3_token_key(const JsonField& config, const std::string& role) {
  return role + (config[role + "_token_id"] ? "_token_id" : "_token_index");
}

Projection bind_transposed(Binder& binder, int inputs, int outputs) {
  const std::string name = "multi_modal_projector.mm_input_projection_weight";
  const WeightPtr stored =
      binder.adopt_vector(name, {inputs, outputs}, binder.stored_matrix(name, {inputs, outputs}));
  // Random values are as good either way round, and a device makes them faster without a view.
  if (stored->placeholder_spread()) return {binder.stored_matrix(name, {outputs, inputs})};
  return {binder.transposer().transposed(stored, 1)};
}

}  // namespace

Vision gemma3_tower(const TowerSource& source, const ModelSpec& decoder) {
  const auto& [config, vision, given, binder, most_tokens] = source;
  const JsonField processor = given.value_or(JsonField::parse("{}", ""));
  if (vision.text("model_type").value_or("siglip_vision_model") != "siglip_vision_model")
    vision.refuse(ErrorCode::unsupported, "model_type", "only siglip_vision_model is supported");
  if (processor.enabled("do_pan_and_scan"))
    processor.refuse(ErrorCode::unsupported, "do_pan_and_scan", "that option is not supported");
  const SiglipBinder siglip(source, "vision_tower.vision_model.",
                            {.hidden = 768, .heads = 12, .patch_pixels = 16});
  const std::string key = "mm_tokens_per_image";
  const int tokens = config.integer(key, 1, kMaxWidth).value_or(256);
  const auto across = static_cast<int>(std::sqrt(tokens));
  const bool fits = across * across == tokens && siglip.side % across == 0;
  const PatchShape shape = siglip.shape_of(key, fits ? siglip.side / across : 0);
  Squares squares{.side = siglip.image_side, .tokens = siglip.tokens_of(shape)};
  if (given) {
    const JsonField size = processor["size"].object();
    squares.side = siglip.read_side(size, "height");
    if (siglip.read_side(size, "width") != squares.side)
      size.refuse(ErrorCode::unsupported, "width", "it must equal height");
  }

  const WeightPtr gain = binder.vector("multi_modal_projector.mm_soft_emb_norm.weight", {siglip.hidden}, 0);
  const SiglipEncoder ending{
      .pooled_norm = RmsNorm{adjusted(gain, 1, 1), siglip.epsilon},
      .projection = bind_transposed(binder, siglip.hidden, decoder.embedding->columns())};
  // Some conversions cut the vocabulary just before the token of an image's rows, which is never embedded.
  const int row = config.integer(gemma3_token_key(config, "image"), 0, INT_MAX).value_or(262144);
  const Token begin = read_token(config, gemma3_token_key(config, "boi"), 255999, decoder);
  return {.tower = siglip.bind(shape, processor, ending),
          .rules = ImageRules{.filter = read_filter(processor, Resampling::bilinear),
                              .squares = squares,
                              .placeholder = begin,
                              .row = row < decoder.embedding->rows() ? row : 0,
                              .begin = begin,
                              .end = read_token(config, gemma3_token_key(config, "eoi"), 256000, decoder)},
          .tokens = squares.tokens,
          .sight = Sight::all_layers};
}

}  // namespace ingot
