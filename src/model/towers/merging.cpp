// The tower of Qwen3-VL and Qwen3.5.
#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "model/layers/decoder.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

constexpr int kUsualTokens = 4096;  // Attention's work grows with the square of this.
constexpr int kMostMergedTokens = 16384;
constexpr int kThinTokens = 200;  // The thinnest picture keeps a row of so many, whatever its area may be.
constexpr int kMaxFrames = 8;
constexpr float kEpsilon = 1e-6F;

constexpr const char* kPublishedProcessor =
    R"({"size": {"shortest_edge": 65536, "longest_edge": 16777216}, "image_mean": 0.5, "image_std": 0.5})";
/// The processor's class was written for Qwen2-VL, and has its defaults.
constexpr PixelDefaults kClassPixels{
    true, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

bool is_qwen3_vl(const TowerSource& source) {
  return source.config.text("model_type").value_or("").starts_with("qwen3_vl");
}

class MergingBinder {
 public:
  explicit MergingBinder(const TowerSource& source)
      : vision_(source.vision),
        binder_(source.binder),
        hidden_(vision_.integer("hidden_size", 1, kMaxWidth / 64).value_or(1152)),
        depth_(vision_.integer("depth", 1, kMaxLayers).value_or(27)) {}

  /// The convolution over (channel, frame, row, column). A still image fills every frame, so those are
  /// summed.
  Projection bind_embedding(int pixels, int frames) const {
    const std::string module = "vision_tower.patch_embed.proj";
    const int area = pixels * pixels;
    const int volume = frames * area;
    const WeightPtr kernel = bind_convolution(binder_, module + ".weight", hidden_, {frames, pixels, pixels});
    const auto sum_frames = [=](const float* in, float* out) {
      for (int i = 0; i < 3 * volume; ++i) out[i % (3 * area)] += in[i];
    };
    return {remade_rows(kernel, hidden_, 3 * area, FloatType::f32, sum_frames),
            binder_.vector(module + ".bias", {hidden_}, 0)};
  }

  op::Locate bind_positions() const {
    const std::string key = "num_position_embeddings";
    const int rows = vision_.integer(key, 1, kMaxWidth).value_or(2304);
    const auto side = static_cast<int>(std::sqrt(rows));
    if (side * side != rows) vision_.refuse(ErrorCode::unsupported, key, "it must be a square");
    return bind_square_table(binder_, "vision_tower.pos_embed", side, hidden_);
  }

  MergingEncoder bind(const PatchShape& shape, const std::vector<int64_t>& tapped, int outputs) const {
    expect_gelu_tanh(vision_, "hidden_act");
    const int inner = vision_.integer("intermediate_size", 1, kMaxWidth).value_or(4304);
    const int joined = hidden_ * shape.patches_per_token();
    MergingEncoder encoder{.attention = read_attention()};
    for (int i = 0; i < depth_; ++i) {
      const std::string prefix = fmt::format("vision_tower.blocks.{}.", i);
      encoder.layers.push_back(
          {norm(prefix + "norm1", hidden_), std::vector{linear(prefix + "attn.qkv", 3 * hidden_, hidden_)},
           linear(prefix + "attn.proj", hidden_, hidden_), norm(prefix + "norm2", hidden_),
           mlp(prefix + "mlp.", hidden_, inner, hidden_, Activation::gelu_tanh)});
    }
    const auto merger = [&](const std::string& prefix, int normed) -> MergingEncoder::Merger {
      return {norm(prefix + "norm", normed), mlp(prefix, joined, joined, outputs, Activation::gelu_erf)};
    };
    encoder.merger = merger("vision_tower.merger.", hidden_);
    for (const int64_t layer : tapped) {
      if (layer >= depth_ || layer <= (encoder.taps.empty() ? -1 : encoder.taps.back().layer)) {
        vision_.refuse(ErrorCode::unsupported, "deepstack_visual_indexes",
                       "it must list blocks in their order");
      }
      const std::string prefix = fmt::format("vision_tower.deepstack_merger_list.{}.", encoder.taps.size());
      encoder.taps.push_back({static_cast<int>(layer), merger(prefix, joined)});
    }
    return encoder;
  }

 private:
  op::PatchAttention read_attention() const {
    const int heads = vision_.integer("num_heads", 1, kMaxHeads).value_or(16);
    if (hidden_ % heads != 0)
      vision_.refuse(ErrorCode::bad_checkpoint, "num_heads", "it must divide hidden_size");
    op::PatchAttention attention = read_patch_attention(vision_, heads, hidden_ / heads, "num_heads", 10'000);
    attention.scale = static_cast<float>(1 / std::sqrt(attention.head_size));
    return attention;
  }

  op::LayerNorm norm(const std::string& module, int width) const {
    return bind_layer_norm(binder_, module, width, kEpsilon);
  }

  Projection linear(const std::string& module, int outputs, int inputs) const {
    return binder_.projection(module, {outputs, inputs}, {.bias = true});
  }

  PlainMlp mlp(const std::string& prefix, int inputs, int inner, int outputs, Activation activation) const {
    return {linear(prefix + "linear_fc1", inner, inputs), linear(prefix + "linear_fc2", outputs, inner),
            activation};
  }

  const JsonField& vision_;
  Binder& binder_;
  int hidden_;
  int depth_;
};

/// One of the two limits. Despite its name, `edge_key` holds an area too.
int read_area(const JsonField& processor, const std::string& key, const std::string& edge_key, int absent) {
  const JsonField size = processor.object("size").value_or(JsonField::parse("{}", ""));
  return processor.integer(key, 1, INT_MAX)
      .value_or(size.integer(edge_key, 1, INT_MAX).value_or(size.integer(key, 1, INT_MAX).value_or(absent)));
}

std::vector<int64_t> read_tapped_layers(const TowerSource& source, const ModelSpec& decoder) {
  if (!is_qwen3_vl(source)) return {};
  const std::string key = "deepstack_visual_indexes";
  std::vector<int64_t> tapped = source.vision.integers(key).value_or(std::vector<int64_t>{8, 16, 24});
  if (tapped.size() >= decoder.layers.size()) {
    source.vision.refuse(ErrorCode::unsupported, key, "the decoder must have more layers than that");
  }
  return tapped;
}

}  // namespace

Vision merging_tower(const TowerSource& source, const ModelSpec& decoder) {
  const auto& [config, vision, given, binder, tokens] = source;
  const JsonField processor = given.value_or(JsonField::parse(kPublishedProcessor, ""));
  const PatchShape shape = read_patch_shape(vision, "spatial_merge_size", 2);
  const int frames = vision.integer("temporal_patch_size", 1, kMaxFrames).value_or(2);
  if (given) {
    expect_as_in_tower(processor, "patch_size", 14, shape.pixels);
    expect_as_in_tower(processor, "merge_size", 2, shape.block);
    expect_as_in_tower(processor, "temporal_patch_size", 2, frames);
  }
  expect_three_channels(vision, "in_channels");
  const int outputs = decoder.embedding->columns();
  if (vision.integer("out_hidden_size", 1, kMaxWidth).value_or(3584) != outputs) {
    vision.refuse(ErrorCode::bad_checkpoint, "out_hidden_size",
                  fmt::format("the decoder's hidden_size is {}", outputs));
  }
  const int64_t token_area = int64_t{shape.token_pixels()} * shape.token_pixels();
  const int64_t own_area = read_area(processor, "max_pixels", "longest_edge", 28 * 28 * 1280);
  const auto own_tokens =
      static_cast<int>(std::clamp<int64_t>(own_area / token_area, kThinTokens, kUsualTokens));
  const Token placeholder =
      read_token(config, "image_token_id", is_qwen3_vl(source) ? 151655 : 248056, decoder);
  const MergingBinder encoder(source);
  return {.tower = TowerSpec{.shape = shape,
                             .patches = read_pixel_scaling(processor, kClassPixels),
                             .embedding = encoder.bind_embedding(shape.pixels, frames),
                             .locate = encoder.bind_positions(),
                             .encoder = encoder.bind(shape, read_tapped_layers(source, decoder), outputs)},
          .rules = ImageRules{.filter = read_filter(processor, Resampling::bicubic),
                              .least_pixels = read_area(processor, "min_pixels", "shortest_edge", 56 * 56),
                              .most_pixels = tokens ? *tokens * token_area : own_area,
                              .placeholder = placeholder,
                              .row = placeholder},
          .tokens = std::min(tokens.value_or(own_tokens), kMostMergedTokens),
          .axis_pairs = read_axis_pairs(text_config(config),
                                        is_qwen3_vl(source) ? AxisPairs{20, 20} : AxisPairs{11, 10})};
}

}  // namespace ingot
