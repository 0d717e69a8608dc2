// Mistral 3's tower, Pixtral: Llama's layers over an image in its own proportions, and then an MLP over each
// token's patches.
#include <cmath>

#include "base/fail.hpp"
#include "model/layers/decoder.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

constexpr float kPixtralEpsilon = 1e-5F;  // No config has it.
constexpr int kMostPixtralSide = 4096;    // in pixels
constexpr PixelDefaults kClipLevels{
    true, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

Activation read_pixtral_activation(const JsonField& level, const std::string& key, bool is_gated) {
  level.refuse_null({key});
  const std::string name = level.text(key).value_or("gelu");
  if (name == "gelu") return Activation::gelu_erf;
  if (name == "gelu_pytorch_tanh") return Activation::gelu_tanh;
  if (name == "silu" && is_gated) return Activation::silu;
  level.refuse(ErrorCode::unsupported, key,
               fmt::format("only {}GELU is supported", is_gated ? "SiLU or " : ""));
}

/// Rows take the even ones of a whole head's frequencies, and columns the odd ones.
op::PatchAttention read_pixtral_attention(const JsonField& vision, int hidden) {
  const std::string key = "num_attention_heads";
  const int heads = vision.integer(key, 1, kMaxHeads).value_or(16);
  if (hidden % heads != 0) vision.refuse(ErrorCode::bad_checkpoint, key, "it must divide hidden_size");
  op::PatchAttention attention = unrotated_patch_attention(vision, heads, hidden / heads, key);
  attention.scale = static_cast<float>(1 / std::sqrt(attention.head_size));
  const std::vector<float> both = read_axial_frequencies(vision, 2 * attention.head_size, 10'000);
  for (size_t i = 0; i < attention.frequencies.size(); ++i) {
    attention.frequencies[i] = both[2 * i];
    attention.column_frequencies.push_back(both[2 * i + 1]);
  }
  return attention;
}

RmsNorm bind_pixtral_norm(Binder& binder, const std::string& module, int width,
                          float epsilon = kPixtralEpsilon) {
  return {binder.vector(module + ".weight", {width}, 1), epsilon};
}

GatedEncoder::Layer bind_pixtral_layer(Binder& binder, const std::string& prefix, int hidden, int inner) {
  GatedEncoder::Layer layer{.attention_norm = bind_pixtral_norm(binder, prefix + "attention_norm", hidden)};
  for (const char* name : {"attention.q_proj", "attention.k_proj", "attention.v_proj"})
    layer.qkv.push_back(binder.projection(prefix + name, {hidden, hidden}));
  layer.output = binder.projection(prefix + "attention.o_proj", {hidden, hidden});
  layer.mlp_norm = bind_pixtral_norm(binder, prefix + "ffn_norm", hidden);
  layer.gate = binder.projection(prefix + "feed_forward.gate_proj", {inner, hidden});
  layer.up = binder.projection(prefix + "feed_forward.up_proj", {inner, hidden});
  layer.down = binder.projection(prefix + "feed_forward.down_proj", {hidden, inner});
  return layer;
}

/// It is stored for inputs in which each channel has all of a token's patches, and not the other way round.
Projection bind_patch_merger(Binder& binder, int hidden, int patches) {
  const int joined = hidden * patches;
  const WeightPtr stored =
      binder.projection("multi_modal_projector.patch_merger.merging_layer", {hidden, joined}).weight;
  if (stored->placeholder_spread()) return {stored};  // Random values are as good in any order.
  const FloatType type = stored->format().quantized() ? FloatType::f32 : stored->format().type;
  return {remade_rows(stored, hidden, joined, type, [=](const float* in, float* out) {
    for (int i = 0; i < joined; ++i) out[i] = in[i % hidden * patches + i / hidden];
  })};
}

/// Everything that follows the layers.
void bind_pixtral_projector(const TowerSource& source, const ModelSpec& decoder, int hidden, int patches,
                            GatedEncoder& encoder) {
  const JsonField& config = source.config;
  Binder& binder = source.binder;
  const double epsilon = text_config(config).number("rms_norm_eps", 0, 1).value_or(1e-6);
  encoder.norm = bind_pixtral_norm(binder, "multi_modal_projector.norm", hidden, static_cast<float>(epsilon));
  encoder.merger = bind_patch_merger(binder, hidden, patches);
  const int outputs = decoder.embedding->columns();
  const MatrixOptions options{.bias = config.flag("multimodal_projector_bias").value_or(false)};
  encoder.mlp.up = binder.projection("multi_modal_projector.linear_1", {outputs, hidden}, options);
  encoder.mlp.down = binder.projection("multi_modal_projector.linear_2", {outputs, outputs}, options);
  encoder.mlp.activation = read_pixtral_activation(config, "projector_hidden_act", /*is_gated=*/false);
}

/// In pixels.
int read_longest_side(const TowerSource& source, int token_pixels) {
  if (source.tokens)
    return std::min(static_cast<int>(std::sqrt(*source.tokens)), kMostPixtralSide / token_pixels) *
           token_pixels;
  if (!source.processor) return source.vision.integer("image_size", 1, kMostPixtralSide).value_or(1024);
  const JsonField size = (*source.processor)["size"];
  return size ? size.object()["longest_edge"].integer(1, kMostPixtralSide) : 1024;
}

}  // namespace

Vision pixtral_tower(const TowerSource& source, const ModelSpec& decoder) {
  const auto& [config, vision, given, binder, most_tokens] = source;
  const JsonField processor = given.value_or(JsonField::parse("{}", ""));
  if (vision.text("model_type").value_or("pixtral") != "pixtral")
    vision.refuse(ErrorCode::unsupported, "model_type", "only pixtral is supported");
  if (config.integer("vision_feature_layer", -kMaxLayers, kMaxLayers).value_or(-1) != -1)
    config.refuse(ErrorCode::unsupported, "vision_feature_layer", "only -1 is supported");
  if (processor.enabled("do_center_crop"))
    processor.refuse(ErrorCode::unsupported, "do_center_crop", "that option is not supported");
  expect_three_channels(vision, "num_channels");
  const int pixels = vision.integer("patch_size", 1, kMaxPatchPixels).value_or(16);
  const int block = config.integer("spatial_merge_size", 1, kMaxPatchBlock).value_or(2);
  const PatchShape shape = checked_patch_shape({pixels, block}, config, "spatial_merge_size");
  const int hidden = vision.integer("hidden_size", 1, kMaxWidth / 64).value_or(1024);
  const int inner = vision.integer("intermediate_size", 1, kMaxWidth).value_or(4096);

  const std::string root = "vision_tower.vision_model.";
  const Projection embedding{bind_convolution(binder, root + "patch_conv.weight", hidden, {pixels, pixels})};
  GatedEncoder encoder{.input_norm = bind_pixtral_norm(binder, root + "ln_pre", hidden),
                       .attention = read_pixtral_attention(vision, hidden),
                       .activation = read_pixtral_activation(vision, "hidden_act", /*is_gated=*/true)};
  for (int i = 0; i < vision.integer("num_hidden_layers", 1, kMaxLayers).value_or(24); ++i) {
    encoder.layers.push_back(
        bind_pixtral_layer(binder, fmt::format("{}transformer.layers.{}.", root, i), hidden, inner));
  }
  bind_pixtral_projector(source, decoder, hidden, shape.patches_per_token(), encoder);

  const int longest_side = read_longest_side(source, shape.token_pixels());
  const int along = (longest_side + shape.token_pixels() - 1) / shape.token_pixels();
  if (along * along > kMaxWidth)
    vision.refuse(ErrorCode::unsupported, "patch_size",
                  fmt::format("an image may take {} tokens", kMaxWidth));
  const Token row =
      read_token(config, config["image_token_id"] ? "image_token_id" : "image_token_index", 10, decoder);
  return {.tower = TowerSpec{.shape = shape,
                             .patches = read_pixel_scaling(processor, kClipLevels),
                             .embedding = embedding,
                             .encoder = std::move(encoder)},
          .rules = ImageRules{.filter = read_filter(processor, Resampling::bicubic),
                              .lines = Lines{longest_side},
                              .placeholder = row,
                              .row = row},
          .tokens = along * along};
}

}  // namespace ingot
