#include "model/towers/siglip.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {

SiglipBinder::SiglipBinder(const TowerSource& source, std::string root, SiglipDefaults defaults)
    : hidden(source.vision.integer("hidden_size", 1, kMaxWidth / 64).value_or(defaults.hidden)),
      pixels(source.vision.integer("patch_size", 1, kMaxPatchPixels).value_or(defaults.patch_pixels)),
      image_side(source.vision.integer("image_size", pixels, kMostSquareSide).value_or(224)),
      side(image_side / pixels),
      epsilon(static_cast<float>(source.vision.number("layer_norm_eps", 0, 1).value_or(1e-6))),
      source_(source),
      root_(std::move(root)),
      heads_(source.vision.integer("num_attention_heads", 1, kMaxHeads).value_or(defaults.heads)) {
  const JsonField& vision = source.vision;
  vision.refuse_null({"patch_size", "image_size", "layer_norm_eps"});
  expect_gelu_tanh(vision, "hidden_act");
  expect_three_channels(vision, "num_channels");
  if (hidden % heads_ != 0)
    vision.refuse(ErrorCode::bad_checkpoint, "num_attention_heads", "it must divide hidden_size");
  if (side * side > kMaxWidth)
    vision.refuse(ErrorCode::unsupported, "image_size",
                  fmt::format("an image may have {} patches", kMaxWidth));
}

PatchShape SiglipBinder::shape_of(const std::string& key, int block) const {
  if (block == 0 || side % block != 0) {
    source_.config.refuse(ErrorCode::unsupported, key,
                          fmt::format("it must divide an image's {0}x{0} patches into equal squares", side));
  }
  return checked_patch_shape({pixels, block}, source_.config, key);
}

int SiglipBinder::tokens_of(const PatchShape& shape) const {
  const int tokens = side * side / shape.patches_per_token();
  const int allowed = source_.tokens.value_or(tokens);
  if (allowed >= tokens) return tokens;
  fail(ErrorCode::unsupported, "it was loaded with {} tokens for an image, and needs {}", allowed, tokens);
}

int SiglipBinder::read_side(const JsonField& size, const std::string& key) const {
  const int given = size[key].integer(1, kMostSquareSide);
  if (given / pixels == side) return given;
  size.refuse(ErrorCode::unsupported, key, fmt::format("config.json has {} for the tower", image_side));
}

TowerSpec SiglipBinder::bind(const PatchShape& shape, const JsonField& processor,
                             SiglipEncoder encoder) const {
  const JsonField& vision = source_.vision;
  Binder& binder = source_.binder;
  encoder.attention = unrotated_patch_attention(vision, heads_, hidden / heads_, "num_attention_heads");
  encoder.attention.scale = static_cast<float>(1 / std::sqrt(encoder.attention.head_size));
  for (int i = 0; i < vision.integer("num_hidden_layers", 1, kMaxLayers).value_or(12); ++i)
    encoder.layers.push_back(bind_layer(fmt::format("{}encoder.layers.{}.", root_, i)));
  encoder.norm = bind_layer_norm(binder, root_ + "post_layernorm", hidden, epsilon);
  binder.ignore(root_ + "head.");  // which pools a whole image for SigLIP's own training
  const std::string convolution = root_ + "embeddings.patch_embedding";
  return {.shape = shape,
          .patches = read_pixel_scaling(processor, {true, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}}),
          .embedding = Projection{bind_convolution(binder, convolution + ".weight", hidden, {pixels, pixels}),
                                  binder.vector(convolution + ".bias", {hidden}, 0)},
          .locate = bind_square_table(binder, root_ + "embeddings.position_embedding", side, hidden),
          .encoder = std::move(encoder)};
}

PlainLayer SiglipBinder::bind_layer(const std::string& prefix) const {
  Binder& binder = source_.binder;
  const auto linear = [&](const char* name, int outputs, int inputs) {
    return binder.projection(prefix + name, {outputs, inputs}, {.bias = true});
  };
  const int inner = source_.vision.integer("intermediate_size", 1, kMaxWidth).value_or(3072);
  PlainLayer layer{.attention_norm = bind_layer_norm(binder, prefix + "layer_norm1", hidden, epsilon)};
  for (const char* name : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"})
    layer.qkv.push_back(linear(name, hidden, hidden));
  layer.output = linear("self_attn.out_proj", hidden, hidden);
  layer.mlp_norm = bind_layer_norm(binder, prefix + "layer_norm2", hidden, epsilon);
  layer.mlp.up = linear("mlp.fc1", inner, hidden);
  layer.mlp.down = linear("mlp.fc2", hidden, inner);
  return layer;
}

}  // namespace ingot
