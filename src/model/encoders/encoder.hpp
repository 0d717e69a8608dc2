#pragma once

#include <optional>

#include "checkpoint/weight.hpp"
#include "model/encoders/sentence_settings.hpp"

namespace ingot {

/// What running an encoder's plan takes. A text is one segment and one `ImageRun`, so that each of its rows
/// sees all the others. The run's features are the sums of a row of `positions` and a row of `types`.
struct EncoderDefinition {
  SentenceSettings settings;
  WeightPtr positions;
  WeightPtr types;
  /// Set for RoBERTa. This token has the position of its own id, and the others count on from there. All
  /// tokens then have type 0.
  std::optional<int> padding_token;
};

}  // namespace ingot
