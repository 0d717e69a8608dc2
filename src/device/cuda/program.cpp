#include "device/cuda/program.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "device/cpu/packed_matrix.hpp"
#include "device/cuda/large_matmuls.hpp"
#include "device/cuda/lowering.hpp"
#include "plan/placement.hpp"

namespace ingot::cuda {
namespace {

/// Up to this many rows, the kernel for few rows is the fastest.
constexpr int kOwnRows = 32;
/// Without wgmma, the alternative is to expand a quantized matrix for cuBLASLt.
constexpr int kOwnRowsQuantized = 128;
constexpr int64_t kMostExpandedValues = 64 << 20;
constexpr int64_t kMostWorkspaceBytes = 32 << 20;

int padded_head(int size) {
  return std::max(64, static_cast<int>(std::bit_ceil(static_cast<unsigned>(size))));
}

int latent_channels_of(const KvCache& cache) {
  const int turning = cache.head_size - cache.latent;
  if (cache.latent > kLargestHead || cache.latent % 8 != 0 || turning > kLatentKeyChannels ||
      turning % 8 != 0) {
    fail(ErrorCode::unsupported,
         "CUDA needs a latent of at most {} and at most {} channels of RoPE, both multiples of 8, not {} and "
         "{}",
         kLargestHead, kLatentKeyChannels, cache.latent, turning);
  }
  return kLatentKeyChannels + (cache.latent <= 128 ? 128 : kLargestHead);
}

int channels_of(const KvCache& cache) {
  if (cache.latent > 0) return latent_channels_of(cache);
  if (cache.head_size > kLargestHead || cache.head_size % 4 != 0) {
    fail(ErrorCode::unsupported, "CUDA needs a head size of at most {} that 4 divides, not {}", kLargestHead,
         cache.head_size);
  }
  return padded_head(cache.head_size);
}

PagedCache place_cache(const KvCache& cache, bool int8, int pages, Arena& arena) {
  PagedCache paged{nullptr, cache.kv_heads, channels_of(cache), int8, cache.group, pages};
  paged.data = arena.take(pages * paged.page_bytes());
  return paged;
}

PagedCache place_index(const KvCache& cache, int pages, Arena& arena) {
  if (cache.index.key_size > kLargestHead)
    fail(ErrorCode::unsupported, "CUDA needs index keys of at most {} channels, not {}", kLargestHead,
         cache.index.key_size);
  PagedCache paged{nullptr,     1,     padded_head(cache.index.key_size), false,
                   cache.group, pages, kPageTokens / cache.index.tokens};
  paged.data = arena.take(pages * paged.page_bytes());
  return paged;
}

BlockScores place_block_scores(const Program& program, int rows, int context, Arena& scratch) {
  constexpr int kMostScores = 32 << 20;
  int stride = 0;
  for (const OrderedGroup& group : program.ordered_groups) {
    if (group.block_tokens > 0) stride = std::max(stride, round_up(context / group.block_tokens + 1, 16));
  }
  if (stride == 0) return {};
  rows = std::clamp(kMostScores / stride, 1, rows);
  return {scratch.take<float>(int64_t{rows} * stride), rows, stride};
}

void place_state(const RecurrentState& state, int slots, Arena& arena, Program& program) {
  const int64_t floats = state.matrix_values() + state.history_values();
  program.states.push_back(arena.take<float>(slots * floats));
  program.state_bytes += floats * static_cast<int64_t>(sizeof(float));
}

void find_ordered_groups(const Plan& plan, Program& program) {
  program.ordered_groups.resize(plan.groups.size());
  const auto refuse_if = [](bool differs) {
    if (differs)
      fail(ErrorCode::unsupported, "CUDA needs all attention without a window to choose its blocks alike");
  };
  for (const op::ChooseBlocks* choose : plan.ops<op::ChooseBlocks>()) {
    const KvCache& cache = plan.caches[choose->cache];
    OrderedGroup& group = program.ordered_groups[cache.group];
    refuse_if(group.block_tokens > 0 && group.chosen_blocks != choose->chosen);
    group.block_tokens = cache.index.tokens;
    group.chosen_blocks = choose->chosen;
  }
  for (const op::Attention* attention : plan.ops<op::Attention>()) {
    const PagedCache& cache = program.caches[attention->cache];
    OrderedGroup& group = program.ordered_groups[cache.group];
    group.wgmma &= program.gpu.wgmma && suits_wgmma(cache, plan.groups[cache.group].window);
    group.block_keys = std::max(group.block_keys, block_keys_of(cache.channels));
    refuse_if(plan.caches[attention->cache].index.tokens != group.block_tokens);
    if (!program.deterministic && sides_of(cache.channels) == 2 && group.block_tokens == 0) continue;
    group.kv_heads = std::max(group.kv_heads, cache.kv_heads);
    group.sharers = std::max(group.sharers, attention->heads / cache.kv_heads);
  }
}

void place_attention_scratch(Program& program, int rows, int segments, int context, Arena& scratch) {
  int64_t queries = 0;
  int64_t partials = 0;
  int blocks = 1;
  int heads = 1;
  for (const std::vector<Step>* steps : {&program.decoder, &program.draft}) {
    for (const Step& step : *steps) {
      const auto* attention = std::get_if<Attention>(&step);
      if (attention == nullptr) continue;
      queries = std::max<int64_t>(queries, attention->heads * attention->cache.channels);
      partials = std::max<int64_t>(partials, attention->heads * attention->partial_floats());
      blocks = std::max(blocks, attention->decode_blocks());
      heads = std::max(heads, attention->heads);
      program.sees_images |= attention->sees_image;
    }
  }
  // Beyond 64 splits of one row, merging them costs more than they save.
  const int slots = 2 * program.gpu.multiprocessors;
  program.target_splits = std::clamp(slots / blocks, 1, 64);
  program.target_tiles = std::min({slots / heads, 16, context / kLeastTileSplitKeys});
  program.queries = scratch.take<Bf16>(rows * queries);
  program.partial_rows = std::max(segments + program.target_splits, program.target_tiles * kPrefillRows);
  program.partials = scratch.take<float>(program.partial_rows * partials);
  program.arrivals =
      scratch.take<int32_t>(std::max(rows * blocks, program.target_tiles * heads * kMostTileBlocks));
}

void place_rounded_inputs(Program& program, int rows, Arena& scratch) {
  int64_t codes = 0;
  int64_t exponents = 0;
  const auto make_room = [&](const Matrix& matrix, int64_t count) {
    if (!matrix.row_scaled) return;
    codes = std::max(codes, count * Fp8Rows::stride(matrix.columns));
    exponents = std::max(exponents, count);
  };
  for (const std::vector<Step>* steps : {&program.decoder, &program.head, &program.draft}) {
    for (const Step& step : *steps) {
      if (const auto* matmul = std::get_if<Matmul>(&step)) make_room(matmul->matrix, rows);
      if (const auto* routed = std::get_if<ExpertsStep>(&step)) {
        make_room(routed->experts.gate_up, rows);
        make_room(routed->experts.down, int64_t{rows} * routed->experts.routing.chosen);
      }
    }
  }
  program.rounded = {scratch.take<uint8_t>(codes), scratch.take<uint8_t>(exponents)};
}

void place_addend(Program& program, int rows, int readouts, Arena& scratch) {
  int64_t values = 0;
  for (const auto& [steps, count] : {std::pair{&program.decoder, rows}, std::pair{&program.head, readouts}}) {
    for (const Step& step : *steps) {
      const auto* matmul = std::get_if<Matmul>(&step);
      if (matmul == nullptr || matmul->updates.table == nullptr) continue;
      values = std::max(values, int64_t{count} * matmul->stride());
      ++program.adapted_matmuls;
    }
  }
  program.addend = scratch.take<Bf16>(values);
}

void place_matmul_scratch(Program& program, int rows, int readouts, int patches, Arena& scratch) {
  int64_t raw_values = 0;
  int64_t float_values = 0;
  int64_t quantized_values = 0;
  for (const auto& [steps, count] :
       {std::pair{&program.decoder, rows}, std::pair{&program.head, readouts},
        std::pair{&program.draft, padded(kMostGuessers)}, std::pair{&program.tower.steps, padded(patches)}}) {
    for (const Step& step : *steps) {
      const auto* matmul = std::get_if<Matmul>(&step);
      if (matmul == nullptr) continue;
      const Matrix& matrix = matmul->matrix;
      const int64_t size = int64_t{matrix.rows} * matrix.columns;
      if (matrix.fixed_splits > 0) {
        // Room for two splits in f32. Steps of fewer rows may have more.
        if (needs_pass(*matmul)) raw_values = std::max(raw_values, int64_t{4} * count * matrix.rows);
        continue;
      }
      if (matmul->gated || needs_pass(*matmul))
        raw_values = std::max(raw_values, int64_t{count} * matrix.rows);
      if (steps != &program.tower.steps) (matrix.quantized() ? quantized_values : float_values) += size;
      if (!matrix.quantized()) continue;
      const int64_t piece = std::max(kMostExpandedValues, int64_t{kPadding} * matrix.columns);
      program.expanded_values = std::max(program.expanded_values, std::min(size, piece));
    }
  }
  program.own_matmul_rows =
      quantized_values > float_values && !program.gpu.wgmma ? kOwnRowsQuantized : kOwnRows;
  program.raw_values = raw_values;
  program.raw_result = scratch.take<Bf16>(raw_values);
  program.factors = scratch.take<float>(rows);
  program.expanded = scratch.take<Bf16>(program.expanded_values);
  program.workspace_bytes = std::min(kMostWorkspaceBytes, quantized_values + float_values);
  program.workspace = scratch.take(program.workspace_bytes);
}

void place_fetched_experts(const Plan& plan, Program& program, int rows, Arena& scratch) {
  constexpr int64_t kUsualPieceBytes = 16 << 20;
  const std::vector<const op::Experts*> ops = experts_on_cpu(plan);
  int64_t bytes = 0;
  for (size_t index = 0; index < ops.size(); ++index) {
    const CpuLayer& layer = program.cpu_layers[index];
    program.most_posted_rows = std::max(program.most_posted_rows, std::min(rows, layer.fetch_rows - 1));
    if (rows < layer.fetch_rows) continue;
    bytes = std::max(bytes, layer.bytes());
    for (const Projection* part : {&ops[index]->gate, &ops[index]->up, &ops[index]->down}) {
      if (!part->weight) continue;
      const int64_t all = cpu::PackedMatrix::bytes_for({part->weight, layer.experts});
      const int64_t piece = std::clamp(kUsualPieceBytes, all / layer.experts, all);
      program.piece_bytes = std::max(program.piece_bytes, round_up(piece, 256));
    }
  }
  program.fetched = scratch.take(bytes);
  program.pieces = scratch.take(kFetchLanes * program.piece_bytes);
}

}  // namespace

std::array<Matrix, 2> CpuLayer::matrices_at(std::byte* memory) const {
  std::array<Matrix, 2> placed = matrices;
  placed[0].data = memory;
  placed[1].data = memory + down_offset();
  return placed;
}

std::array<Matmul, 2> ExpertsStep::for_few_rows() const {
  return {Matmul{.matrix = experts.gate_up,
                 .input = experts.input,
                 .gated = true,
                 .activation = experts.activation,
                 .limit = experts.limit,
                 .output = {.bias = experts.gate_up_bias, .bf16 = experts.inner},
                 .routing = experts.routing},
          Matmul{.matrix = experts.down, .input = experts.inner, .routing = experts.routing}};
}

Program lower(const Plan& plan, const ProgramOptions& options, const std::vector<int>& pages,
              Layout& layout) {
  Program program{.gpu = Queue::on(nullptr),
                  .deterministic = options.deterministic,
                  .groups = plan.groups,
                  .vocabulary = plan.vocabulary_size()};
  for (const KvCache& cache : plan.caches) {
    program.caches.push_back(place_cache(cache, options.int8_cache, pages[cache.group], layout.caches));
  }
  if (plan.draft) program.draft_group = plan.caches.back().group;
  for (const KvCache& cache : plan.caches) {
    if (cache.index) program.caches.push_back(place_index(cache, pages[cache.group], layout.caches));
  }
  find_ordered_groups(plan, program);
  for (const RecurrentState& state : plan.states)
    place_state(state, options.state_slots, layout.caches, program);
  // Row counts are rounded up when a step runs, never past a multiple of the padding.
  const int rows = padded(options.limits.rows);
  const int readouts = padded(options.limits.readouts);
  program.routing_counts = layout.scratch.take<int32_t>(kExpertSlots + 1);
  const int patches = plan.tower ? options.image_tokens * plan.tower->shape.patches_per_token() : 0;
  program.kept =
      layout.scratch.take<Bf16>(int64_t{options.limits.segments} * kKeptRows * padded(plan.kept_width));
  lower_graphs(plan, rows, readouts, patches, layout, program);

  program.last_samples = layout.scratch.take<Token>(options.limits.segments);
  program.summaries = layout.scratch.take<LogitSummary>(int64_t{readouts} * kSamplerThreads);
  int heads = 0;
  for (const RecurrentState& state : plan.states) heads = std::max(heads, state.heads);
  program.delta_arrivals = layout.scratch.take<int32_t>(int64_t{heads} * padded(options.limits.segments));
  program.device_caches = layout.scratch.take<PagedCache>(std::ssize(program.caches));
  place_attention_scratch(program, rows, padded(options.limits.segments), options.context_tokens,
                          layout.scratch);
  program.block_scores = place_block_scores(program, rows, options.context_tokens, layout.scratch);
  place_matmul_scratch(program, rows, readouts, patches, layout.scratch);
  place_addend(program, rows, readouts, layout.scratch);
  place_rounded_inputs(program, std::max(rows, readouts), layout.scratch);
  place_fetched_experts(plan, program, std::max(rows, readouts), layout.scratch);
  return program;
}

}  // namespace ingot::cuda
