// Matches the updates of LoRA adapters to a model's projections.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/adapter/adapter.hpp"
#include "checkpoint/tensor.hpp"
#include "ingot/adapter.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// How much of a model one adapter changes.
struct AppliedAdapter {
  std::string name;
  std::string base;  // as in `StoredAdapter`
  int least_rank = kMostRank;
  int most_rank = 0;
  int projections = 0;
  int64_t bytes = 0;
};

/// Such as "sql: rank 16 on 196 projections, 38.50 MiB, trained on Qwen/Qwen3-4B".
std::string describe(const AppliedAdapter& adapter);

/// Hands out updates while a model is bound. Errors name the adapter.
class Adapters {
 public:
  /// Reads configs and tensor headers.
  explicit Adapters(const std::vector<Adapter>& adapters);

  /// The updates to a matrix, which has any of these names. Once they are read, they throw if a value is not
  /// finite, or if the adapter holds a copy of its base's matrix that differs from `base`, which may be null.
  std::vector<LowRank> take(const std::vector<std::string>& names, const Shape& shape, const WeightPtr& base);
  /// For a module that the model never runs.
  void skip(const std::string& module);

  /// Throws if an adapter has an update that the plan lacks.
  std::vector<AppliedAdapter> check_applied(const Plan& plan) const;

 private:
  struct Taken {
    std::string module;
    LowRank update;
  };

  struct Source {
    Adapter adapter;
    std::string base;
    std::map<std::string, StoredUpdate> left;  // by the name within the decoder
    std::vector<Taken> taken;
  };

  std::vector<Source> sources_;
};

}  // namespace ingot
