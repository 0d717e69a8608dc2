#include "model/binder.hpp"

#include <fmt/core.h>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "model/adapters.hpp"

namespace ingot {
namespace {

constexpr const char* kRoot = "model.";
constexpr const char* kNest = "language_model.";
constexpr float kSpread = 0.02F;
constexpr float kFaintSpread = kSpread / 64;

/// Where a kind of tower may lie, below one of the `kOuterRoots`.
struct TowerPlace {
  const char* bound;   // the start of the names that its family binds
  const char* stored;  // what the checkpoint has in place of that
  const char* sign;    // a tensor that follows
};

constexpr auto kTowerPlaces = std::to_array<TowerPlace>({
    {"vision_tower.", "vision_tower.", "patch_embed.proj.weight"},
    {"vision_tower.", "visual.", "patch_embed.proj.weight"},
    {"vision_tower.", "vision_tower.", "patch_embedder.input_proj.weight"},
    {"vision_tower.vision_model.", "vision_tower.vision_model.", "embeddings.patch_embedding.weight"},
    {"vision_tower.vision_model.", "vision_tower.", "embeddings.patch_embedding.weight"},
    {"vision_tower.vision_model.", "vision_tower.vision_model.", "patch_conv.weight"},
    {"vision_tower.vision_model.", "vision_tower.", "patch_conv.weight"},
    {"vision_model.", "vision_model.", "embeddings.patch_embedding.weight"},
    {"vision_embedder.", "vision_embedder.", "patch_dense.weight"},
});

std::string find_root(const WeightSource& source, const std::string& likeliest) {
  // Early versions of transformers 5 repeat a level when they save a fine-tuned Qwen3.5.
  for (const char* root :
       {likeliest.c_str(), "model.language_model.", "language_model.model.", "model.text_model.", kNest,
        "model.language_model.language_model.language_model."}) {
    if (source.has(std::string(root) + "embed_tokens.weight", {})) return root;
  }
  return kRoot;
}

}  // namespace

Binder::Binder(WeightSource& source, QuantizeTo target, bool nested, Adapters* adapters)
    : source_(source), target_(target), adapters_(adapters) {
  const std::string root = find_root(source, std::string(nested ? kNest : "") + kRoot);
  roots_ = {Root(kRoot, root), Root("", root.starts_with(kNest) ? kNest : "")};
  // Nemotron's decoder is bound as "backbone", which transformers 5 may save as "model".
  if (!has("model.embed_tokens.weight") && has("model.embeddings.weight")) roots_[0].first = "backbone.";
}

Binder::Binder(WeightSource& source, std::array<Root, 2> roots) : source_(source), roots_(std::move(roots)) {}

std::optional<Binder> Binder::of_tower(WeightSource& source) {
  for (const std::string outer : kOuterRoots) {
    for (const auto& [bound, stored, sign] : kTowerPlaces) {
      const std::string root = outer + stored;
      if (source.has(root + sign, {})) return Binder(source, {Root(bound, root), Root("", outer)});
    }
  }
  return std::nullopt;
}

std::optional<Binder> Binder::of_draft(WeightSource& source, int layers, QuantizeTo target) {
  const auto rooted = [&](const Root& root, const std::string& outer) {
    Binder binder(source, {root, Root("", outer)});
    binder.target_ = target;
    binder.keeps_quantized_ = true;
    return binder;
  };
  for (const std::string outer : kOuterRoots) {
    if (source.has(outer + "mtp.fc.weight", {}) || source.has(outer + "mtp.fc_hidden.weight", {}))
      return rooted({"mtp.", outer + "mtp."}, outer);
  }
  const std::string after_last = fmt::format("{}layers.{}.", kRoot, layers);
  if (source.has(after_last + "eh_proj.weight", {})) return rooted({"mtp.layers.0.", after_last}, "");
  return std::nullopt;
}

Binder Binder::of_headless(WeightSource& source, QuantizeTo target) {
  Binder binder(source, target, /*nested=*/false);
  if (source.has("embed_tokens.weight", {})) binder.roots_[0].second.clear();
  return binder;
}

bool Binder::has(const std::string& name, const Shape& shape) const {
  return source_.has(stored_name(name), shape);
}

WeightPtr Binder::vector(const std::string& name, const Shape& shape, float typical) {
  return adopt_vector(name, shape, source_.vector(stored_name(name), shape, typical));
}

WeightPtr Binder::zero_centred_gain(const std::string& name, int width) {
  const WeightPtr stored = vector(name, {width}, 0);
  weights_.back().use = BoundWeight::Use::plus_one;
  return adjusted(stored, 1, 1);
}

Projection Binder::projection(const std::string& module, const Shape& shape, const MatrixOptions& options) {
  const float spread = options.role == Role::mixer_output ? kFaintSpread : kSpread;
  const WeightPtr stored = source_.matrix(stored_name(module + ".weight"), shape, spread);
  return {adopt_matrix(module, shape, stored, options),
          options.bias ? vector(module + ".bias", {shape.begin(), shape.end() - 1}, 0) : nullptr,
          updates(module, shape, stored)};
}

Projection Binder::renamed_projection(const std::string& published, const std::string& module,
                                      const Shape& shape, const MatrixOptions& options) {
  const WeightPtr stored = stored_matrix((has(module + ".weight") ? module : published) + ".weight", shape);
  return {
      adopt_matrix(module, shape, stored, options), nullptr,
      adapters_ != nullptr ? adapters_->take({module, published}, shape, stored) : std::vector<LowRank>()};
}

std::vector<LowRank> Binder::updates(const std::string& module, const Shape& shape, const WeightPtr& base) {
  return adapters_ != nullptr ? adapters_->take({module}, shape, base) : std::vector<LowRank>();
}

bool Binder::can_tie(const std::string& head, const std::string& embedding) {
  return !source_.has_own_values(stored_name(head), stored_name(embedding));
}

void Binder::skip(const std::string& module, const Shape& shape) {
  ignore(module + ".");
  if (adapters_ != nullptr) adapters_->skip(module);
  const std::string name = module + ".weight";
  WeightPtr weight;
  if (has(name, shape)) weight = shape.size() > 1 ? stored_matrix(name, shape) : stored_vector(name, shape);
  weights_.push_back({name, shape, weight, BoundWeight::Use::skipped});
}

WeightPtr Binder::stored_matrix(const std::string& name, const Shape& shape) {
  return source_.matrix(stored_name(name), shape, kSpread);
}

WeightPtr Binder::stored_vector(const std::string& name, const Shape& shape) {
  return source_.vector(stored_name(name), shape, 0);
}

WeightPtr Binder::adopt_matrix(const std::string& module, const Shape& shape, WeightPtr weight,
                               const MatrixOptions& options) {
  const bool router = options.role == Role::router;
  const bool kept =
      weight->format().quantized() && (keeps_quantized_ || router || options.role == Role::experts);
  if (target_.bits != 0 && !kept && options.role != Role::float_router) {
    const bool int8 = router || (target_.fp8 && options.role == Role::vocabulary);
    weight = quantized(std::move(weight), int8 ? QuantizeTo{8, 64} : target_, options.input_gain);
  }
  return adopt_vector(module + ".weight", shape, std::move(weight));
}

WeightPtr Binder::adopt_vector(const std::string& name, const Shape& shape, WeightPtr weight) {
  parameters_ += count_values(shape);
  weights_.push_back({name, shape, weight});
  return weight;
}

std::vector<std::string> Binder::unused() const {
  std::vector<std::string> names = source_.unused();
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(roots_[0].second); });
  return names;
}

std::string Binder::stored_name(const std::string& name) const {
  const Root& root = name.starts_with(roots_[0].first) ? roots_[0] : roots_[1];
  return root.second + name.substr(root.first.size());
}

void refuse_unused(std::vector<std::string> names, const std::string& checkpoint) {
  // Old versions of transformers saved the frequencies, which follow from the config.
  std::erase_if(names, [](const std::string& name) { return name.ends_with("rotary_emb.inv_freq"); });
  if (names.empty()) return;
  fail(ErrorCode::bad_checkpoint, "{}: tensor {}{} has no place in the model that its config describes",
       checkpoint, printable(names[0]),
       names.size() > 1 ? fmt::format(" (and {} more)", names.size() - 1) : "");
}

}  // namespace ingot
