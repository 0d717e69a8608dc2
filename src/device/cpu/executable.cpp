#include "device/cpu/executable.hpp"

#include <array>
#include <optional>
#include <span>

#include "base/fail.hpp"
#include "device/cpu/attention.hpp"
#include "device/cpu/experts.hpp"
#include "device/cpu/gated_delta.hpp"
#include "device/cpu/head_linear.hpp"
#include "device/cpu/index.hpp"
#include "device/cpu/linear.hpp"
#include "device/cpu/ngrams.hpp"
#include "device/cpu/picture_runner.hpp"
#include "device/cpu/row_steps.hpp"
#include "plan/sampler.hpp"

namespace ingot::cpu {
namespace {

/// The head runs on this many rows at a time: the logits of a row can take more than half a megabyte.
constexpr int kHeadRows = 24;

/// A tower's products take this many patches at a time, which stay in the cache while the weights pass.
constexpr int kTowerRows = 240;

/// A picture that is being encoded. Its memory is given back when it is done.
struct Encoding {
  Encoding(const Routine& tower, const PatchGrid& grid, int threads)
      : memory(PictureRunner(tower, grid, threads, Arena()).bytes()),
        runner(tower, grid, threads, Arena(memory.data())) {}

  LazyMemory memory;
  PictureRunner runner;
};

struct Scratch {
  Scratch(const Kernels& kernels, const Plan& plan, const Program& program, const ProgramWeights& weights,
          const CompileOptions& options, int threads, Arena&& arena)
      : decoder(program.decoder, options.limits.rows, arena),
        linear(kernels, weights.matrices, std::max(options.limits.rows, plan.tower ? kTowerRows : 0), threads,
               arena),
        updates(program, weights.matrices, options.limits.rows, threads, arena),
        head_linear(kernels, plan, options.limits.rows, threads, arena),
        experts(kernels, plan, options.limits.rows, threads, arena),
        attention(plan, options, threads, arena),
        index(plan, attention, options, threads, arena),
        ngrams(plan, options.limits.rows, arena),
        convolutions(plan, options.limits.rows, threads, arena),
        delta(convolutions, options.limits.rows, threads, arena),
        head(program.head, std::min(kHeadRows, options.limits.readouts), arena),
        draft(program.draft, std::min(kMostGuessers, options.limits.segments), arena),
        kept{.count = plan.draft ? options.limits.segments * kKeptRows : 0, .width = plan.kept_width} {
    kept.data = arena.take<float>(kept.count * kept.stride());
    bytes = arena.bytes();
  }

  Values decoder;
  LinearRunner linear;
  UpdateRunner updates;
  HeadLinearRunner head_linear;
  ExpertsRunner experts;
  AttentionRunner attention;
  IndexRunner index;
  NgramRunner ngrams;
  ConvolutionRunner convolutions;
  DeltaRunner delta;
  Values head;
  Values draft;
  Rows kept;
  int64_t bytes;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Kernels& kernels, std::shared_ptr<ThreadPool> pool, const Plan& plan, Program program,
                const ProgramWeights& weights, const CompileOptions& options, const std::vector<int>& pages,
                const Monitor& monitor)
      : pool_(std::move(pool)),
        program_(std::move(program)),
        memory_(Scratch(kernels, plan, program_, weights, options, pool_->size(), Arena()).bytes),
        scratch_(kernels, plan, program_, weights, options, pool_->size(), Arena(memory_.data())),
        pools_(plan, options.int8_cache, pages),
        states_(plan, options.state_slots),
        context_(kernels, *pool_, weights, monitor),
        last_samples_(options.limits.segments) {}

  int depth() const override { return 1; }

