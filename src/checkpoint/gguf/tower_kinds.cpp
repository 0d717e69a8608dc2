// A file has no place for some settings of images. Those are the published models'.
#include "checkpoint/gguf/tower_kinds.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "checkpoint/views.hpp"

namespace ingot::gguf {
namespace {

constexpr const char* kPatches = "vision_tower.v.patch_embd.weight";

/// Of the first axis, or the one that `axis` names. It is 1 for a tensor that the binder will find missing.
int64_t extent_of(const Header& tower, const std::string& name, size_t axis = 0) {
  const auto tensor = tower.tensors.find(name);
  return tensor != tower.tensors.end() && axis < tensor->second.shape.size() ? tensor->second.shape[axis] : 1;
}

/// Null unless it is there, in that shape.
Entry* find_entry(TowerParts& parts, const char* name, const Shape& shape) {
  const auto found = parts.entries.find(std::string(kTowerRoot) + name);
  return found != parts.entries.end() && found->second.shape == shape ? &found->second : nullptr;
}

double epsilon_of(const Header& tower) {
  return tower.metadata["clip.vision.attention.layer_norm_epsilon"].number(0, 1);
}

/// The patches along a token's side.
int block_of(const Header& tower, int absent) {
  return tower.metadata.integer("clip.vision.projector.scale_factor", 1, 64).value_or(absent);
}

std::optional<Token> find_token(const Header& model, std::string_view text) {
  const std::vector<std::string>& tokens = model.tables.tokens;
  const auto found = std::ranges::find(tokens, text);
  return found != tokens.end() ? std::optional(static_cast<Token>(found - tokens.begin())) : std::nullopt;
}

Token token_spelled(const Header& model, std::string_view text) {
  if (const std::optional<Token> token = find_token(model, text)) return *token;
  fail(ErrorCode::unsupported, "its vocabulary has no {} to stand for an image", text);
}

/// The converter stores the convolution's two frames apart, and numbers each further merger by its block.
void add_merging_tower(TowerParts& parts) {
  const Header& model = parts.model;
  const Header& tower = parts.tower;
  const int hidden = vision_size(tower, "embedding_length");
  const int pixels = vision_size(tower, "patch_size");
  const int block = tower.metadata.integer("clip.vision.spatial_merge_size", 1, 64).value_or(2);
  Json tapped = Json::array();
  int layer = 0;
  for (const JsonField& is_tapped : tower.metadata["clip.vision.is_deepstack_layers"].items()) {
    if (is_tapped.boolean()) {
      for (const char* name :
           {"norm.weight", "norm.bias", "fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"}) {
        auto node = parts.entries.extract(fmt::format("{}v.deepstack.{}.{}", kTowerRoot, layer, name));
        if (node)
          parts.entries[fmt::format("{}v.deepstack.{}.{}", kTowerRoot, tapped.size(), name)] = node.mapped();
      }
      tapped.push_back(layer);
    }
    ++layer;
  }
  parts.config["image_token_id"] = token_spelled(model, "<|image_pad|>");
  parts.config["vision_config"] = {{"depth", vision_size(tower, "block_count")},
                                   {"hidden_size", hidden},
                                   {"intermediate_size", vision_size(tower, "feed_forward_length")},
                                   {"num_heads", vision_size(tower, "attention.head_count")},
                                   {"num_position_embeddings", extent_of(tower, "v.position_embd.weight")},
                                   {"out_hidden_size", vision_size(tower, "projection_dim")},
                                   {"patch_size", pixels},
                                   {"spatial_merge_size", block},
                                   {"deepstack_visual_indexes", tapped}};
  parts.processor.update({{"merge_size", block}, {"min_pixels", 1 << 16}, {"max_pixels", 1 << 24}});

  const Shape frame{hidden, 3, pixels, pixels};
  const auto first = parts.entries.find(kPatches);
  const auto second = parts.entries.extract(std::string(kPatches) + ".1");
  if (first == parts.entries.end() || !second || first->second.shape != frame ||
      second.mapped().shape != frame)
    return;
  std::vector<int> order;  // of the squares of pixels: each of the first frame, and then that of the second
  for (int square = 0; square < 3 * hidden; ++square)
    order.insert(order.end(), {square, 3 * hidden + square});
  const WeightPtr frames =
      stack_rows(first->second.weight->name(), {first->second.weight, second.mapped().weight});
  first->second = {{hidden, 3, 2, pixels, pixels}, reorder_rows(frames, 0, pixels, std::move(order))};
}

/// The converter puts the colour before the row and the column of a patch. The last axis of `shape` is a
/// patch.
void put_colour_last(TowerParts& parts, const char* name, const Shape& stored, const Shape& shape) {
  Entry* entry = find_entry(parts, name, stored);
  if (entry == nullptr) return;
  const auto area = static_cast<int>(shape.back() / 3);
  const auto colour_last = [area](const float* in, float* out) {
    for (int i = 0; i < 3 * area; ++i) out[i] = in[i % 3 * area + i / 3];
  };
  const WeightFormat& format = entry->weight->format();
  *entry = {shape, remade_rows(entry->weight, count_rows(shape), 3 * area,
                               format.quantized() ? FloatType::f32 : format.type, colour_last)};
}

/// Returns the patches along a token's side.
int add_gemma4_settings(TowerParts& parts) {
  const Header& model = parts.model;
  const int block = block_of(parts.tower, 3);
  parts.config.update(
      {{"image_token_id", token_spelled(model, "<|image|>")},
       {"boi_token_id", token_spelled(model, "<|image>")},
       {"eoi_token_id", token_spelled(model, "<image|>")},
       {"pad_token_id",
        find_token(model, "<pad>")
            .value_or(model.metadata.integer("tokenizer.ggml.padding_token_id", 0, INT32_MAX).value_or(0))}});
  // The models with inputs for each layer read an image in order, and the others see it whole.
  if (parts.config["hidden_size_per_layer_input"] == 0)
    parts.config["use_bidirectional_attention"] = "vision";
  parts.processor.update({{"pooling_kernel_size", block}, {"do_normalize", true}});
  return block;
}

void add_pooled_tower(TowerParts& parts) {
  const Header& tower = parts.tower;
  const int hidden = vision_size(tower, "embedding_length");
  const int heads = vision_size(tower, "attention.head_count");
  const int pixels = vision_size(tower, "patch_size");
  const int block = add_gemma4_settings(parts);
  parts.config["vision_config"] = {
      {"num_hidden_layers", vision_size(tower, "block_count")},
      {"hidden_size", hidden},
      {"intermediate_size", vision_size(tower, "feed_forward_length")},
      {"num_attention_heads", heads},
      {"num_key_value_heads", heads},
      {"head_dim", extent_of(tower, "v.blk.0.attn_q_norm.weight")},
      {"rms_norm_eps", epsilon_of(tower)},
      {"position_embedding_size", extent_of(tower, "v.position_embd.weight", 1)},
      {"patch_size", pixels},
      {"pooling_kernel_size", block},
      {"standardize", tower.tensors.contains("v.std_bias")},
      {"use_clipped_linears", tower.tensors.contains("v.blk.0.attn_q.input_max")}};
  put_colour_last(parts, "v.patch_embd.weight", {hidden, 3, pixels, pixels},
                  {hidden, int64_t{3} * pixels * pixels});
}

void add_unified_tower(TowerParts& parts) {
  const int hidden = vision_size(parts.tower, "embedding_length");
  const int pixels = vision_size(parts.tower, "patch_size");
  const int block = add_gemma4_settings(parts);
  const auto side =
      static_cast<int>(std::min<int64_t>(extent_of(parts.tower, "v.position_embd.weight", 1), 1 << 20));
  parts.config["model_type"] = "gemma4_unified";
  parts.config["vision_config"] = {{"mm_embed_dim", hidden}, {"output_proj_dims", hidden},
                                   {"mm_posemb_size", side}, {"rms_norm_eps", epsilon_of(parts.tower)},
                                   {"patch_size", pixels},   {"pooling_kernel_size", block}};
  const int64_t area = int64_t{pixels} * block * pixels * block;
  put_colour_last(parts, "v.patch_embd.weight", {hidden, 3 * area}, {hidden, 3 * area});
  for (const char* name : {"v.patch_norm.1.weight", "v.patch_norm.1.bias"})
    put_colour_last(parts, name, {3 * area}, {3 * area});
  if (Entry* table = find_entry(parts, "v.position_embd.weight", {2, side, hidden}))
    *table = {{side, 2, hidden}, reorder_rows(table->weight, 0, 1, turned_grid(2, side))};
}

/// Returns the patches along an image's side.
int add_siglip(TowerParts& parts) {
  const Header& tower = parts.tower;
  const int hidden = vision_size(tower, "embedding_length");
  const int inner = vision_size(tower, "feed_forward_length");
  const int layers = tower.metadata["clip.vision.block_count"].integer(1, 1024);
  if (!tower.metadata.flag("clip.use_gelu").value_or(true))
    tower.metadata.refuse(ErrorCode::unsupported, "clip.use_gelu", "only GELU is supported");
  parts.config["vision_config"] = {{"num_hidden_layers", layers},
                                   {"hidden_size", hidden},
                                   {"intermediate_size", inner},
                                   {"num_attention_heads", vision_size(tower, "attention.head_count")},
                                   {"layer_norm_eps", epsilon_of(tower)},
                                   {"image_size", vision_size(tower, "image_size")},
                                   {"patch_size", vision_size(tower, "patch_size")}};
  // Early converters gave the two matrices of an MLP each other's names.
  const bool is_swapped = inner != hidden && extent_of(tower, "v.blk.0.ffn_down.weight") == inner;
  for (int layer = 0; is_swapped && layer < layers; ++layer) {
    for (const char* part : {"weight", "bias"}) {
      const auto up = parts.entries.find(fmt::format("{}v.blk.{}.ffn_up.{}", kTowerRoot, layer, part));
      const auto down = parts.entries.find(fmt::format("{}v.blk.{}.ffn_down.{}", kTowerRoot, layer, part));
      if (up != parts.entries.end() && down != parts.entries.end()) std::swap(up->second, down->second);
    }
  }
  return vision_size(tower, "image_size") / vision_size(tower, "patch_size");
}

void add_gemma3_tower(TowerParts& parts) {
  const int64_t across = add_siglip(parts) / block_of(parts.tower, 4);
  const int side = vision_size(parts.tower, "image_size");
  parts.config.update({{"model_type", "gemma3"},
                       {"mm_tokens_per_image", across * across},
                       {"boi_token_index", token_spelled(parts.model, "<start_of_image>")},
                       {"eoi_token_index", token_spelled(parts.model, "<end_of_image>")},
                       {"image_token_index", find_token(parts.model, "<image_soft_token>").value_or(0)}});
  parts.processor["size"] = {{"height", side}, {"width", side}};
  if (Entry* norm =
          find_entry(parts, "mm.soft_emb_norm.weight", {vision_size(parts.tower, "embedding_length")}))
    restore_zero_centred(*norm);
}

void add_idefics3_tower(TowerParts& parts) {
  add_siglip(parts);
  const int side = vision_size(parts.tower, "image_size");
  const int longest_side =
      parts.tower.metadata.integer("clip.vision.preproc_image_size", 1, 1 << 20).value_or(4 * side);
  parts.config.update({{"model_type", "idefics3"},
                       {"scale_factor", block_of(parts.tower, 2)},
                       {"image_token_id", token_spelled(parts.model, "<image>")}});
  parts.processor["max_image_size"]["longest_edge"] = side;
  parts.processor["size"]["longest_edge"] = longest_side;
}

/// Older files give Mistral's decoder Llama's architecture.
void add_pixtral_tower(TowerParts& parts) {
  const Header& tower = parts.tower;
  const int hidden = vision_size(tower, "embedding_length");
  const int heads = tower.metadata["clip.vision.attention.head_count"].integer(1, 1024);
  const int layers = tower.metadata["clip.vision.block_count"].integer(1, 1024);
  Json text = parts.config;
  if (text["model_type"] == "llama") text.update({{"model_type", "mistral"}, {"sliding_window", nullptr}});
  parts.config.update(
      {{"model_type", "mistral3"},
       {"text_config", text},
       {"image_token_id", token_spelled(parts.model, "[IMG]")},
       {"multimodal_projector_bias", tower.tensors.contains("mm.1.bias")},
       {"spatial_merge_size", tower.metadata.integer("clip.vision.spatial_merge_size", 1, 64).value_or(2)}});
  parts.config["vision_config"] = {{"num_hidden_layers", layers},
                                   {"hidden_size", hidden},
                                   {"hidden_act", tower.metadata.enabled("clip.use_silu") ? "silu" : "gelu"},
                                   {"intermediate_size", vision_size(tower, "feed_forward_length")},
                                   {"num_attention_heads", heads},
                                   {"patch_size", vision_size(tower, "patch_size")}};
  parts.processor["size"]["longest_edge"] = vision_size(tower, "image_size");
  // A tower's kind is known by the names of its tensors.
  if (auto patches = parts.entries.extract(kPatches))
    parts.entries[std::string(kTowerRoot) + "v.patch_conv.weight"] = patches.mapped();
  parts.entries.erase(std::string(kTowerRoot) + "v.token_embd.img_break");  // a row of the embedding
  // The converter interleaves the two halves of each query and key head.
  for (int layer = 0; hidden % (2 * heads) == 0 && layer < layers; ++layer) {
    for (const char* module : {"attn_q", "attn_k"}) {
      const std::string name = fmt::format("v.blk.{}.{}.weight", layer, module);
      if (Entry* entry = find_entry(parts, name.c_str(), {hidden, hidden}))
        entry->weight = reorder_rows(entry->weight, 0, 1, turned_grid(hidden / heads / 2, 2));
    }
  }
}

constexpr std::array kTowerKinds = {
    TowerKind{"qwen3vl_merger", "qwen3_vl", add_merging_tower},
    TowerKind{"qwen3vl_merger", "qwen3_5", add_merging_tower},
    TowerKind{"qwen3vl_merger", "qwen4", add_merging_tower},
    TowerKind{"gemma4v", "gemma4", add_pooled_tower},
    TowerKind{"gemma4uv", "gemma4", add_unified_tower},
    TowerKind{"gemma3", "gemma3", add_gemma3_tower},
    TowerKind{"idefics3", "llama", add_idefics3_tower},
    TowerKind{"pixtral", "llama", add_pixtral_tower},
    TowerKind{"pixtral", "ministral3", add_pixtral_tower},
};

}  // namespace

std::span<const TowerKind> tower_kinds() {
  return kTowerKinds;
}

int vision_size(const Header& tower, const char* key) {
  return tower.metadata[fmt::format("clip.vision.{}", key)].integer(1, 1 << 20);
}

}  // namespace ingot::gguf
