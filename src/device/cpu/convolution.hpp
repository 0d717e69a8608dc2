#pragma once

#include <span>
#include <vector>

#include "device/cpu/context.hpp"
#include "device/cpu/state_slots.hpp"

namespace ingot::cpu {

/// The state is saved after this row of a segment, and after each that follows.
inline int first_saved(const Segment& segment) {
  return segment.has_drafts ? 0 : segment.length - 1;
}

/// Runs the convolutions of recurrent layers. A task takes some channels through all the rows of one segment.
class ConvolutionRunner {
 public:
  struct Task {
    const Segment& segment;
    int first_row;
    int column;
    int count;
    int thread;
  };

  ConvolutionRunner(const Plan& plan, int rows, int threads, Arena& arena);

  /// Scratch for so many rows of the widest convolution.
  Rows scratch(int rows, int channels) const { return {scratch_, rows, channels}; }
  /// Writes the task's part of `out`, with silu if it `activates`, and saves the last of `x`. Returns the sum
  /// of the squares of each row's part, until the thread's next task.
  std::span<const float> convolve(const Context& context, const StateSlots& slots,
                                  const step::Convolution& step, const Task& task, bool activates, Rows x,
                                  Rows out) const;
  /// `first_rows` has an entry for each segment.
  void run(const Context& context, const StateSlots& slots, const step::GatedConvolution& step,
           std::span<const Segment> segments, std::span<const int> first_rows, Rows x, Rows out) const;
  void run(const Context& context, const StateSlots& slots, const step::DilatedConvolution& step,
           std::span<const Segment> segments, std::span<const int> first_rows, Rows x, Rows out) const;

 private:
  struct ThreadScratch {
    const float** inputs;
    float* squares;
  };

  float* scratch_;
  std::vector<ThreadScratch> threads_;
};

}  // namespace ingot::cpu
