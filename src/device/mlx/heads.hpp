#pragma once

#include "device/mlx/norm.hpp"
#include "device/mlx/paged_attention.hpp"
#include "device/mlx/rotation.hpp"

namespace ingot::mlx_device {

/// Takes an attention op's input to the heads that attend, and those that are stored.
class Heads {
 public:
  struct Prepared {
    std::optional<mx::array> queries;  // [rows, heads, head_size], if the op has any
    std::optional<mx::array> entries;  // as `Pool::write` takes them, if the op stores
  };

  Heads(const op::Attention& op, const KvCache& cache, const Rope& rope, Weights& weights);

  /// With `kernels`, a few rows of text take kernels/heads.h.
  Prepared operator()(const mx::array& input, const Places& places, PagedKernels* kernels) const;

 private:
  int heads_;
  int stored_heads_;
  int size_;
  int latent_;
  mx::Dtype cache_type_;
  Norm query_norm_;
  Norm key_norm_;
  Norm value_norm_;
  Rotation rotate_;
  const Vector* settings_;  // of the kernel
};

}  // namespace ingot::mlx_device
