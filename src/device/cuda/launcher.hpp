#pragma once

#include <set>
#include <span>

#include "device/cuda/cpu_share.hpp"
#include "device/cuda/large_matmuls.hpp"
#include "device/cuda/step_input.hpp"

namespace ingot::cuda {

/// Puts the kernels of a program's steps on a queue.
class Launcher {
 public:
  /// `cpu` is null if the program has no `CpuLayer`.
  Launcher(const Program& program, const Queue& queue, const CpuShare* cpu = nullptr);

  /// The decoder and the head, or the draft graph.
  void launch(const StepInput& input);
  void launch_sampler(const StepInput& input) const;
  void launch_tower(const PatchGrid& grid);

  /// Benchmarks replace this.
  std::function<MatmulShape(const Queue&, const Matmul&, int rows)> shape_of = choose_shape;

 private:
  void launch(const EmbedStep& step, const StepInput& input, int rows) const;
  void launch(const RowStep& step, const StepInput& input, int rows);
  void launch(Matmul matmul, const StepInput& input, int rows);
  void launch(const HeadMatmul& matmul, const StepInput& input, int rows) const;
  void launch(const Attention& attention, const StepInput& input, int rows) const;
  void launch(const Indexer& indexer, const StepInput& input, int rows) const;
  void launch(const StreamsRead& step, const StepInput& input, int rows) const;
  void launch(const StreamsWrite& step, const StepInput& input, int rows) const;
  void launch(const StreamsMatch& step, const StepInput& input, int rows) const;
  /// For more rows than it takes, the steps after it do the work.
  void launch(const StreamsMix& /*mix*/, const StepInput& /*input*/, int /*rows*/) const {}
  void launch(const NgramStep& step, const StepInput& input, int rows) const;
  void launch(const SegmentPool& pool, const StepInput& input, int rows) const;
  void launch(const Gate& gate, const StepInput& input, int rows) const;
  void launch(const ExpertsStep& step, const StepInput& input, int rows);
  void launch(const FetchStep& step, const StepInput& input, int rows) const;
  void launch(const PostStep& step, const StepInput& input, int rows) const;
  void launch_on_gpu(const ExpertsStep& step, int rows);
  void launch_for_few_rows(const ExpertsStep& step, int rows);
  void launch(const Delta& delta, const StepInput& input, int rows) const;
  void launch(const ShortConvolution& convolution, const StepInput& input, int rows) const;
  void launch(const ImageRows& step, const StepInput& input, int rows) const;
  void launch(const PreviousRows& step, const StepInput& input, int rows) const;
  void launch(const KeepRows& step, const StepInput& input, int rows) const;
  void launch(const Patches& patches, const StepInput& input, int rows) const;
  void launch(const Locate& step, const StepInput& input, int rows) const;
  void launch(const RowCopy& copy, const StepInput& input, int rows) const;
  void launch(const Pool& pool, const StepInput& input, int rows) const;
  void launch(const PatchAttention& attention, const StepInput& input, int rows) const;
  /// Whether it may run beside the kernels before it.
  bool is_ready(const Matmul& matmul) const;
  void note_norm(const float* squares, bool unfinished);
  void launch_steps(std::span<const Step> steps, const StepInput& input, int rows);
  /// Where so few rows have kernels that do the work of the first steps together, returns how many.
  size_t launch_together(std::span<const Step> steps, const StepInput& input, int rows) const;
  void launch_step(const Step& step, const StepInput& input, int rows);

  const Program& program_;
  Queue queue_;
  const CpuShare* cpu_;
  LargeMatmuls large_{program_, queue_};
  /// If not empty, all kernels but these are complete by the time that the next can start.
  std::vector<Matmul> running_;
  int32_t* next_flag_ = nullptr;
  AdapterTiles adapted_;                // of the graph that is being launched
  const int32_t* used_rows_ = nullptr;  // likewise
  std::set<const float*> unfinished_;   // the squares of the norms that were left to their readers
};

}  // namespace ingot::cuda
