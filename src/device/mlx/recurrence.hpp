// Gated delta layers, and the slots that hold their state.
#pragma once

#include "device/mlx/weights.hpp"
#include "plan/batch.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

/// The `RecurrentState` of each layer, as [slots, history_rows, channels] and [slots, matrix values]. They
/// grow with use. The first slot is one more than the runtime has, and holds the fresh state.
class States {
 public:
  /// Segments of one length that run together: those of one row, those with as many drafts, or one chunk.
  struct Run {
    int first_row;
    int sequences;
    int tokens;
    RowChoice in;
    Arrays outs;  // the slots for the state after each of the last tokens
  };
  /// One step's use of the slots.
  struct Step {
    std::vector<Run> runs;
    std::vector<Arrays> before;   // for each layer
    std::vector<Arrays> written;  // likewise; the step must evaluate them
  };

  static int64_t slot_bytes(const Plan& plan, FloatType activations);

  States(const Plan& plan, int slots, FloatType activations);

  /// Gives the slots' memory back.
  void clear();
  /// Grows the slots to hold the batch.
  Step begin(const Batch& batch);
  /// Throws unless the step, which has been scheduled, writes to the slots themselves.
  void check_in_place(const Step& step) const;

 private:
  void reserve(int slots);

  int most_slots_;
  std::vector<Arrays> layers_;
};

/// `op::GatedDelta`.
class GatedDelta {
 public:
  GatedDelta(const op::GatedDelta& op, Weights& weights);

  mx::array operator()(const mx::array& input, States::Step& step) const;

 private:
  /// `input` is [sequences, tokens, width]. Returns S^T q as [rows, value_heads, value_size].
  mx::array advance(const mx::array& input, const States::Run& run, States::Step& step) const;

  int layer_;
  DeltaShape sizes_;
  const Vector* convolution_;
  const Vector* decay_log_;
  const Vector* decay_bias_;
  const Vector* norm_;
  float epsilon_;
  mx::array query_weight_;  // these two turn an RMS norm into the op's own
  mx::array key_weight_;
};

}  // namespace ingot::mlx_device
