// Gemma 4's unified models have no encoder: the pixels of each token are normed and projected.
#include <fmt/core.h>

#include <algorithm>

#include "model/layers/decoder.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

/// The stored table has a row for a column and then one for a row, place after place.
op::Locate bind_axis_table(Binder& binder, int side, int width) {
  const std::string name = "vision_embedder.pos_embedding";
  const Shape shape{side, 2, width};
  std::vector<int> order;
  for (const int axis : {0, 1}) {
    for (int place = 0; place < side; ++place) order.push_back(2 * place + axis);
  }
  const WeightPtr stored = binder.adopt_vector(name, shape, binder.stored_matrix(name, shape));
  return {reorder_rows(stored, 0, 1, std::move(order)), side};
}

}  // namespace

Vision unified_tower(const TowerSource& source, const ModelSpec& decoder) {
  constexpr float kLayerNormEpsilon = 1e-5F;  // No config has it.
  const JsonField& vision = source.vision;
  Binder& binder = source.binder;
  const JsonField processor = source.processor.value_or(JsonField::parse("{}", ""));
  const int pixels = read_gemma4_patches(source).token_pixels();
  if (vision.integer("model_patch_size", 1, kMaxWidth).value_or(pixels) != pixels)
    vision.refuse(ErrorCode::bad_checkpoint, "model_patch_size",
                  "it must be patch_size times pooling_kernel_size");
  const int hidden = vision.integer("mm_embed_dim", 1, kMaxWidth).value_or(3840);
  if (vision.integer("output_proj_dims", 1, kMaxWidth).value_or(3840) != hidden)
    vision.refuse(ErrorCode::bad_checkpoint, "output_proj_dims", fmt::format("mm_embed_dim is {}", hidden));
  const int side = vision.integer("mm_posemb_size", 1, kMaxWidth).value_or(1120);
  const int values = 3 * pixels * pixels;
  const auto norm = [&](const std::string& name, int width) {
    return bind_layer_norm(binder, "vision_embedder." + name, width, kLayerNormEpsilon);
  };

  TowerSpec tower{.shape = PatchShape{pixels, 1}, .patches = read_pixel_scaling(processor, {})};
  tower.patch_norm = norm("patch_ln1", values);
  tower.embedding = binder.projection("vision_embedder.patch_dense", {hidden, values}, {.bias = true});
  tower.embedding_norm = norm("patch_ln2", hidden);
  tower.locate = bind_axis_table(binder, side, hidden);
  const auto epsilon = static_cast<float>(vision.number("rms_norm_eps", 0, 1).value_or(1e-6));
  tower.encoder = NoEncoder{.position_norm = norm("pos_norm", hidden),
                            .norm = RmsNorm{constant("norm", 1, hidden, 1), epsilon},
                            .projection = binder.projection("embed_vision.embedding_projection",
                                                            {decoder.embedding->columns(), hidden})};
  Vision result = gemma4_vision(source, decoder, std::move(tower));
  const JsonField text = text_config(source.config);
  if (text.contains("use_bidirectional_attention") && result.sight == Sight::nowhere) return result;
  // Here transformers lets no window cut into an image. Ours would, so no image may be longer than one.
  result.sight = Sight::all_layers;
  result.tokens = std::min(result.tokens, read_window(text, 1024));
  return result;
}

}  // namespace ingot
