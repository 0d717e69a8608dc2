// A graph as the CPU runs it: neighbours fused, and values placed in buffers by liveness.
#pragma once

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "device/cpu/kernels.hpp"
#include "device/cpu/packed_matrix.hpp"
#include "plan/plan.hpp"

namespace ingot::cpu {

/// Indexes `ProgramWeights::vectors`.
using VectorId = int;
constexpr VectorId kNoVector = -1;

struct Norm {
  VectorId weight = kNoVector;  // none if there is no norm
  int width = 0;
  float epsilon = 0;
  VectorId bias = kNoVector;  // makes it a layer norm, of whole rows
  int groups = 1;
};

constexpr int kNoMatrix = -1;

/// What one adapter adds to a part: the product of some of a row's low-rank values with a matrix.
struct Update {
  int up = kNoMatrix;
  int first = 0;  // of those values
};

struct Part {
  int matrix = 0;  // indexes `ProgramWeights::matrices`
  VectorId bias = kNoVector;
  std::vector<Update> updates;  // for each adapter, if the step has `downs`
};

namespace step {

struct Embed {
  int matrix = 0;
  float scale = 1;
};

struct Normalize {
  Norm norm;
};

/// Inputs: x, and perhaps a residual to add to the result.
struct Linear {
  Norm norm;  // of x
  std::vector<Part> parts;
  std::optional<Part> gate;  // of the only part
  Finish finish;
  /// For each adapter, the matrix that gives a row's low-rank values for all parts, or `kNoMatrix`. Empty if
  /// no part has an update.
  std::vector<int> downs;
};

struct HeadLinear {
  Linear linear;
  int heads = 0;
  int passed = 0;
};

using op::Gate;

/// The matrices of all the experts that a router chooses among.
struct ExpertStacks {
  Linear inner;
  Linear down;
  int count = 0;
  int chosen = 0;
};

/// Inputs: x, and what the router reads.
struct Experts {
  struct Shared {
    Linear inner;
    Linear down;
  };

  /// As `SigmoidScores`.
  struct Sigmoid {
    VectorId bias = kNoVector;
    int groups = 1;
    int open_groups = 1;
    float epsilon = 0;
  };

  Linear router;  // its second part gives the shared expert's logit, if there is one
  ExpertStacks stacks;
  bool renormalize = true;
  VectorId scales = kNoVector;
  std::optional<Sigmoid> sigmoid;
  std::optional<Shared> shared;
};

struct ChooseBlocks {
  int heads = 0;
  int chosen = 0;
  int cache = 0;
  int rope = 0;
  int state = 0;
  Norm query_norm;
  Norm key_norm;
};

struct Attention {
  int heads = 0;
  int cache = 0;
  int rope = 0;
  Norm query_norm;
  Norm key_norm;
  Norm value_norm;
  float scale = 1;
  VectorId sinks = kNoVector;
  bool gated = false;
  bool stores = true;
  bool sees_image = false;
  QueryGrowth growth;
};

struct Convolution {
  int state = 0;
  int taps = 0;
  int channels = 0;
  VectorId weights = kNoVector;
  VectorId bias = kNoVector;
  int dilation = 1;
};

struct GatedConvolution {
  Convolution convolution;
};

struct DilatedConvolution {
  Convolution convolution;
};

/// Or Mamba, if it has `skip`.
struct GatedDelta {
  DeltaShape shape;
  Convolution convolution;
  VectorId decay_log = kNoVector;
  VectorId decay_bias = kNoVector;
  Norm norm;
  VectorId skip = kNoVector;
  Activation gate = Activation::silu;
};

using op::Add;
using op::ImageRows;
using op::Keep;
using op::MatchStreams;
using op::NgramEmbed;
using op::Patches;
using op::Previous;
using op::ReadStreams;
using op::WriteStreams;

struct Locate {
  int matrix = 0;
  int side = 0;
  bool square = false;
};

using op::Activate;
using op::Clamp;
using op::Concat;

struct PatchAttention {
  int heads = 0;
  int head_size = 0;
  float scale = 1;
  std::array<std::vector<float>, 2> frequencies;  // of the column, and of the row
  bool halves = false;
  Norm query_norm;
  Norm key_norm;
  Norm value_norm;
};

using op::Join;

struct Pool {
  float scale = 1;
  VectorId shift = kNoVector;
  VectorId gain = kNoVector;
};

}  // namespace step

struct Step {
  std::variant<step::Embed, step::Normalize, step::Linear, step::HeadLinear, step::Gate, step::Experts,
               step::Attention, step::GatedDelta, step::GatedConvolution, step::Add, step::ImageRows,
               step::Previous, step::Keep, step::Patches, step::Locate, step::Activate, step::Clamp,
               step::Concat, step::PatchAttention, step::Join, step::Pool, step::NgramEmbed,
               step::ChooseBlocks, step::DilatedConvolution, step::ReadStreams, step::WriteStreams,
               step::MatchStreams>
      work;
  std::vector<Value> inputs;
  Value output = 0;
};

struct Placement {
  int buffer = -1;  // none if the value is not stored
  int width = 0;
  int patches = 1;  // that a row stands for, in a tower
};

struct Routine {
  std::vector<Step> steps;
  std::vector<size_t> layer_ends;      // for each layer, the number of steps up to its end
  std::vector<Placement> placements;   // of each value
  std::vector<int64_t> buffer_floats;  // for each row or patch
  std::vector<Value> inputs;
  std::vector<Value> outputs;
};

/// It refers to no weight but n-gram tables, only to the lists in `ProgramWeights`.
struct Program {
  Routine decoder;
  Routine head;
  Routine draft;  // empty if the plan has none
  Routine tower;  // likewise
  PatchShape patch_shape;
  Gathering gathering = Gathering::row;
};

struct ProgramWeights {
  std::vector<Stack> matrices;
  std::vector<WeightPtr> vectors;  // norms, biases and the like; one of several rows is kept column by column
};

/// Lists the weights, and reads none.
Program lower(const Plan& plan, ProgramWeights& weights);
/// Likewise, without the router and any shared expert.
step::ExpertStacks lower_stacks(const op::Experts& op, ProgramWeights& weights);

}  // namespace ingot::cpu
