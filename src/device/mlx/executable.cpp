#include "device/mlx/executable.hpp"

#include <mlx/transforms.h>

#include <algorithm>
#include <utility>

#include "device/mlx/memory.hpp"
#include "device/mlx/program.hpp"
#include "device/mlx/readouts.hpp"
#include "device/mlx/scratch.hpp"

namespace ingot::mlx_device {
namespace {

/// A plan's graphs and their weights.
struct Programs {
  explicit Programs(const Plan& plan)
      : weights(activation_type(plan), cache_type(plan)),
        decoder(plan, plan.decoder, weights),
        head(plan, plan.head, weights) {
    if (plan.draft) draft.emplace(plan, *plan.draft, weights);
    if (plan.tower) tower.emplace(plan, plan.tower->graph, weights);
  }

  Weights weights;
  Program decoder;
  Program head;
  std::optional<Program> draft;
  std::optional<Program> tower;
};

int64_t total_bytes(const Footprint& footprint, const std::vector<int>& pages, int state_slots) {
  int64_t bytes = footprint.weight_bytes + footprint.scratch_bytes + state_slots * footprint.state_bytes;
  for (size_t group = 0; group < pages.size(); ++group) bytes += pages[group] * footprint.pages[group].bytes;
  return bytes;
}

/// `rows` has the row of `x` for each readout.
mx::array pooled(Gathering gathering, const mx::array& x, const std::vector<Readout>& readouts,
                 const std::vector<int32_t>& rows) {
  const mx::array all = mx::astype(x, mx::float32);
  Arrays results;
  for (size_t i = 0; i < rows.size(); ++i) {
    const mx::array own = narrow(all, 0, rows[i] - readouts[i].offset, readouts[i].offset + 1);
    results.push_back(gathering == Gathering::max ? mx::max(own, 0) : mx::mean(own, 0));
  }
  return mx::stack(results);
}

class MlxExecutable final : public Executable {
 public:
  MlxExecutable(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages,
                const Footprint& footprint, std::shared_ptr<PagedKernels> kernels)
      : share_(total_bytes(footprint, pages, options.state_slots), footprint.scratch_bytes),
        programs_(plan),
        caches_(plan, options, pages, dtype_of(cache_type(plan)), std::move(kernels)),
        states_(plan, options.state_slots, activation_type(plan)),
        last_samples_(upload(std::vector<Token>(options.limits.segments))),
        kept_(KeptRows::empty(options.limits.segments, plan.kept_width, dtype_of(activation_type(plan)))),
        patch_shape_(plan.tower ? plan.tower->shape : PatchShape{}),
        feature_width_(plan.tower ? plan.tower->feature_width() : 0),
        gathering_(plan.gathering) {}

  ~MlxExecutable() override {
    try {
      with_mlx([] { mx::synchronize(); });
    } catch (...) {  // NOLINT(bugprone-empty-catch): nobody waits for those steps any more
    }
  }

  void load(int threads, const Monitor& monitor) { programs_.weights.load(threads, monitor); }

  int depth() const override { return 2; }

  Ticket submit(const Batch& batch) override try {
    if (!steps_.empty() && !steps_.back().abandoned) sample(steps_.back());
    Step step = with_mlx([&] {
      if (spoiled_) start_afresh();
      return build(batch);
    });
    // This may wait for the step before, which has run while the graph was built.
    with_own_errors([&] { ngrams_.look_up(batch, last_samples_, std::exchange(step.lookups, {})); });
    with_mlx([&] {
      const auto masked = [](const Readout& readout) { return readout.mask != nullptr; };
      if (step.unsampled && std::none_of(batch.readouts.begin(), batch.readouts.end(), masked))
        add_readouts(step);
      // The logits are computed while the masks are made.
      if (step.unsampled) step.outputs.push_back(step.unsampled->logits);
      mx::async_eval(step.outputs);
      caches_.check_in_place(step.caches);
      states_.check_in_place(step.states);
      steps_.push_back(std::move(step));
    });
    return ++last_ticket_;
  } catch (...) {
    spoil();
    throw;
  }

  StepResult wait(Ticket /*ticket*/) override try {
    Step step = std::move(steps_.front());
    steps_.pop_front();
    if (step.abandoned) fail(ErrorCode::out_of_memory, "a step beside this one ran out of memory");
    sample(step);
    return with_own_errors([&] {
      for (mx::array& output : step.outputs) output.wait();
      return step.readouts ? step.readouts->result() : StepResult();
    });
  } catch (...) {
    spoil();
    throw;
  }

