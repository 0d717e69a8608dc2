#include "device/cpu/linear.hpp"

#include <array>

namespace ingot::cpu {
namespace {

/// With this many rows, a product takes long enough to fetch the next panel meanwhile.
constexpr int kManyRows = 36;
/// Matrices of up to this many values stay in the cache that the threads share, so each may read all of one.
constexpr int64_t kSmallMatrix = 1 << 22;
constexpr int kMostRowGroups = 8;
/// Tiles outrun the shared cache, so a task takes its rows through several panels while it has them.
constexpr int kMostTaskPanels = 3;

/// The groups in which rows meet a step's matrices. Threads that have rows of their own keep them in their
/// caches from step to step. Where the matrices are small, that saves more than sharing out panels does.
std::span<const RowGroup> split_rows(const Context& context, const step::Linear& linear, Rows x,
                                     std::array<RowGroup, kMostRowGroups>& groups) {
  constexpr int kRun = 12;  // Of rows, so that only the last group has a short tile on AVX2.
  int64_t values = 0;
  bool projects = !linear.gate;
  for (const Part& part : linear.parts) {
    values += int64_t{context.matrices[part.matrix].rows()} * x.width;
    projects = projects && !context.matrices[part.matrix].panel(0).format.quantized();
  }
  const int most = projects && values <= kSmallMatrix ? std::min(context.pool.size(), kMostRowGroups) : 1;
  const int count = std::clamp(x.count / (kManyRows + kRun), 1, most);
  for (int index = 0, first = 0; index < count; ++index) {
    const int end = index + 1 == count ? x.count : (x.count * (index + 1) / count + kRun / 2) / kRun * kRun;
    groups[index] = {0, first, end - first};
    first = end;
  }
  return std::span(groups).first(count);
}

/// The kernel for one panel, in any form but `split`.
decltype(Kernels::multiply) multiplier(const Kernels& kernels, InputForm form, int rows) {
  if (form == InputForm::wide_int8) return kernels.matrix.multiply_wide;
  const bool suits_unit =
      form == InputForm::int8 && rows >= kMatrixRows && kernels.matrix.multiply_codes != nullptr;
  return suits_unit ? kernels.matrix.multiply_codes : kernels.multiply;
}

int count_panels(const Context& context, const step::Linear& linear) {
  int panels = 0;
  for (const Part& part : linear.parts) panels += context.matrices[part.matrix].panels();
  return panels;
}

struct PanelPlace {
  const Part* part;
  int panel;   // in one of its matrices
  int column;  // where the part starts in the output
};

/// `index` counts through the panels of all parts.
PanelPlace locate_panel(const Context& context, const step::Linear& linear, int index) {
  PanelPlace place{linear.parts.data(), index, 0};
  for (; place.panel >= context.matrices[place.part->matrix].panels(); ++place.part) {
    place.panel -= context.matrices[place.part->matrix].panels();
    place.column += context.matrices[place.part->matrix].rows();
  }
  return place;
}

/// Where a thread's own stretch of the step's tasks begins to read.
ThreadPool::Streams first_weights(const Context& context, const step::Linear& linear,
                                  std::span<const RowGroup> groups, int thread) {
  const int panels = count_panels(context, linear);
  const auto task = static_cast<int>(std::ssize(groups) * panels * thread / context.pool.size());
  const PanelPlace place = locate_panel(context, linear, task % panels);
  const auto start_of = [&](const Part& part) {
    const PackedMatrix& matrix = context.matrices[part.matrix];
    return matrix.panel(groups[task / panels].matrix * matrix.panels() + place.panel).data;
  };
  return {start_of(*place.part), linear.gate ? start_of(*linear.gate) : nullptr};
}

/// Of one group, if a task takes several panels: about as many as give each thread the same number.
int count_wide_tasks(int panels, int groups, int threads) {
  return std::min(panels, ceil_div(round_up(groups * ceil_div(panels, kMostTaskPanels), threads), groups));
}

}  // namespace

LinearRunner::LinearRunner(const Kernels& kernels, const std::vector<Stack>& matrices, int rows, int threads,
                           Arena& arena)
    : rows_(rows), inputs_(kernels, matrices, rows, threads, arena) {
  const auto widest = [&](InputForm form) { return widest_input(kernels, matrices, form); };
  const int int8_columns = std::max(widest(InputForm::int8), widest(InputForm::wide_int8));
  const bool has_pairs = widest(InputForm::split) > 0;
  const int64_t panel_sums = int64_t{rows} * kPanelWidth;
  for (int thread = 0; thread < threads; ++thread) {
    threads_.push_back({
        .strip = arena.take<std::byte>(int64_t{kPanelWidth} * (int8_columns / kBlock) * (kBlock + 16)),
        .sums = arena.take<float>(panel_sums),
        .gate = arena.take<float>(panel_sums),
        .pair_sums = arena.take<float>(has_pairs ? panel_sums * 2 * kMostTaskPanels : 0),
    });
  }
}

/// One group of rows against consecutive panels.
class LinearRunner::Task {
 public:
  Task(const Context& context, const step::Linear& linear, const RowGroup& group, const PreparedRows& inputs,
       const ThreadScratch& scratch, const UpdateRunner* updates)
      : context_(context),
        linear_(linear),
        group_(group),
        inputs_(inputs),
        scratch_(scratch),
        updates_(updates) {}

  void run(int first, int end, const float* residual, Rows out) {
    if (context_.kernels.matrix.multiply_pairs != nullptr) multiply_pairs(first, end);
    for (int index = first; index < end; ++index)
      write(locate_panel(context_, linear_, index), residual, out);
  }

