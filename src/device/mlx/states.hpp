// The slots that hold recurrent state.
#pragma once

#include "device/mlx/cells.hpp"
#include "device/mlx/weights.hpp"
#include "plan/batch.hpp"
#include "plan/ngrams.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

/// The `RecurrentState` of each layer, as [slots, history_rows, channels] and then [slots, matrix values],
/// where it has each. They grow with use. The first slot is one more than the runtime has, and holds the
/// fresh state.
class States {
 public:
  /// Segments of one length that run together: those of one row, those with as many drafts, or one chunk.
  struct Run {
    int first_row;
    int sequences;
    int tokens;
    RowChoice in;
    Arrays outs;  // the slots for the state after each of the last tokens

    /// The tokens from one saved state to the next.
    int stride() const { return tokens / static_cast<int>(outs.size()); }
  };
  /// One step's use of the slots.
  struct Step {
    std::vector<Run> runs;
    std::vector<Arrays> before;   // for each layer
    std::vector<Arrays> written;  // likewise; the step must evaluate them

    /// The results of `advance(rows as [sequences, tokens, width], run)` for each run, as rows again.
    template <class Advance>
    mx::array map_runs(const mx::array& input, const Advance& advance) const {
      Arrays results;
      for (const Run& run : runs) {
        const mx::array rows = narrow(input, 0, run.first_row, run.sequences * run.tokens);
        results.push_back(
            mx::flatten(advance(mx::unflatten(rows, 0, {run.sequences, run.tokens}), run), 0, 1));
      }
      return mx::concatenate(std::move(results), 0);
    }

    /// Takes a layer's matrices, as [sequences, `shape`], through a run. `advance(first token, count,
    /// matrices)` returns their results and the matrices after them. Returns all results.
    template <class Advance>
    mx::array recur(int layer, const Run& run, const mx::Shape& shape, const Advance& advance) {
      mx::array state = mx::unflatten(run.in.of(before[layer][1]), 1, shape);
      Arrays results;
      for (const mx::array& out : run.outs) {
        const Arrays advanced = advance(run.stride() * static_cast<int>(results.size()), run.stride(), state);
        results.push_back(advanced[0]);
        // The new state may go to the slot that was read, so it waits for the results.
        state = mx::depends({advanced[1]}, {advanced[0]}).front();
        written[layer][1] = mx::scatter(written[layer][1], out, mx::expand_dims(mx::flatten(state, 1), 1), 0);
      }
      return mx::concatenate(std::move(results), 1);
    }
  };

  /// Where the stores keep a slot.
  static int32_t index_of(StateId slot) { return slot - kFreshState; }
  static int64_t slot_bytes(const Plan& plan, FloatType activations);

  States(const Plan& plan, int slots, FloatType activations);

  /// Gives the slots' memory back.
  void clear();
  /// Grows the slots to hold this one, and says where it lies.
  std::vector<CellPart> parts_of(StateId slot, NgramStates& ngrams);
  /// Grows the slots to hold the batch.
  Step begin(const Batch& batch);
  /// Throws unless the step, which has been scheduled, writes to the slots themselves.
  void check_in_place(const Step& step) const;

 private:
  void reserve(int slots);

  int most_slots_;
  bool draft_has_state_;
  std::vector<Arrays> layers_;
  std::vector<bool> is_of_ngrams_;  // for each layer; the host keeps such a state
};

}  // namespace ingot::mlx_device