  Features encode(const Picture& picture, int stage) override {
    std::optional<mx::array> features;
    Arrays outputs;
    with_mlx([&] {
      if (stage == 0) tower_values_.clear();
      features = programs_.tower.value().run_layer(
          {.picture = &picture, .grid = grid_of(picture, patch_shape_)}, stage, tower_values_);
      if (features) tower_values_ = {features = mx::contiguous(mx::astype(*features, mx::float32))};
      for (const std::optional<mx::array>& value : tower_values_) {
        if (value) outputs.push_back(*value);
      }
      mx::async_eval(outputs);
    });
    with_own_errors([&] {
      for (mx::array& output : outputs) output.wait();
    });
    if (!features) return {};
    tower_values_.clear();
    return std::vector(features->data<float>(), features->data<float>() + features->size());
  }

  void save(const CacheCell& cell, std::span<std::byte> bytes) override {
    with_mlx([&] { save_parts(parts_of(cell), bytes); });
  }

  void restore(const CacheCell& cell, std::span<const std::byte> bytes) override try {
    with_mlx([&] {
      if (spoiled_) start_afresh();
      restore_parts(parts_of(cell), bytes);
    });
  } catch (...) {
    spoil();
    throw;
  }

 private:
  /// What sampling needs of a batch.
  struct Unsampled {
    mx::array logits;
    mx::array inputs;  // the token of each readout's row
    std::vector<Readout> readouts;
    std::vector<ReadoutRow> rows;
    std::vector<int32_t> slots;
  };

  struct Step {
    Caches::Step caches;
    States::Step states;
    std::vector<Ngrams::Lookup> lookups;
    std::optional<Unsampled> unsampled;  // until its masks may be asked for
    std::optional<Readouts> readouts;
    Arrays outputs;
    bool abandoned = false;
  };

  /// A step that fails may be half queued, so nothing that is in flight or stored can be trusted.
  void spoil() noexcept {
    spoiled_ = true;
    for (Step& step : steps_) step.abandoned = true;
  }

  void start_afresh() {
    caches_.clear();
    states_.clear();
    last_samples_ = upload(std::vector<Token>(last_samples_.size()));
    kept_ = mx::zeros_like(kept_);
    spoiled_ = false;
  }

  std::vector<CellPart> parts_of(const CacheCell& cell) {
    return cell.group == kStateGroup ? states_.parts_of(cell.id, ngrams_.states())
                                     : caches_.parts_of(cell.group, cell.id);
  }

  Step build(const Batch& batch) {
    std::vector<int32_t> first_rows;
    std::vector<int32_t> positions;
    for (const Segment& segment : batch.segments) {
      first_rows.push_back(static_cast<int32_t>(positions.size()));
      for (int i = 0; i < segment.length; ++i) positions.push_back(segment.position + i);
    }
    Step step{caches_.begin(batch, upload(positions)), states_.begin(batch)};
    std::optional<KeptRows> kept;
    if (programs_.draft) kept.emplace(kept_, batch.segments);
    const StepInputs inputs{tokens_of(batch, first_rows),
                            Places(batch.segments),
                            images_of(batch, first_rows),
                            caches_,
                            step.caches,
                            step.states,
                            step.lookups,
                            kept ? &*kept : nullptr};
    const auto updated = UpdatedRows::of(AdapterRows(batch), static_cast<int>(positions.size()));
    const Arrays results = (batch.guesses ? programs_.draft.value() : programs_.decoder).run(inputs, updated);
    if (!batch.readouts.empty()) step.unsampled = run_head(batch, first_rows, inputs, results);
    if (kept) step.outputs.push_back(kept_ = kept->rows());
    for (const auto* layers : {&step.caches.written, &step.states.written}) {
      for (const Arrays& layer : *layers) step.outputs.insert(step.outputs.end(), layer.begin(), layer.end());
    }
    return step;
  }

  std::optional<ImageInputs> images_of(const Batch& batch, const std::vector<int32_t>& first_rows) const {
    std::vector<int32_t> rows;
    Arrays features;
    for (size_t i = 0; i < first_rows.size(); ++i) {
      for (const ImageRun& run : batch.segments[i].images) {
        for (int row = 0; row < run.length; ++row) rows.push_back(first_rows[i] + run.offset + row);
        features.emplace_back(run.features, mx::Shape{run.length, feature_width_});
      }
    }
    if (rows.empty()) return std::nullopt;
    return ImageInputs{upload(rows), mx::concatenate(std::move(features), 0)};
  }

  mx::array tokens_of(const Batch& batch, const std::vector<int32_t>& first_rows) const {
    mx::array given = upload(batch.tokens);
    if (std::find(batch.tokens.begin(), batch.tokens.end(), kLastSample) == batch.tokens.end()) return given;
    std::vector<int32_t> slots(batch.tokens.size());
    for (size_t i = 0; i < first_rows.size(); ++i) slots[first_rows[i]] = batch.segments[i].slot;
    return mx::where(given == kLastSample, mx::take(last_samples_, upload(slots)), given);
  }

