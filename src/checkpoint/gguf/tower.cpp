// A file has no place for some settings of images. Those are the published models'.
#include "checkpoint/gguf/tower.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "checkpoint/gguf/blocks.hpp"
#include "checkpoint/views.hpp"

namespace ingot::gguf {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPatches = "vision_tower.v.patch_embd.weight";

int vision_size(const Header& tower, const char* key) {
  return tower.metadata[fmt::format("clip.vision.{}", key)].integer(1, 1 << 20);
}

/// Of the first axis, or the one that `axis` names. It is 1 for a tensor that the binder will find missing.
int64_t extent_of(const Header& tower, const std::string& name, size_t axis = 0) {
  const auto tensor = tower.tensors.find(name);
  return tensor != tower.tensors.end() && axis < tensor->second.shape.size() ? tensor->second.shape[axis] : 1;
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

/// What the two kinds of tower add to, as they read their files.
struct Parts {
  const Header& model;
  const Header& tower;
  Json config;
  Json processor;
  Entries entries;
};

/// The converter stores the convolution's two frames apart, and numbers each further merger by its block.
void add_merging_tower(Parts& parts) {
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

/// The converter puts the colour before the row and the column of a patch.
void add_pooled_tower(Parts& parts) {
  const Header& model = parts.model;
  const Header& tower = parts.tower;
  const int hidden = vision_size(tower, "embedding_length");
  const int heads = vision_size(tower, "attention.head_count");
  const int pixels = vision_size(tower, "patch_size");
  const int block = tower.metadata.integer("clip.vision.projector.scale_factor", 1, 64).value_or(3);
  parts.config.update(
      {{"image_token_id", token_spelled(model, "<|image|>")},
       {"boi_token_id", token_spelled(model, "<|image>")},
       {"eoi_token_id", token_spelled(model, "<image|>")},
       {"pad_token_id",
        find_token(model, "<pad>")
            .value_or(model.metadata.integer("tokenizer.ggml.padding_token_id", 0, INT32_MAX).value_or(0))},
       {"vision_config",
        {{"num_hidden_layers", vision_size(tower, "block_count")},
         {"hidden_size", hidden},
         {"intermediate_size", vision_size(tower, "feed_forward_length")},
         {"num_attention_heads", heads},
         {"num_key_value_heads", heads},
         {"head_dim", extent_of(tower, "v.blk.0.attn_q_norm.weight")},
         {"rms_norm_eps", tower.metadata["clip.vision.attention.layer_norm_epsilon"].number(0, 1)},
         {"position_embedding_size", extent_of(tower, "v.position_embd.weight", 1)},
         {"patch_size", pixels},
         {"pooling_kernel_size", block},
         {"standardize", tower.tensors.contains("v.std_bias")},
         {"use_clipped_linears", tower.tensors.contains("v.blk.0.attn_q.input_max")}}}});
  // The models with inputs for each layer read an image in order, and the others see it whole.
  if (parts.config["hidden_size_per_layer_input"] == 0)
    parts.config["use_bidirectional_attention"] = "vision";
  parts.processor.update({{"pooling_kernel_size", block}, {"do_normalize", true}});

  const auto patches = parts.entries.find(kPatches);
  if (patches == parts.entries.end() || patches->second.shape != Shape{hidden, 3, pixels, pixels}) return;
  const WeightPtr stored = patches->second.weight;
  const int area = pixels * pixels;
  const auto colour_last = [area](const float* in, float* out) {
    for (int i = 0; i < 3 * area; ++i) out[i] = in[i % 3 * area + i / 3];
  };
  patches->second = {{hidden, int64_t{3} * area},
                     remade_rows(stored, hidden, 3 * area, stored->format().type, colour_last)};
}

struct Candidate {
  fs::path file;
  Header header;
};

/// Throws unless the file is a tower of that kind, for a decoder of that width.
Candidate check_candidate(const fs::path& file, Header header, std::string_view kind, int width) {
  const JsonField& metadata = header.metadata;
  const char* key =
      metadata["clip.vision.projector_type"] ? "clip.vision.projector_type" : "clip.projector_type";
  if (metadata[key].string() != kind)
    metadata.refuse(ErrorCode::unsupported, key, fmt::format("this model needs {}", kind));
  if (vision_size(header, "projection_dim") != width)
    metadata.refuse(ErrorCode::unsupported, "clip.vision.projection_dim",
                    fmt::format("this model needs {}", width));
  return {file, std::move(header)};
}

/// A folder may hold one tower in several precisions, of which the first by name serves, or the towers of
/// several models. Of those, only the name in its metadata tells which is this model's.
Candidate choose_tower(const Files& files, const Header& model, std::string_view kind, int width) {
  std::vector<Candidate> candidates;
  Error obstacle(ErrorCode::not_found,
                 "its vision tower would be in an mmproj file beside it, and there is none");
  for (const fs::path& file : files.towers) {
    try {
      candidates.push_back(check_candidate(file, files.read_header(file), kind, width));
    } catch (const Error& error) {
      if (!is_about_the_model(error)) throw;
      obstacle = error;
    }
  }
  if (candidates.empty()) throw Error(obstacle);
  const auto name_of = [](const Candidate& candidate) {
    return candidate.header.metadata.text("general.name");
  };
  const auto own = std::ranges::find(candidates, model.metadata.text("general.name"), name_of);
  if (own != candidates.end()) return std::move(*own);
  if (std::ranges::count(candidates, name_of(candidates[0]), name_of) == std::ssize(candidates))
    return std::move(candidates[0]);
  fail(ErrorCode::invalid_argument,
       "the mmproj files beside it are of several other models: keep only its own there");
}

}  // namespace

Tower open_tower(const Files& files, const Header& model, const JsonField& config) {
  const std::string family = config["model_type"].string();
  const bool is_pooled = family == "gemma4";
  if (!is_pooled && !family.starts_with("qwen3_vl") && !family.starts_with("qwen3_5"))
    fail(ErrorCode::unsupported, "it has no vision tower");
  const auto [file, tower] = choose_tower(files, model, is_pooled ? "gemma4v" : "qwen3vl_merger",
                                          config["hidden_size"].integer(1, INT32_MAX));
  Parts parts{model,
              tower,
              config.tree(),
              {{"patch_size", vision_size(tower, "patch_size")},
               {"image_mean", tower.metadata["clip.vision.image_mean"].numbers()},
               {"image_std", tower.metadata["clip.vision.image_std"].numbers()}}};
  for (const auto& [name, tensor] : tower.tensors) {
    const bool hears = name.starts_with("a.") || name.starts_with("mm.a.");
    if (!hears) parts.entries[std::string(kTowerRoot) + name] = {tensor.shape, weight_of(name, tensor)};
  }
  (is_pooled ? add_pooled_tower : add_merging_tower)(parts);
  return {JsonField::parse(dump(parts.config), files.model.string()),
          JsonField::parse(dump(parts.processor), file.string()), std::move(parts.entries)};
}

}  // namespace ingot::gguf