 private:
  const PackedMatrix& matrix_of(const Part& part) const { return context_.matrices[part.matrix]; }

  Panel panel_of(const Part& part, int panel) const {
    return matrix_of(part).panel(group_.matrix * matrix_of(part).panels() + panel);
  }

  Activations inputs_in(InputForm form) const {
    const Activations& x = inputs_[form];
    return {x.data + group_.first * x.row_bytes, x.row_bytes, group_.count};
  }

  /// Leaves their sums in the order in which `product` is asked for them.
  void multiply_pairs(int first, int end) const {
    std::array<Panel, size_t{2} * kMostTaskPanels> panels;
    int count = 0;
    for (int index = first; index < end; ++index) {
      const PanelPlace place = locate_panel(context_, linear_, index);
      for (const Part* part : {place.part, linear_.gate ? &*linear_.gate : nullptr}) {
        if (part != nullptr && matrix_of(*part).input() == InputForm::split)
          panels[count++] = panel_of(*part, place.panel);
      }
    }
    if (count > 0)
      context_.kernels.matrix.multiply_pairs(panels.data(), count, inputs_in(InputForm::split),
                                             scratch_.pair_sums);
  }

  /// It lies in `sums`, unless it was made before.
  const float* product(const Part& part, int panel, float* sums) {
    const InputForm form = matrix_of(part).input();
    if (form == InputForm::split) {
      sums = scratch_.pair_sums + int64_t{pairs_taken_++} * group_.count * kPanelWidth;
    } else {
      multiplier(context_.kernels, form, group_.count)(panel_of(part, panel), inputs_in(form), scratch_.strip,
                                                       sums);
    }
    if (updates_ != nullptr) updates_->expand(context_, part, panel, sums);
    return sums;
  }

  void write(const PanelPlace& place, const float* residual, Rows out) {
    const Part& part = *place.part;
    const int outputs = matrix_of(part).rows();
    const int first = place.panel * kPanelWidth;
    const auto bias_of = [&](const Part& of) {
      return of.bias == kNoVector ? nullptr : &context_.vectors[of.bias][group_.matrix * outputs + first];
    };
    const int64_t at = group_.first * out.stride() + place.column + first;
    Epilogue epilogue{
        .bias = bias_of(part),
        .gate_bias = linear_.gate ? bias_of(*linear_.gate) : nullptr,
        .residual = residual != nullptr ? residual + at : nullptr,
        .out = out.data + at,
        .out_stride = out.stride(),
        .rows = group_.count,
        .width = std::min(kPanelWidth, outputs - first),
        .finish = linear_.finish,
    };
    if (group_.count >= kManyRows && !linear_.gate && updates_ == nullptr && matrix_of(part).is_plain())
      return context_.kernels.project(panel_of(part, place.panel), inputs_in(InputForm::floats), epilogue);
    epilogue.sums = product(part, place.panel, scratch_.sums);
    if (linear_.gate) epilogue.gate = product(*linear_.gate, place.panel, scratch_.gate);
    context_.kernels.finish(epilogue);
  }

  const Context& context_;
  const step::Linear& linear_;
  const RowGroup& group_;
  const PreparedRows& inputs_;
  const ThreadScratch& scratch_;
  const UpdateRunner* updates_;
  int pairs_taken_ = 0;
};

void LinearRunner::multiply(const Context& context, const step::Linear& linear,
                            std::span<const RowGroup> groups, const PreparedRows& inputs, Rows out,
                            const LinearExtras& extras) const {
  const int panels = count_panels(context, linear);
  const auto group_count = static_cast<int>(groups.size());
  const bool shares_rows = context.matrices[linear.parts[0].matrix].input() == InputForm::split &&
                           out.count >= kManyRows * group_count;
  const int group_tasks = shares_rows ? count_wide_tasks(panels, group_count, context.pool.size()) : panels;
  context.pool.run(group_count * group_tasks, [&](int task, int thread) {
    const auto first_of = [&](int64_t index) { return static_cast<int>(index * panels / group_tasks); };
    Task(context, linear, groups[task / group_tasks], inputs, threads_[thread], extras.updates)
        .run(first_of(task % group_tasks), first_of(task % group_tasks + 1), extras.residual, out);
    if (extras.next != nullptr) ThreadPool::read_ahead(first_weights(context, *extras.next, groups, thread));
  });
}

void LinearRunner::run(const Context& context, const step::Linear& linear, Rows x, Rows out,
                       LinearExtras extras) const {
  const float* residual = extras.residual;
  for (int first = 0; first < x.count; first += rows_) {
    const Rows block{x[first], std::min(rows_, x.count - first), x.width};
    const PreparedRows inputs = inputs_.prepare(context, linear, block, nullptr, block.count);
    std::array<RowGroup, kMostRowGroups> groups{RowGroup{0, 0, block.count}};
    if (residual != nullptr) extras.residual = residual + first * out.stride();
    multiply(
        context, linear,
        extras.updates != nullptr ? std::span(groups).first(1) : split_rows(context, linear, block, groups),
        inputs, {out[first], block.count, out.width}, extras);
  }
}

void LinearRunner::run_groups(const Context& context, const step::Linear& linear,
                              std::span<const RowGroup> groups, Rows x, const int* sources, Rows out,
                              const step::Linear* next) const {
  const bool repeats = x.count == 1;  // Every row then reads the same bytes.
  PreparedRows inputs =
      inputs_.prepare(context, linear, x, repeats ? nullptr : sources, repeats ? 1 : out.count);
  if (repeats) inputs.repeat_first();
  multiply(context, linear, groups, inputs, out, {.next = next});
}

}  // namespace ingot::cpu
