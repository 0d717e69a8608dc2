#include "device/cpu/convolution.hpp"

namespace ingot::cpu {
namespace {

template <class Body>
void for_each_task(const Context& context, std::span<const Segment> segments, std::span<const int> first_rows,
                   int channels, const Body& body) {
  constexpr int kTaskChannels = 128;
  const auto count = static_cast<int>(segments.size());
  context.pool.run(count * ceil_div(channels, kTaskChannels), [&](int index, int thread) {
    const int column = index / count * kTaskChannels;
    body(ConvolutionRunner::Task{segments[index % count], first_rows[index % count], column,
                                 std::min(kTaskChannels, channels - column), thread});
  });
}

}  // namespace

ConvolutionRunner::ConvolutionRunner(const Plan& plan, int rows, int threads, Arena& arena) {
  int channels = 0;
  int history_rows = 0;
  for (const RecurrentState& state : plan.states) {
    channels = std::max(channels, state.channels);
    history_rows = std::max(history_rows, state.history_rows);
  }
  scratch_ = arena.take<float>(rows * Rows::stride_for(channels));
  for (int thread = 0; thread < threads; ++thread)
    threads_.push_back({arena.take<const float*>(history_rows + rows), arena.take<float>(rows)});
}

std::span<const float> ConvolutionRunner::convolve(const Context& context, const StateSlots& slots,
                                                   const step::Convolution& step, const Task& task,
                                                   bool activates, Rows x, Rows out) const {
  const auto& [segment, first_row, column, count, thread] = task;
  const auto [inputs, squares] = threads_[thread];
  const int64_t channels = step.channels;
  const int kept = (step.taps - 1) * step.dilation;
  // The history, and then the rows of the segment.
  const float* history = slots.history(step.state, segment.state_in) + column;
  for (int i = 0; i < kept; ++i) inputs[i] = history + i * channels;
  for (int i = 0; i < segment.length; ++i) inputs[kept + i] = x[first_row + i] + column;
  for (int i = 0; i < segment.length; ++i) {
    squares[i] = context.kernels.convolve(
        {.inputs = inputs + i,
         .dilation = step.dilation,
         .weights = &context.vectors[step.weights][column],
         .weight_stride = channels,
         .bias = step.bias == kNoVector ? nullptr : &context.vectors[step.bias][column],
         .activates = activates,
         .taps = step.taps,
         .count = count,
         .out = out[first_row + i] + column});
  }
  // The first row may overwrite the history that was read, so it goes last. Each of its entries then comes
  // from a later one.
  for (int row = segment.length - 1; row >= first_saved(segment); --row) {
    float* saved = slots.history(step.state, segment.state_at(row)) + column;
    for (int i = 0; i < kept; ++i) std::copy_n(inputs[row + 1 + i], count, saved + i * channels);
  }
  return {squares, static_cast<size_t>(segment.length)};
}

void ConvolutionRunner::run(const Context& context, const StateSlots& slots,
                            const step::GatedConvolution& step, std::span<const Segment> segments,
                            std::span<const int> first_rows, Rows x, Rows out) const {
  const int64_t width = out.width;
  const Rows products = scratch(x.count, out.width);
  for_each_task(context, segments, first_rows, out.width, [&](const Task& task) {
    const int column = task.column;
    const int end = task.first_row + task.segment.length;
    for (int row = task.first_row; row < end; ++row)
      context.kernels.times(x[row] + column, x[row] + 2 * width + column, task.count, products[row] + column);
    convolve(context, slots, step.convolution, task, /*activates=*/false, products, out);
    for (int row = task.first_row; row < end; ++row)
      context.kernels.times(out[row] + column, x[row] + width + column, task.count, out[row] + column);
  });
}

void ConvolutionRunner::run(const Context& context, const StateSlots& slots,
                            const step::DilatedConvolution& step, std::span<const Segment> segments,
                            std::span<const int> first_rows, Rows x, Rows out) const {
  for_each_task(context, segments, first_rows, out.width, [&](const Task& task) {
    convolve(context, slots, step.convolution, task, /*activates=*/true, x, out);
  });
}

}  // namespace ingot::cpu