  /// The draft graph has a head of its own, so `hidden` are then the logits.
  Unsampled run_head(const Batch& batch, const std::vector<int32_t>& first_rows, const StepInputs& inputs,
                     Arrays hidden) const {
    std::vector<int32_t> indices;
    std::vector<ReadoutRow> rows;
    std::vector<int32_t> slots;
    for (const Readout& readout : batch.readouts) {
      const Segment& segment = batch.segments[readout.segment];
      indices.push_back(first_rows[readout.segment] + readout.offset);
      rows.push_back({segment.position + readout.offset, batch.tokens[indices.back()] == kLastSample});
      slots.push_back(segment.slot);
    }
    const RowChoice chosen(indices);
    for (mx::array& value : hidden)
      value = gathering_ == Gathering::row ? chosen.of(value)
                                           : pooled(gathering_, value, batch.readouts, indices);
    const auto updated = UpdatedRows::of({batch, batch.readouts}, static_cast<int>(indices.size()));
    const mx::array logits = batch.guesses ? hidden[0] : programs_.head.run(inputs, updated, hidden)[0];
    return {mx::astype(logits, mx::float32), chosen.of(inputs.tokens), batch.readouts, std::move(rows),
            std::move(slots)};
  }

  /// Finishes a step that waited for its masks.
  void sample(Step& step) {
    if (!step.unsampled) return;
    for (size_t i = 0; i < step.unsampled->rows.size(); ++i) {
      const Readout& readout = step.unsampled->readouts[i];
      if (readout.mask && readout.target == kNoToken) step.unsampled->rows[i].mask = readout.mask();
    }
    with_mlx([&] { mx::async_eval(add_readouts(step)); });
  }

  /// Returns what it adds to the step's outputs.
  Arrays add_readouts(Step& step) {
    const auto [logits, inputs, readouts, rows, slots] = *std::exchange(step.unsampled, std::nullopt);
    Arrays outputs = step.readouts.emplace(logits, inputs, readouts, rows).outputs();
    std::vector<int32_t> sampled;
    std::vector<int32_t> sampled_slots;
    for (int32_t i = 0; i < std::ssize(readouts); ++i) {
      if (readouts[i].target != kNoToken) continue;
      sampled.push_back(i);
      sampled_slots.push_back(slots[i]);
    }
    if (!sampled.empty()) {
      const mx::array tokens = RowChoice(sampled).of(step.readouts->tokens());
      last_samples_ = mx::scatter(last_samples_, upload(sampled_slots), mx::expand_dims(tokens, 1), 0);
      outputs.push_back(last_samples_);
    }
    step.outputs.insert(step.outputs.end(), outputs.begin(), outputs.end());
    return outputs;
  }

  MemoryShare share_;
  Programs programs_;
  Caches caches_;
  States states_;
  Ngrams ngrams_;
  mx::array last_samples_;  // for each slot; the host reads it only for n-grams
  mx::array kept_;          // see `KeptRows`
  PatchShape patch_shape_;
  int feature_width_;
  Gathering gathering_;
  Program::Values tower_values_;  // between the stages of a picture
  std::deque<Step> steps_;
  Ticket last_ticket_ = 0;
  bool spoiled_ = false;
};

}  // namespace

Footprint footprint_of(const Plan& plan, const CompileOptions& options) {
  Footprint footprint{.weight_bytes = with_own_errors([&] { return Programs(plan).weights.bytes(); }),
                      .scratch_bytes = scratch_bytes(plan, options),
                      .pages = std::vector<PageShape>(plan.groups.size(), {.tokens = kPageTokens}),
                      .state_bytes = States::slot_bytes(plan, activation_type(plan))};
  for (const KvCache& cache : plan.caches) {
    footprint.pages[cache.group].bytes += Pool::page_bytes(cache, options.int8_cache);
    if (cache.index)
      footprint.pages[cache.group].bytes += Pool::page_bytes(index_cache(cache), /*int8=*/false);
  }
  return footprint;
}

std::unique_ptr<Executable> make_executable(const Plan& plan, const CompileOptions& options,
                                            const std::vector<int>& pages,
                                            const std::shared_ptr<PagedKernels>& kernels, int threads,
                                            const Monitor& monitor) {
  const Footprint footprint = footprint_of(plan, options);
  auto executable =
      with_mlx([&] { return std::make_unique<MlxExecutable>(plan, options, pages, footprint, kernels); });
  executable->load(threads, monitor);
  return executable;
}

}  // namespace ingot::mlx_device
