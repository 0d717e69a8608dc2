#include "device/mlx/executable.hpp"

#include <mlx/transforms.h>

#include <algorithm>

#include "device/mlx/memory.hpp"
#include "device/mlx/program.hpp"
#include "device/mlx/readouts.hpp"
#include "device/mlx/scratch.hpp"

namespace ingot::mlx_device {
namespace {

/// A plan's two graphs and their weights.
struct Programs {
  explicit Programs(const Plan& plan)
      : weights(activation_type(plan)),
        decoder(plan, plan.decoder, weights),
        head(plan, plan.head, weights) {}

  Weights weights;
  Program decoder;
  Program head;
};

int64_t total_bytes(const Footprint& footprint, const std::vector<int>& pages, int state_slots) {
  int64_t bytes = footprint.weight_bytes + footprint.scratch_bytes + state_slots * footprint.state_bytes;
  for (size_t group = 0; group < pages.size(); ++group) bytes += pages[group] * footprint.pages[group].bytes;
  return bytes;
}

/// Caches have 16 bits even where activations have 32.
mx::Dtype cache_type(const Plan& plan) {
  return activation_type(plan) == FloatType::f16 ? mx::float16 : mx::bfloat16;
}

class MlxExecutable final : public Executable {
 public:
  MlxExecutable(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages,
                const Footprint& footprint)
      : share_(total_bytes(footprint, pages, options.state_slots), footprint.scratch_bytes),
        programs_(plan),
        caches_(plan, options, pages, cache_type(plan)),
        states_(plan, options.state_slots, activation_type(plan)),
        last_samples_(upload(std::vector<Token>(options.limits.segments))) {}

  ~MlxExecutable() override {
    try {
      with_mlx([] { mx::synchronize(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody waits for those steps any more
    }
  }

  void load(int threads, const Monitor& monitor) { programs_.weights.load(threads, monitor); }

  int depth() const override { return 2; }

  Ticket submit(const Batch& batch) override {
    with_mlx([&] {
      Step step = build(batch);
      mx::async_eval(step.outputs);
      caches_.check_in_place(step.caches);
      states_.check_in_place(step.states);
      steps_.push_back(std::move(step));
    });
    return ++last_ticket_;
  }

  StepResult wait(Ticket /*ticket*/) override {
    Step step = std::move(steps_.front());
    steps_.pop_front();
    return with_own_errors([&] {
      for (mx::array& output : step.outputs) output.wait();
      return step.readouts ? step.readouts->result() : StepResult();
    });
  }

 private:
  struct Step {
    Caches::Step caches;
    States::Step states;
    std::optional<Readouts> readouts;
    Arrays outputs;
  };

  Step build(const Batch& batch) {
    std::vector<int32_t> first_rows;
    std::vector<int32_t> positions;
    for (const Segment& segment : batch.segments) {
      first_rows.push_back(static_cast<int32_t>(positions.size()));
      for (int i = 0; i < segment.length; ++i) positions.push_back(segment.position + i);
    }
    const mx::array row_positions = upload(positions);
    Step step{caches_.begin(batch, row_positions), states_.begin(batch)};
    const StepInputs inputs{tokens_of(batch, first_rows), row_positions, caches_, step.caches, step.states};
    const mx::array hidden = programs_.decoder.run(inputs);
    if (!batch.readouts.empty()) {
      step.readouts = read_out(batch, first_rows, inputs, hidden);
      step.outputs = step.readouts->outputs();
      step.outputs.push_back(remember_samples(batch, step.readouts->tokens()));
    }
    for (const auto* layers : {&step.caches.written, &step.states.written}) {
      for (const Arrays& layer : *layers) step.outputs.insert(step.outputs.end(), layer.begin(), layer.end());
    }
    return step;
  }

  mx::array tokens_of(const Batch& batch, const std::vector<int32_t>& first_rows) const {
    mx::array given = upload(batch.tokens);
    if (std::find(batch.tokens.begin(), batch.tokens.end(), kLastSample) == batch.tokens.end()) return given;
    std::vector<int32_t> slots(batch.tokens.size());
    for (size_t i = 0; i < first_rows.size(); ++i) slots[first_rows[i]] = batch.segments[i].slot;
    return mx::where(given == kLastSample, mx::take(last_samples_, upload(slots)), given);
  }

  Readouts read_out(const Batch& batch, const std::vector<int32_t>& first_rows, const StepInputs& inputs,
                    const mx::array& hidden) const {
    std::vector<int32_t> indices;
    std::vector<ReadoutRow> rows;
    for (const Readout& readout : batch.readouts) {
      indices.push_back(first_rows[readout.segment] + readout.offset);
      rows.push_back({batch.segments[readout.segment].position + readout.offset,
                      batch.tokens[indices.back()] == kLastSample});
    }
    const RowChoice chosen(indices);
    const mx::array logits = programs_.head.run(inputs, chosen.of(hidden));
    return {mx::astype(logits, mx::float32), chosen.of(inputs.tokens), batch.readouts, rows};
  }

  const mx::array& remember_samples(const Batch& batch, const mx::array& tokens) {
    std::vector<int32_t> sampled;
    std::vector<int32_t> slots;
    for (int32_t i = 0; i < std::ssize(batch.readouts); ++i) {
      if (batch.readouts[i].target != kNoToken) continue;
      sampled.push_back(i);
      slots.push_back(batch.segments[batch.readouts[i].segment].slot);
    }
    if (!slots.empty()) {
      last_samples_ =
          mx::scatter(last_samples_, upload(slots), mx::expand_dims(RowChoice(sampled).of(tokens), 1), 0);
    }
    return last_samples_;
  }

  MemoryShare share_;
  Programs programs_;
  Caches caches_;
  States states_;
  mx::array last_samples_;  // for each slot; the host never reads it
  std::deque<Step> steps_;
  Ticket last_ticket_ = 0;
};

}  // namespace

Footprint footprint_of(const Plan& plan, const CompileOptions& options) {
  Footprint footprint{
      .weight_bytes = Programs(plan).weights.bytes(),
      .scratch_bytes = scratch_bytes(plan, options),
      .pages = std::vector<PageShape>(plan.groups.size(), {.tokens = kPageTokens, .runs = true}),
      .state_bytes = States::slot_bytes(plan, activation_type(plan))};
  for (const KvCache& cache : plan.caches) {
    footprint.pages[cache.group].bytes += Pool::page_bytes(cache, options.int8_cache);
  }
  return footprint;
}

std::unique_ptr<Executable> make_executable(const Plan& plan, const CompileOptions& options,
                                            const std::vector<int>& pages, int threads,
                                            const Monitor& monitor) {
  const Footprint footprint = footprint_of(plan, options);
  auto executable =
      with_mlx([&] { return std::make_unique<MlxExecutable>(plan, options, pages, footprint); });
  executable->load(threads, monitor);
  return executable;
}

}  // namespace ingot::mlx_device
