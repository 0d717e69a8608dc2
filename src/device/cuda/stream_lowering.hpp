#pragma once

#include "device/cuda/constants.hpp"
#include "device/cuda/value_buffers.hpp"

namespace ingot::cuda {

/// Lowers the ops on several residual streams.
struct StreamLowering {
  Constants& constants;
  ValueBuffers& values;

  StreamsRead lower(const op::ReadStreams& op, const Node& node);
  StreamsWrite lower(const op::WriteStreams& op, const Node& node);
  StreamsMatch lower(const op::MatchStreams& op, const Node& node);
  /// For a norm in groups.
  StreamsWrite lower(const op::Norm& op, const Node& node);
  /// Makes a step take in such a norm of its result.
  void add_norm(StreamsWrite& step, const Node& node);

 private:
  StreamShape shape_of(Value value, int streams) const;
};

}  // namespace ingot::cuda