  Ticket submit(const Batch& batch) override {
    pool_->run(static_cast<int>(batch.copies.size()),
               [&](int index, int /*thread*/) { pools_.copy(batch.copies[index]); });
    place_rows(batch);
    segments_ = batch.segments;
    const int rows = static_cast<int>(places_.size());
    scratch_.attention.begin(context_, places_);
    scratch_.updates.begin(AdapterRows(batch));
    run(batch.guesses ? program_.draft.steps : program_.decoder.steps,
        batch.guesses ? scratch_.draft : scratch_.decoder, rows);
    result_.assign(batch.readouts.size(), {});
    for (int first = 0; first < std::ssize(result_); first += kHeadRows) {
      const auto readouts = std::span(batch.readouts).subspan(first);
      const auto some = readouts.first(std::min<size_t>(kHeadRows, readouts.size()));
      answer(batch, first, batch.guesses ? guessed_logits(first, some) : run_head(batch, some));
    }
    return ++last_ticket_;
  }

  StepResult wait(Ticket /*ticket*/) override { return std::move(result_); }

  Features encode(const Picture& picture, int stage) override {
    const Routine& tower = program_.tower;
    if (stage == 0) encoding_.emplace(tower, grid_of(picture, program_.patch_shape), pool_->size());
    const PictureRunner& runner = encoding_.value().runner;
    picture_ = &picture;
    const size_t first = stage > 0 ? tower.layer_ends[stage - 1] : 0;
    run(std::span(tower.steps).subspan(first, tower.layer_ends.at(stage) - first), runner.values(),
        runner.patches());
    if (stage + 1 < std::ssize(tower.layer_ends)) return {};
    const Rows rows = runner.values().of(tower.outputs[0], runner.patches());
    std::vector<float> features;
    features.reserve(int64_t{rows.count} * rows.width);
    for (int row = 0; row < rows.count; ++row)
      features.insert(features.end(), rows[row], rows[row] + rows.width);
    encoding_.reset();
    return features;
  }

  void save(const CacheCell& cell, std::span<std::byte> bytes) override {
    std::copy_n(start_of(cell), bytes.size(), bytes.begin());
  }

  void restore(const CacheCell& cell, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, start_of(cell));
  }

 private:
  std::byte* start_of(const CacheCell& cell) const {
    return cell.group == kStateGroup ? states_.start(cell.id) : pools_.start(cell.group, cell.id);
  }

  void place_rows(const Batch& batch) {
    places_.clear();
    first_rows_.clear();
    tokens_ = batch.tokens;
    for (const Segment& segment : batch.segments) {
      first_rows_.push_back(static_cast<int>(places_.size()));
      if (Token& token = tokens_[places_.size()]; token == kLastSample) token = last_samples_[segment.slot];
      for (int i = 0; i < segment.length; ++i) places_.push_back({&segment, segment.position + i});
      for (const ImageRun& run : segment.images) {
        for (RowPlace& place : std::span(places_).subspan(first_rows_.back() + run.offset, run.length))
          place.image = &run;
      }
    }
  }

  int row_of(const Readout& readout) const { return first_rows_[readout.segment] + readout.offset; }

  void gather(const Rows& all, const Readout& readout, float* out) const {
    const int last = row_of(readout);
    std::copy_n(all[last], all.width, out);
    if (program_.gathering == Gathering::row) return;
    const auto fold = [&](auto combine) {
      for (int row = last - readout.offset; row < last; ++row)
        std::transform(out, out + all.width, all[row], out, combine);
    };
    if (program_.gathering == Gathering::max) return fold([](float a, float b) { return std::max(a, b); });
    fold(std::plus());
    for (float& sum : std::span(out, all.width)) sum /= static_cast<float>(readout.offset + 1);
  }

  Rows run_head(const Batch& batch, std::span<const Readout> readouts) {
    const auto count = static_cast<int>(readouts.size());
    const Routine& head = program_.head;
    for (size_t input = 0; input < head.inputs.size(); ++input) {
      const Rows all = scratch_.decoder.of(program_.decoder.outputs[input], static_cast<int>(places_.size()));
      const Rows chosen = scratch_.head.of(head.inputs[input], count);
      for (int index = 0; index < count; ++index) gather(all, readouts[index], chosen[index]);
    }
    scratch_.updates.begin({batch, readouts});
    run(head.steps, scratch_.head, count);
    return scratch_.head.of(head.outputs[0], count);
  }

  Rows guessed_logits(int first, std::span<const Readout> readouts) const {
    Rows logits = scratch_.draft.of(program_.draft.outputs[0], static_cast<int>(readouts.size()));
    logits.data = logits[first];
    return logits;
  }

