#pragma once

#include <functional>

#include "device/mlx/caches.hpp"
#include "device/mlx/kept_rows.hpp"
#include "device/mlx/ngrams.hpp"
#include "device/mlx/rotation.hpp"
#include "device/mlx/states.hpp"
#include "device/mlx/updates.hpp"

namespace ingot::mlx_device {

/// The type of a plan's activations: that of its embedding table. But f16 beside norms in f32, as in every
/// GGUF file, only stores the weights of a model that may overflow it, and gives way to bf16.
FloatType activation_type(const Plan& plan);
/// Keys and values have 16 bits even where activations have 32. Those of encoders, which have LayerNorm after
/// every layer, are too small to overflow, and take f16 for its three more bits.
FloatType cache_type(const Plan& plan);

/// The rows of a step that stand for images.
struct ImageInputs {
  mx::array rows;
  mx::array features;  // [those rows, feature width]
};

/// What the ops of a step share.
struct StepInputs {
  mx::array tokens;  // [rows]
  Places places;
  std::optional<ImageInputs> images;
  const Caches& caches;
  Caches::Step& cache_step;
  States::Step& state_step;
  std::vector<Ngrams::Lookup>& lookups;
  KeptRows* kept;  // if the plan has a draft graph
};

/// What a graph runs on: a step, or else a picture.
struct RunInputs {
  const StepInputs* step = nullptr;
  const Picture* picture = nullptr;
  PatchGrid grid;
  std::optional<UpdatedRows> updated;
};

/// One graph of a plan, as functions that add its ops to a lazy MLX graph.
class Program {
 public:
  /// It can run once `weights`, which must outlive it, are loaded.
  Program(const Plan& plan, const Graph& graph, Weights& weights);

  /// From the graph's inputs to its outputs.
  Arrays run(const StepInputs& step, const std::optional<UpdatedRows>& updated,
             const Arrays& inputs = {}) const;

  /// Those of a graph's values that are still to be read.
  using Values = std::vector<std::optional<mx::array>>;
  /// Brings `values` from the end of the layer before to the end of this one. The last returns the output.
  std::optional<mx::array> run_layer(const RunInputs& inputs, int layer, Values& values) const;

  using Function = std::function<mx::array(const Arrays& inputs, const RunInputs& run)>;

 private:
  struct Instruction {
    Function function;
    std::vector<Value> inputs;
    Value output = 0;
  };

  void advance(const RunInputs& inputs, int first, int end, Values& values) const;

  std::vector<Instruction> instructions_;
  std::vector<int> last_uses_;
  std::vector<int> layer_ends_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
};

}  // namespace ingot::mlx_device
