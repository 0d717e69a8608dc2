#pragma once

#include "device/cuda/constants.hpp"
#include "device/cuda/value_buffers.hpp"

namespace ingot::cuda {

/// Lowers an op that mixes rows. Each is one step, which takes in no neighbour.
struct MixerLowering {
  const Plan& plan;
  const Program& program;
  Constants& constants;
  ValueBuffers& values;
  const Bf16* input;  // of the op

  Attention lower(const op::Attention& op, const Node& node);
  /// Its input is in f32.
  Indexer lower(const op::ChooseBlocks& op, const Node& node);
  ShortConvolution lower(const op::GatedConvolution& op, const Node& node);
  ShortConvolution lower(const op::DilatedConvolution& op, const Node& node);
  Delta lower(const op::Mamba& op, const Node& node);
  Delta lower(const op::GatedDelta& op, const Node& node, const WeightPtr& skip = nullptr);

 private:
  /// For a step that has the fields of RoPE.
  template <class Turning>
  Turning with_rope(Turning step, const Rope& rope);
  /// As [tap][channel].
  const float* taps_of(const Convolution& convolution);
};

}  // namespace ingot::cuda