  /// Answers a readout for each row of `logits`, of which there are up to kHeadRows.
  void answer(const Batch& batch, int first, Rows logits) {
    const int count = logits.count;
    const Readout* readouts = &batch.readouts[first];
    // Masks are made on this thread, and applied on any.
    std::array<std::optional<Readout>, kHeadRows> masked;
    for (int index = 0; index < count; ++index) {
      if (const Readout& readout = readouts[index]; readout.mask && readout.target == kNoToken)
        masked[index].emplace(readout).mask = [mask = readout.mask()] { return TokenMask(mask); };
    }
    pool_->run(count, [&](int index, int /*thread*/) {
      const int row = row_of(readouts[index]);
      const Token uncounted = batch.tokens[row] == kLastSample ? tokens_[row] : kNoToken;
      result_[first + index] =
          read_out(std::span(logits[index], logits.width), masked[index] ? *masked[index] : readouts[index],
                   places_[row].position, uncounted);
    });
    for (int index = 0; index < count; ++index) {
      if (readouts[index].target == kNoToken)
        last_samples_[places_[row_of(readouts[index])].segment->slot] =
            std::max(result_[first + index].token.token, 0);
    }
  }

  void run(std::span<const Step> steps, const Values& values, int rows) {
    for (const Step& step : steps) {
      later_steps_ = steps.subspan(&step - steps.data() + 1);
      const Operands operands{values, rows, step.inputs, values.of(step.output, rows)};
      std::visit([&](const auto& work) { this->apply(work, operands); }, step.work);
    }
  }

  template <class RowStep>
  void apply(const RowStep& step, const Operands& on) const {
    run_rows(context_, step, on);
  }

  void apply(const step::Embed& embed, const Operands& on) const {
    context_.for_each_row(on.out.count, [&](int row, int /*thread*/) {
      context_.matrices[embed.matrix].read_row(tokens_[row], on.out[row]);
      for (float& value : std::span(on.out[row], on.out.width)) value *= embed.scale;
    });
  }

  void apply(const step::ImageRows& rows, const Operands& on) const {
    const int width = on.out.width;
    if (on.out.data != on.x.data) std::copy(on.x[0], on.x[on.x.count], on.out.data);
    for (int row = 0; row < on.out.count; ++row) {
      const RowPlace& place = places_[row];
      if (place.image == nullptr) continue;
      const int64_t feature_width = program_.tower.placements[program_.tower.outputs[0]].width;
      const float* features =
          place.image->features + (place.offset() - place.image->offset) * feature_width + rows.first_column;
      if (rows.adds) {
        context_.kernels.combine(on.out[row], features, 1, 1, width, on.out[row]);
      } else {
        std::copy_n(features, width, on.out[row]);
      }
    }
  }

  void apply(const step::Previous& /*previous*/, const Operands& on) const {
    for (int row = 0; row < on.out.count; ++row) {
      const int32_t kept = places_[row].segment->kept_in;
      if (places_[row].offset() == 0 && kept == kNoRow) {
        std::fill_n(on.out[row], on.out.width, 0.0F);
      } else {
        std::copy_n(places_[row].offset() > 0 ? on.x[row - 1] : scratch_.kept[kept], on.out.width,
                    on.out[row]);
      }
    }
  }

  void apply(const step::Keep& /*keep*/, const Operands& on) const {
    for (int row = 0; row < on.x.count; ++row) {
      const int32_t place = places_[row].segment->kept_at(places_[row].offset());
      if (place != kNoRow) std::copy_n(on.x[row], on.x.width, scratch_.kept[place]);
    }
  }

  void apply(const step::Linear& linear, const Operands& on) {
    const bool updated = scratch_.updates.reduce(context_, linear, on.x);
    scratch_.linear.run(context_, linear, on.x, on.out,
                        {on.other.data, updated ? &scratch_.updates : nullptr, next_linear()});
  }

  const step::Linear* next_linear() const {
    for (const Step& step : later_steps_) {
      if (const auto* linear = std::get_if<step::Linear>(&step.work)) return linear;
      if (const auto* experts = std::get_if<step::Experts>(&step.work)) return &experts->router;
    }
    return nullptr;
  }

