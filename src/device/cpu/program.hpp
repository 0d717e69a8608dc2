// A graph as the CPU runs it: neighbours fused, and values placed in buffers by liveness.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "plan/plan.hpp"

namespace ingot::cpu {

/// Indexes `ProgramWeights::vectors`.
using VectorId = int;
constexpr VectorId kNoVector = -1;

struct Norm {
  VectorId weight = kNoVector;  // none if there is no norm
  float epsilon = 0;
};

struct Part {
  int matrix = 0;  // indexes `ProgramWeights::matrices`
  VectorId bias = kNoVector;
};

namespace step {

struct Embed {
  int matrix = 0;
};

struct Normalize {
  Norm norm;
};

/// Inputs: x, and perhaps a residual to add to the result.
struct Linear {
  Norm norm;  // of x
  std::vector<Part> parts;
  std::optional<Part> gate;  // of the only part
};

struct Attention {
  int heads = 0;
  int cache = 0;
  int rope = 0;
  Norm query_norm;
  Norm key_norm;
  float scale = 1;
};

struct Add {};

}  // namespace step

struct Step {
  std::variant<step::Embed, step::Normalize, step::Linear, step::Attention, step::Add> work;
  std::vector<Value> inputs;
  Value output = 0;
};

struct Routine {
  std::vector<Step> steps;
  std::vector<int> buffers;        // of each value that is stored
  std::vector<int> buffer_widths;  // a buffer holds values of one width
  Value result = 0;
};

/// It refers to no weight, only to the lists in `ProgramWeights`.
struct Program {
  Routine decoder;
  Routine head;
};

struct ProgramWeights {
  std::vector<WeightPtr> matrices;
  std::vector<WeightPtr> vectors;  // norms and biases
};

/// Lists the weights, and reads none.
Program lower(const Plan& plan, ProgramWeights& weights);

}  // namespace ingot::cpu
