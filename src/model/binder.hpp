#pragma once

#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/formats/quantizer.hpp"
#include "checkpoint/views.hpp"
#include "checkpoint/weight_source.hpp"
#include "plan/plan.hpp"

namespace ingot {

class Adapters;

/// Where checkpoints keep the parts beside their decoder.
inline constexpr std::array kOuterRoots = {"", "model.", "language_model.", "model.language_model."};
/// The modules there that serve images, by mlx-vlm's names.
inline constexpr std::array kVisionParts = {"vision_tower", "vision_model",          "vision_embedder",
                                            "embed_vision", "multi_modal_projector", "connector"};

/// What a matrix is for, where that matters to quantizing or to random weights.
enum class Role : uint8_t {
  plain,
  /// Small and sensitive, so it is quantized to 8 bits, as in mlx-lm.
  router,
  /// A router that mlx-lm cannot quantize, or an indexer, whose choices rounded inputs would change.
  float_router,
  /// An embedding or a head. It gets integers in place of FP8, which are more exact at the same size.
  vocabulary,
  /// Often the only part of a checkpoint that is quantized. It then stays as it is while the rest is.
  experts,
  /// Random ones are faint. Mixing at full strength makes all tokens alike, and they choose the same experts.
  mixer_output,
};

struct MatrixOptions {
  WeightPtr input_gain;  // of the norm before it: quantizing spares the inputs that this amplifies
  bool bias = false;
  Role role = Role::plain;
};

/// A weight under the name and in the shape that its family binds it by.
struct BoundWeight {
  enum class Use : uint8_t {
    as_is,
    plus_one,  // as the gain of a zero-centred norm
    skipped,   // It is not quantized, and `weight` is null if the checkpoint lacks it.
  };

  std::string name;
  Shape shape;
  WeightPtr weight;
  Use use = Use::as_is;
};

/// Binds a checkpoint's modules to the parts of a spec, quantizing them if asked. Names are those of a
/// text-only model, such as "model.layers.0.mlp.up_proj", wherever the checkpoint keeps its decoder.
class Binder {
 public:
  /// `nested` is whether this family's decoder is likeliest to lie under "language_model". Projections get
  /// the updates that `adapters` have for them.
  Binder(WeightSource& source, QuantizeTo target, bool nested, Adapters* adapters = nullptr);
  /// For the vision tower, if there is one. Its names are mlx-vlm's, such as "vision_tower.merger.norm" and
  /// "embed_vision.embedding_projection". It quantizes nothing.
  static std::optional<Binder> of_tower(WeightSource& source);
  /// For the draft layer, if there is one. Its names start with "mtp.", and for a checkpoint that has it
  /// after the decoder's `layers`, with "mtp.layers.0.". It quantizes only what is in floats.
  static std::optional<Binder> of_draft(WeightSource& source, int layers, QuantizeTo target);
  /// For a decoder that may have been saved without a head, and then without "model." in its names.
  static Binder of_headless(WeightSource& source, QuantizeTo target);

  bool has(const std::string& name, const Shape& shape = {}) const;
  /// `typical` is as for `WeightSource::vector`.
  WeightPtr vector(const std::string& name, const Shape& shape, float typical);
  /// The `1 + w` of a norm that stores `w`.
  WeightPtr zero_centred_gain(const std::string& name, int width);
  /// `shape` is [outputs, inputs], or [experts, outputs, inputs].
  Projection projection(const std::string& module, const Shape& shape, const MatrixOptions& options = {});
  /// The same for a matrix without a bias that mlx-lm renames, and that may be stored under either name.
  Projection renamed_projection(const std::string& published, const std::string& module, const Shape& shape,
                                const MatrixOptions& options = {});
  /// The adapters' updates to a module that the checkpoint stores in other parts, or under another name.
  /// `base` is its matrix, if there is one.
  std::vector<LowRank> updates(const std::string& module, const Shape& shape,
                               const WeightPtr& base = nullptr);
  /// Whether a config that ties `head` to `embedding` is to be believed. As in transformers, it is not if
  /// the checkpoint stores a head with other values.
  bool can_tie(const std::string& head, const std::string& embedding);
  /// Lets a checkpoint have tensors whose names start so.
  void ignore(const std::string& prefix) { source_.ignore(stored_name(prefix)); }
  /// A module that the model never runs, and that a checkpoint may or may not have.
  void skip(const std::string& module, const Shape& shape);

  // What a checkpoint lays out otherwise than a family binds it is taken as it is stored, rearranged, and
  // then adopted.
  WeightPtr stored_matrix(const std::string& name, const Shape& shape);
  WeightPtr stored_vector(const std::string& name, const Shape& shape);
  std::optional<std::vector<int64_t>> stored_integers(const std::string& name, int64_t count) {
    return source_.integers(stored_name(name), count);
  }
  const Transposer& transposer() const { return transposer_; }
  WeightPtr adopt_matrix(const std::string& module, const Shape& shape, WeightPtr weight,
                         const MatrixOptions& options);
  WeightPtr adopt_vector(const std::string& name, const Shape& shape, WeightPtr weight);

  /// In the order in which they were bound.
  const std::vector<BoundWeight>& weights() const { return weights_; }
  /// The stored tensors under the first root that nothing has bound.
  std::vector<std::string> unused() const;
  int64_t parameters() const { return parameters_; }

 private:
  /// The start of a name, and what the checkpoint has in its place.
  using Root = std::pair<std::string, std::string>;

  Binder(WeightSource& source, std::array<Root, 2> roots);
  std::string stored_name(const std::string& name) const;

  WeightSource& source_;
  QuantizeTo target_;
  Adapters* adapters_ = nullptr;
  bool keeps_quantized_ = false;
  std::array<Root, 2> roots_;  // the second is for any name that the first does not fit
  Transposer transposer_;
  std::vector<BoundWeight> weights_;
  int64_t parameters_ = 0;
};

/// Throws if there are any `names`: a tensor that has no role would have had one where the model was trained.
void refuse_unused(std::vector<std::string> names, const std::string& checkpoint);

}  // namespace ingot
