// The rules of `plan/sampler.hpp` in MLX ops, for all readouts of a step at once.
#pragma once

#include "device/mlx/backend.hpp"
#include "plan/batch.hpp"

namespace ingot::mlx_device {

/// Where a readout's row stands in its sequence.
struct ReadoutRow {
  int32_t position = 0;
  bool uncounted = false;  // its token was `kLastSample`
  TokenMask mask;
};

/// The answers to some readouts: lazy until `outputs` are evaluated.
class Readouts {
 public:
  /// `logits` is [readouts, vocabulary], and `inputs` has the token of each readout's row.
  Readouts(const mx::array& logits, const mx::array& inputs, const std::vector<Readout>& readouts,
           const std::vector<ReadoutRow>& rows);

  /// [readouts]: what was sampled or scored. Each is in the vocabulary, even where the readout fails.
  const mx::array& tokens() const { return tokens_; }
  Arrays outputs() const;
  StepResult result() const;

 private:
  struct Wanted {
    int top;
    bool logits;
  };

  void add_logprobs(const mx::array& logits);
  std::vector<Candidate> candidates(size_t row) const;

  std::vector<Wanted> wanted_;
  mx::array largest_;  // [readouts, 1], of the raw logits
  mx::array best_;     // likewise, after the adjustments
  mx::array tokens_;
  std::optional<mx::array> normalizers_;
  std::optional<mx::array> token_logits_;
  std::optional<mx::array> top_tokens_;  // [readouts, the largest `top`], in no order
  std::optional<mx::array> top_logits_;
  std::optional<mx::array> logits_;
};

}  // namespace ingot::mlx_device
