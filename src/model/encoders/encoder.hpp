#pragma once

#include <optional>

#include "checkpoint/weight.hpp"
#include "model/encoders/sentence_settings.hpp"

namespace ingot {

/// What running an encoder's plan takes. A text is one segment, and the head gives its pooled hidden
/// state, or in a cross-encoder the score.
struct EncoderDefinition {
  SentenceSettings settings;
  int width = 0;  // of the hidden state
  /// Null for a decoder that is used as an encoder. Otherwise a text is also one `ImageRun`, so that each of
  /// its rows sees all the others, and the run's features are sums of a row of each of these.
  WeightPtr positions;
  WeightPtr types;
  /// Set for RoBERTa. This token has the position of its own id, and the others count on from there. All
  /// tokens then have type 0.
  std::optional<int> padding_token;
  /// Set for a decoder with a classifier, which reads the last token that is not this one.
  std::optional<int> skipped_last_token;
};

}  // namespace ingot
