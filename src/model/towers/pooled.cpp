// Gemma 4's tower.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "model/layers/decoder.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

constexpr int kMostPooledTokens = 1120;  // that the published models were trained with
constexpr float kTypicalClip = 64;       // of random weights

class PooledBinder {
 public:
  explicit PooledBinder(const TowerSource& source)
      : vision_(source.vision),
        binder_(source.binder),
        hidden_(vision_.integer("hidden_size", 1, kMaxWidth).value_or(768)),
        epsilon_(static_cast<float>(vision_.number("rms_norm_eps", 0, 1).value_or(1e-6))),
        clipped_(vision_.flag("use_clipped_linears").value_or(false)) {}

  int hidden() const { return hidden_; }

  PooledEncoder bind(int outputs) const {
    expect_gelu_tanh(vision_, "hidden_activation");
    PooledEncoder encoder{.pool = op::Pool{.scale = std::sqrt(static_cast<float>(hidden_))},
                          .norm = plain_norm(hidden_)};
    const op::PatchAttention attention = read_attention();
    for (int i = 0; i < vision_.integer("num_hidden_layers", 1, kMaxLayers).value_or(16); ++i) {
      encoder.layers.push_back(bind_layer(fmt::format("vision_tower.encoder.layers.{}.", i), attention));
    }
    if (vision_.flag("standardize").value_or(false)) {
      encoder.pool.shift = binder_.vector("vision_tower.std_bias", {hidden_}, 0);
      encoder.pool.gain = binder_.vector("vision_tower.std_scale", {hidden_}, 1);
    }
    encoder.projection = binder_.projection("embed_vision.embedding_projection", {outputs, hidden_});
    return encoder;
  }

 private:
  RmsNorm plain_norm(int width) const { return {constant("norm", 1, width, 1), epsilon_}; }

  op::PatchAttention read_attention() const {
    const int heads = vision_.integer("num_attention_heads", 1, kMaxHeads).value_or(12);
    if (vision_.integer("num_key_value_heads", 1, kMaxHeads).value_or(12) != heads) {
      vision_.refuse(ErrorCode::unsupported, "num_key_value_heads", "it must equal num_attention_heads");
    }
    const int head_size = vision_.integer("head_dim", 1, kMaxHeadSize).value_or(64);
    op::PatchAttention attention = read_patch_attention(vision_, heads, head_size, "head_dim", 100);
    attention.halves = true;
    attention.value_norm = plain_norm(head_size);
    return attention;
  }

  op::Clamp bind_range(const std::string& stem) const {
    return {read_floats(*binder_.vector(stem + "_min", {}, -kTypicalClip))[0],
            read_floats(*binder_.vector(stem + "_max", {}, kTypicalClip))[0]};
  }

  PooledEncoder::Layer bind_layer(const std::string& prefix, op::PatchAttention attention) const {
    const auto norm = [&](const char* name, int width) {
      return RmsNorm{binder_.vector(prefix + name + ".weight", {width}, 1), epsilon_};
    };
    const auto linear = [&](const char* name, int outputs, int inputs) -> ClippedProjection {
      const Projection projection = binder_.projection(prefix + name + ".linear", {outputs, inputs});
      if (!clipped_) {
        for (const char* range : {".input_", ".output_"}) binder_.ignore(prefix + name + range);
        return {projection};
      }
      return {projection, bind_range(prefix + name + ".input"), bind_range(prefix + name + ".output")};
    };
    const int width = attention.heads * attention.head_size;
    const int inner = vision_.integer("intermediate_size", 1, kMaxWidth).value_or(3072);
    attention.query_norm = norm("self_attn.q_norm", attention.head_size);
    attention.key_norm = norm("self_attn.k_norm", attention.head_size);
    return {.attention_norm = norm("input_layernorm", hidden_),
            .qkv = {linear("self_attn.q_proj", width, hidden_), linear("self_attn.k_proj", width, hidden_),
                    linear("self_attn.v_proj", width, hidden_)},
            .attention = std::move(attention),
            .output = linear("self_attn.o_proj", hidden_, width),
            .attention_output_norm = norm("post_attention_layernorm", hidden_),
            .mlp_norm = norm("pre_feedforward_layernorm", hidden_),
            .gate = linear("mlp.gate_proj", inner, hidden_),
            .up = linear("mlp.up_proj", inner, hidden_),
            .down = linear("mlp.down_proj", hidden_, inner),
            .mlp_output_norm = norm("post_feedforward_layernorm", hidden_)};
  }

  const JsonField& vision_;
  Binder& binder_;
  int hidden_;
  float epsilon_;
  bool clipped_;
};

/// The tower stretches what the processor gives from [0, 1] to [-1, 1].
op::Patches read_patches(const JsonField& processor) {
  op::Patches patches = read_pixel_scaling(processor, {});
  for (float& scale : patches.scale) scale *= 2;
  for (float& offset : patches.offset) offset = 2 * offset - 1;
  return patches;
}

}  // namespace

PatchShape read_gemma4_patches(const TowerSource& source) {
  const PatchShape shape = read_patch_shape(source.vision, "pooling_kernel_size", 3);
  if (source.processor) {
    expect_as_in_tower(*source.processor, "patch_size", 16, shape.pixels);
    expect_as_in_tower(*source.processor, "pooling_kernel_size", 3, shape.block);
  }
  return shape;
}

Vision gemma4_vision(const TowerSource& source, const ModelSpec& decoder, TowerSpec tower) {
  const JsonField& config = source.config;
  const JsonField text = text_config(config);
  const JsonField processor = source.processor.value_or(JsonField::parse("{}", ""));
  const int own_tokens = processor.integer("max_soft_tokens", 1, kMostPooledTokens).value_or(280);
  const ImageRules rules{.filter = read_filter(processor, Resampling::bicubic),
                         .fills = true,
                         .most_side = tower.locate->side * tower.shape.pixels,
                         .placeholder = read_token(config, "image_token_id", 258880, decoder),
                         .row = read_token(text, "pad_token_id", 0, decoder),
                         .begin = read_token(config, "boi_token_id", 255999, decoder),
                         .end = read_token(config, "eoi_token_id", 258882, decoder)};
  return {.tower = std::move(tower),
          .rules = rules,
          .tokens = std::min(source.tokens.value_or(own_tokens), kMostPooledTokens),
          .sight = text.enabled("use_bidirectional_attention") ? Sight::windowed_layers : Sight::nowhere};
}

Vision pooled_tower(const TowerSource& source, const ModelSpec& decoder) {
  Binder& binder = source.binder;
  const PatchShape shape = read_gemma4_patches(source);
  const int side = source.vision.integer("position_embedding_size", 1, kMaxWidth).value_or(10240);
  const PooledBinder encoder(source);
  const std::string embedder = "vision_tower.patch_embedder.";
  const std::string table = embedder + "position_embedding_table";
  const Shape table_shape{2, side, encoder.hidden()};
  TowerSpec tower{
      .shape = shape,
      .patches = read_patches(source.processor.value_or(JsonField::parse("{}", ""))),
      .embedding =
          binder.projection(embedder + "input_proj", {encoder.hidden(), 3 * shape.pixels * shape.pixels}),
      .locate =
          op::Locate{binder.adopt_vector(table, table_shape, binder.stored_matrix(table, table_shape)), side},
      .encoder = encoder.bind(decoder.embedding->columns())};
  return gemma4_vision(source, decoder, std::move(tower));
}

}  // namespace ingot
