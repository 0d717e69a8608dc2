#include "device/cuda/launcher.hpp"

#include <algorithm>
#include <utility>

namespace ingot::cuda {

Launcher::Launcher(const Program& program, const Queue& queue, const CpuShare* cpu)
    : program_(program), queue_(queue), cpu_(cpu) {}

void Launcher::launch(const StepInput& input) {
  running_.clear();
  if (input.rows == 0) return;
  adapted_ = input.adapted_rows;
  used_rows_ = input.used_counts;
  next_flag_ = input.done_flags;
  launch_steps(input.guesses ? program_.draft : program_.decoder, input, input.rows);
  if (input.guesses || input.readouts == 0) return;
  adapted_ = input.adapted_readouts;
  used_rows_ = input.used_counts + 1;
  launch_steps(program_.head, input, input.readouts);
}

void Launcher::launch_steps(std::span<const Step> steps, const StepInput& input, int rows) {
  while (!steps.empty()) {
    size_t count = launch_together(steps, input, rows);
    if (count > 0) {
      running_.clear();
    } else {
      launch_step(steps[count++], input, rows);
    }
    steps = steps.subspan(count);
  }
}

size_t Launcher::launch_together(std::span<const Step> steps, const StepInput& input, int rows) const {
  if (const auto* mix = std::get_if<StreamsMix>(steps.data());
      mix != nullptr && rows <= StreamsMix::kMostRows) {
    mix_streams(queue_, *mix, rows);
    return 1 + StreamsMix::kSteps;
  }
  const auto* attention = std::get_if<Attention>(steps.data());
  const auto* matmul =
      attention != nullptr && steps.size() > 1 ? std::get_if<HeadMatmul>(&steps[1]) : nullptr;
  if (matmul == nullptr || !matmul->may_merge || rows > 1) return 0;
  const OrderedWork& work = input.attention[attention->cache.group].ordered[1];
  if (!work.split) return 0;
  attend_in_order(queue_, *attention, work, /*merges=*/false);
  multiply_split_heads(queue_, *matmul, work);
  return 2;
}

void Launcher::launch_sampler(const StepInput& input) const {
  if (input.readouts == 0) return;
  sample(queue_, input.tasks, input.readouts, program_.logits_of(input.guesses), program_.vocabulary,
         padded(program_.vocabulary), program_.last_samples, program_.summaries);
}

void Launcher::launch_tower(const PatchGrid& grid) {
  const TowerProgram& tower = program_.tower;
  const StepInput input{.grid = grid};
  running_.clear();
  for (size_t i = 0; i < tower.steps.size(); ++i)
    launch_step(tower.steps[i], input, grid.patches() / tower.patches_per_row[i]);
}

void Launcher::launch_step(const Step& step, const StepInput& input, int rows) {
  std::visit([&](const auto& kind) { this->launch(kind, input, rows); }, step);
  if (!std::holds_alternative<Matmul>(step)) running_.clear();
}

void Launcher::launch(const NgramStep& step, const StepInput& input, int rows) const {
  finish_rows(queue_, {{.f32 = input.ngram_rows + step.first}, step.stride, {.bf16 = step.output}}, nullptr,
              rows);
}

void Launcher::launch(const SegmentPool& pool, const StepInput& input, int rows) const {
  pool_segments(queue_, pool, input.readout_rows, input.readout_offsets, rows);
}

void Launcher::launch(const ImageRows& step, const StepInput& input, int rows) const {
  if (input.has_images) insert_image_rows(queue_, step, input.places, rows);
}

void Launcher::launch(const PreviousRows& step, const StepInput& input, int rows) const {
  take_previous_rows(queue_, step, input.draft_rows, rows);
}

void Launcher::launch(const KeepRows& step, const StepInput& input, int rows) const {
  keep_rows(queue_, step, input.draft_rows, rows);
}

void Launcher::launch(const Patches& patches, const StepInput& input, int /*rows*/) const {
  cut_patches(queue_, patches, input.grid);
}

void Launcher::launch(const Locate& step, const StepInput& input, int /*rows*/) const {
  locate(queue_, step, input.grid);
}

void Launcher::launch(const RowCopy& copy, const StepInput& /*input*/, int rows) const {
  copy_rows(queue_, copy, rows);
}

void Launcher::launch(const Pool& pool, const StepInput& /*input*/, int rows) const {
  pool_rows(queue_, pool, rows);
}

void Launcher::launch(const PatchAttention& attention, const StepInput& input, int /*rows*/) const {
  attend_patches(queue_, attention, input.grid);
}

void Launcher::launch(const EmbedStep& step, const StepInput& input, int rows) const {
  embed(queue_, step.table, input.tokens, program_.last_samples, rows, step.scale, step.output);
}

void Launcher::launch(const RowStep& step, const StepInput& input, int rows) {
  note_norm(step.pass.squares, true);
  finish_rows(queue_, step.pass, step.gathers ? input.readout_rows : nullptr, rows);
}

void Launcher::launch(const Indexer& indexer, const StepInput& input, int rows) const {
  choose_blocks(queue_, indexer, input.attention[indexer.keys.group].index, input.delta,
                program_.block_scores, rows);
}

void Launcher::launch(const StreamsRead& step, const StepInput& /*input*/, int rows) const {
  read_streams(queue_, step, rows);
}

void Launcher::launch(const StreamsWrite& step, const StepInput& /*input*/, int rows) const {
  write_streams(queue_, step, rows);
}

void Launcher::launch(const StreamsMatch& step, const StepInput& /*input*/, int rows) const {
  match_streams(queue_, step, rows);
}

void Launcher::launch(const Gate& gate, const StepInput& /*input*/, int rows) const {
  gate_rows(queue_, gate, rows);
}

void Launcher::launch(const FetchStep& step, const StepInput& /*input*/, int rows) const {
  if (program_.fetches(step.cpu_layer, rows)) cpu_->fetcher.value().fetch(queue_, step.cpu_layer);
}

void Launcher::launch(const PostStep& step, const StepInput& /*input*/, int rows) const {
  Posting posting = step.posting;
  if (program_.fetches(posting.layer, rows)) return;
  if (!unfinished_.contains(step.input_squares)) posting.factors = nullptr;
  posting.used_rows = used_rows_;
  cpu_->service.post(queue_, posting, rows);
}

void Launcher::launch(const ExpertsStep& step, const StepInput& /*input*/, int rows) {
  if (step.cpu_layer == kOnGpu) return launch_on_gpu(step, rows);
  ExpertsStep own = step;
  if (program_.fetches(step.cpu_layer, rows)) {
    const auto [gate_up, down] = program_.cpu_layers[step.cpu_layer].matrices_at(program_.fetched);
    own.experts.gate_up = gate_up;
    own.experts.down = down;
    cpu_->fetcher.value().await(queue_);
    running_.clear();
    return launch_on_gpu(own, rows);
  }
  own.sum.input = {.f32 = cpu_->service.await(queue_)};
  own.sum.terms = 1;
  finish_rows(queue_, own.sum, nullptr, rows);
  note_norm(step.squares, step.sum.squares != nullptr);
}

void Launcher::launch_on_gpu(const ExpertsStep& step, int rows) {
  if (step.experts.routing.takes_rows_apart(rows)) return launch_for_few_rows(step, rows);
  Experts experts = step.experts;
  if (!unfinished_.contains(step.input_squares)) experts.factors = nullptr;
  route(queue_, experts.routing, rows);
  experts.routing.by_wgmma(rows) ? large_.multiply(experts, rows) : multiply_experts(queue_, experts, rows);
  finish_rows(queue_, step.sum, nullptr, rows);
  note_norm(step.squares, step.sum.squares != nullptr);
}

void Launcher::launch_for_few_rows(const ExpertsStep& step, int rows) {
  auto [inner, down] = step.for_few_rows();
  if (unfinished_.contains(step.input_squares)) inner.routed_factors = step.experts.factors;
  RowPass rest = step.sum;
  const bool ends_itself =
      step.sum_is_plain() && (rest.output.norm.weight == nullptr || step.squares != nullptr);
  down.output = ends_itself ? rest.output : RowOutput{.f32 = reinterpret_cast<float*>(step.experts.results)};
  down.output.bias = step.experts.down_bias;
  if (ends_itself) down.squares = step.squares;
  multiply(queue_, inner, rows, shape_of(queue_, inner, rows), is_ready(inner));
  multiply(queue_, down, rows, shape_of(queue_, down, rows));
  note_norm(step.squares, true);
  if (ends_itself) return;
  rest.input = {.f32 = down.output.f32};
  rest.terms = 1;
  finish_rows(queue_, rest, nullptr, rows);
}

bool Launcher::is_ready(const Matmul& matmul) const {
  const auto feeds = [&](const Matmul& earlier) {
    return earlier.writes(matmul.input) || (matmul.routed() && earlier.output.f32 == matmul.routing.logits);
  };
  return !running_.empty() && matmul.output.residual.f32 == nullptr && std::ranges::none_of(running_, feeds);
}

void Launcher::note_norm(const float* squares, bool unfinished) {
  unfinished_.erase(squares);
  if (squares != nullptr && unfinished) unfinished_.insert(squares);
}

void Launcher::launch(const HeadMatmul& matmul, const StepInput& /*input*/, int rows) const {
  multiply_heads(queue_, matmul, rows);
}

void Launcher::launch(const Delta& delta, const StepInput& input, int rows) const {
  if (input.delta.only_short_segments() && delta.fits_one_kernel())
    return step_delta(queue_, delta, input.delta, program_.delta_arrivals);
  mix_delta(queue_, delta, input.delta, rows);
}

void Launcher::launch(const ShortConvolution& convolution, const StepInput& input, int rows) const {
  convolve(queue_, convolution, input.delta, rows);
}

void Launcher::launch(const Attention& attention, const StepInput& input, int rows) const {
  const auto& [prefill, wgmma_tiles, decode, index, ordered] = input.attention[attention.cache.group];
  if (attention.heads == 0)
    return store_heads(queue_, attention, input.draft_rows, rows, prefill.tables, input.places);
  if (prefill.tile_count > 0) prepare_heads(queue_, attention, prefill);
  if (program_.ordered_groups[attention.cache.group].kv_heads > 0) {
    PrefillWork tall = prefill;
    tall.tile_count = wgmma_tiles;
    if (tall.tile_count > 0) attend_by_wgmma(queue_, attention, tall);
    for (const OrderedWork& work : ordered) {
      if (work.run_count > 0) attend_in_order(queue_, attention, work);
    }
    return;
  }
  const bool by_wgmma = queue_.wgmma && !prefill.split && suits_wgmma(attention.cache, attention.window);
  if (prefill.tile_count > 0) (by_wgmma ? attend_by_wgmma : attend_prefill)(queue_, attention, prefill);
  if (decode.split_count > 0) attend_decode(queue_, attention, decode);
}

void Launcher::launch(Matmul matmul, const StepInput& /*input*/, int rows) {
  const bool adapts = matmul.updates.table != nullptr && adapted_.count > 0;
  const bool ready = !adapts && is_ready(matmul);
  std::vector<Matmul> running = std::exchange(running_, {});
  if (adapts) {
    matmul.addend = program_.addend;
    matmul.input_done = next_flag_;
    matmul.matrix.row_scaled = false;
    multiply_low_ranks(
        queue_,
        {matmul.updates, matmul.input, matmul.matrix.columns, program_.addend, matmul.stride(), next_flag_++},
        adapted_);
  }
  if (!unfinished_.contains(matmul.input_squares)) matmul.input_squares = nullptr;
  const bool is_fixed = matmul.matrix.fixed_splits > 0;
  const bool is_large = rows > program_.own_matmul_rows && (is_fixed || large_.available());
  note_norm(matmul.squares, is_fixed || !is_large);
  if (is_large) return is_fixed ? large_.multiply_in_splits(matmul, rows) : large_.multiply(matmul, rows);
  const MatmulShape shape = shape_of(queue_, matmul, rows);
  multiply(queue_, matmul, rows, shape, ready);
  if (!shape.alone || adapts) return;
  if (ready) running_ = std::move(running);
  running_.push_back(matmul);
}

}  // namespace ingot::cuda