  void apply(const step::HeadLinear& linear, const Operands& on) {
    scratch_.head_linear.run(context_, linear, on.x, on.out);
  }

  void apply(const step::Experts& experts, const Operands& on) {
    scratch_.experts.run(context_, scratch_.linear, experts, on.x, on.other, on.out);
  }

  void apply(const step::GatedDelta& delta, const Operands& on) const {
    scratch_.delta.run(context_, states_, delta, segments_, first_rows_, on.x, on.out);
  }

  void apply(const step::GatedConvolution& convolution, const Operands& on) const {
    scratch_.convolutions.run(context_, states_, convolution, segments_, first_rows_, on.x, on.out);
  }

  void apply(const step::Attention& attention, const Operands& on) {
    scratch_.attention.run(context_, pools_, attention, on.x, on.other, on.out);
  }

  void apply(const step::ChooseBlocks& choose, const Operands& on) {
    scratch_.index.run(context_, pools_, states_, choose, places_, first_rows_, on.x, on.out);
  }

  void apply(const step::DilatedConvolution& convolution, const Operands& on) const {
    scratch_.convolutions.run(context_, states_, convolution, segments_, first_rows_, on.x, on.out);
  }

  void apply(const step::NgramEmbed& embed, const Operands& on) const {
    scratch_.ngrams.run(context_, states_, embed, segments_, tokens_, on.out);
  }

  void apply(const step::Patches& patches, const Operands& on) const {
    encoding_->runner.run(context_, patches, *picture_, on.out);
  }

  void apply(const step::Locate& locate, const Operands& on) const {
    encoding_->runner.run(context_, locate, on.x, on.out);
  }

  void apply(const step::PatchAttention& attention, const Operands& on) const {
    encoding_->runner.run(context_, attention, on.x, on.out);
  }

  std::shared_ptr<ThreadPool> pool_;
  Program program_;
  LazyMemory memory_;
  Scratch scratch_;
  PagePools pools_;
  StateSlots states_;
  Context context_;
  std::vector<Token> last_samples_;  // of each slot
  std::vector<Token> tokens_;        // of each row of the running step
  std::vector<RowPlace> places_;
  std::span<const Segment> segments_;
  std::span<const Step> later_steps_;  // than the running one
  std::vector<int> first_rows_;        // of each segment
  std::optional<Encoding> encoding_;
  const Picture* picture_ = nullptr;  // during a stage
  StepResult result_;
  Ticket last_ticket_ = 0;
};

}  // namespace

Footprint footprint_of(const Kernels& kernels, const Plan& plan, const CompileOptions& options, int threads) {
  for (const KvCache& cache : plan.caches) {
    if (const int size = std::max(cache.head_size, cache.index.key_size); size > kMaxHeadSize) {
      fail(ErrorCode::unsupported,
           "the CPU device takes heads of up to {} channels, and this model's have {}", kMaxHeadSize, size);
    }
  }
  ProgramWeights weights;
  const Program program = lower(plan, weights);
  Footprint footprint{
      .weight_bytes = Context::bytes_for(weights),
      .scratch_bytes = Scratch(kernels, plan, program, weights, options, threads, Arena()).bytes,
      .pages = PagePools::shapes(plan, options.int8_cache),
      .state_bytes = StateSlots::slot_bytes(plan)};
  if (plan.tower) {
    const int block = plan.tower->shape.block;
    const PatchGrid largest{{options.image_tokens * block, block}, block};
    footprint.scratch_bytes += PictureRunner(program.tower, largest, threads, Arena()).bytes();
  }
  return footprint;
}

std::unique_ptr<Executable> make_executable(const Kernels& kernels, std::shared_ptr<ThreadPool> pool,
                                            const Plan& plan, const CompileOptions& options,
                                            const std::vector<int>& pages, const Monitor& monitor) {
  ProgramWeights weights;
  Program program = lower(plan, weights);
  return std::make_unique<CpuExecutable>(kernels, std::move(pool), plan, std::move(program), weights, options,
                                         pages, monitor);
}

}  // namespace ingot::cpu
