// A plan, fused into kernel-sized steps, with every buffer given its address.
#pragma once

#include <variant>
#include <vector>

#include "device/cuda/kernels/attention_ordered.hpp"
#include "device/cuda/kernels/convolution.hpp"
#include "device/cuda/kernels/delta.hpp"
#include "device/cuda/kernels/exchange.hpp"
#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/fp8.hpp"
#include "device/cuda/kernels/head_matmul.hpp"
#include "device/cuda/kernels/indexer.hpp"
#include "device/cuda/kernels/matmul.hpp"
#include "device/cuda/kernels/sample.hpp"
#include "device/cuda/kernels/segment_pool.hpp"
#include "device/cuda/kernels/stream_mix.hpp"
#include "device/cuda/kernels/tower.hpp"
#include "plan/device.hpp"

namespace ingot::cuda {

/// Deals out one allocation. Without a base it only counts, and its addresses mean nothing.
class Arena {
 public:
  explicit Arena(std::byte* base = nullptr) : base_(reinterpret_cast<uintptr_t>(base)) {}

  template <class T = std::byte>
  T* take(int64_t count) {
    const uintptr_t address = base_ + used_;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), 256);
    return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  int64_t used() const { return used_; }

 private:
  uintptr_t base_;
  int64_t used_ = 0;
};

struct EmbedStep {
  Matrix table;
  float scale = 1;
  float* output = nullptr;
};

struct RowStep {
  RowPass pass;
  bool gathers = false;  // takes the rows that have a readout
};

/// Fetches the rows of an `NgramTable`.
struct NgramStep {
  int64_t first = 0;
  int stride = 0;
  Bf16* output = nullptr;
};

constexpr int kOnGpu = -1;
constexpr int kFetchLanes = 2;

/// A layer whose routed experts lie in the host's memory.
struct CpuLayer {
  int experts = 0;
  int fetch_rows =
      INT32_MAX;  // a step with so many fetches them, and a smaller one posts its rows to the CPU
  std::array<Matrix, 2> matrices;        // `gate_up` and `down` once fetched, without their data
  std::vector<RowPlacement> placements;  // in those, of the gate if there is one, and of up and down

  int64_t down_offset() const { return round_up(matrices[0].bytes(), 256); }
  int64_t bytes() const { return down_offset() + matrices[1].bytes(); }
  std::array<Matrix, 2> matrices_at(std::byte* memory) const;
};

/// Starts to fetch a `CpuLayer`, as soon as the one before has been used.
struct FetchStep {
  int cpu_layer = 0;
};

/// Follows the router of a `CpuLayer`, so that a shared expert runs while the CPU works.
struct PostStep {
  Posting posting;
  const float* input_squares = nullptr;  // as in `Matmul`
};

/// Follows its router's matmul.
struct ExpertsStep {
  Experts experts;
  const float* input_squares = nullptr;  // as in `Matmul`
  RowPass sum;                           // of `experts.results`
  float* squares = nullptr;              // set if the sum's norm may be left to its readers
  int cpu_layer = kOnGpu;

  /// The two matmuls for rows that each go by themselves. The second has no output yet.
  std::array<Matmul, 2> for_few_rows() const;
  /// Whether the second of those can do all of `sum`, but for finishing a norm.
  bool sum_is_plain() const {
    const RowOutput& output = sum.output;
    return sum.gated_term.rows == nullptr && sum.normed_sum.norm.weight == nullptr &&
           sum.copies[0].weight == nullptr && output.inner_norm.weight == nullptr &&
           output.residual.bf16 == nullptr;
  }
};

using Step = std::variant<EmbedStep, RowStep, Gate, Matmul, HeadMatmul, ExpertsStep, FetchStep, PostStep,
                          Attention, Delta, ShortConvolution, Indexer, StreamsRead, StreamsWrite,
                          StreamsMatch, StreamsMix, NgramStep, SegmentPool, ImageRows, PreviousRows, KeepRows,
                          Patches, Locate, RowCopy, Pool, PatchAttention>;

struct TowerProgram {
  PatchShape shape;
  int stages = 0;
  std::vector<Step> steps;
  std::vector<int> patches_per_row;  // in the output of each step
  uint8_t* pixels = nullptr;
  const float* result = nullptr;  // [tokens, padded width]
  int width = 0;
  float* features = nullptr;  // for the decoder: [rows of a step, width]
};

struct NgramTable {
  op::NgramEmbed op;
  int64_t first = 0;  // where its rows start among the floats that `NgramFeed` fills for a step
  int stride = 0;
};

struct Part {
  WeightPtr weight;
  RowPlacement placement;
};

/// What must be uploaded before a program can run.
struct Contents {
  struct Floats {
    float* to = nullptr;
    std::vector<float> values;  // with the parts still to be filled in
    std::vector<Part> parts;
  };

  std::vector<std::pair<Matrix, std::vector<Part>>> matrices;
  std::vector<Floats> floats;
  std::vector<std::pair<LowRankPart*, std::vector<LowRankPart>>> low_ranks;
};

/// The memory that a program is laid out in.
struct Layout {
  Arena weights;
  Arena scratch;
  Arena caches;
  Contents contents;
};

struct ProgramOptions : CompileOptions {
  bool deterministic = false;  // no row's result may depend on its batch
  int cpu_threads = 1;
};

/// The widest attention over a cache group that `attend_in_order` serves. Any other group has no heads.
struct OrderedGroup {
  int kv_heads = 0;
  int sharers = 0;       // query heads of each
  int block_keys = 0;    // the most that a block takes at a time
  bool wgmma = true;     // takes the tiles of many rows
  int block_tokens = 0;  // if its caches are indexed
  int chosen_blocks = 0;

  /// Those that the row at a position sees, but for a window.
  int keys_of(int position) const {
    return block_tokens == 0
               ? position + 1
               : std::min(position + 1, chosen_blocks * block_tokens + (position + 1) % block_tokens);
  }
};

struct Program {
  Queue gpu;  // tells what the GPU can do, and has no stream
  bool deterministic = false;
  TowerProgram tower;  // without steps if the plan has none
  std::vector<Step> decoder;
  std::vector<Step> head;
  std::vector<Step> draft;  // empty if the plan has none
  std::vector<CacheGroup> groups;
  std::vector<OrderedGroup> ordered_groups;  // one for each
  std::vector<PagedCache> caches;            // the plan's, and then their indexes
  int draft_group = 0;
  std::vector<NgramTable> ngrams;
  int64_t ngram_floats = 0;
  std::vector<float*> states;  // see Delta
  int64_t state_bytes = 0;     // of one slot, over all layers
  int vocabulary = 0;
  int adapted_matmuls = 0;
  bool sees_images = false;  // some attention sees whole images
  int own_matmul_rows = 0;   // steps with more rows take the kernels for large matmuls
  int target_splits = 0;     // of the keys of all decoding rows: as many as fill the GPU
  int target_tiles = 0;      // likewise for prefill

  float* logits = nullptr;        // [readouts, padded vocabulary]
  float* draft_logits = nullptr;  // likewise
  Bf16* kept = nullptr;           // the rows of `op::Keep`
  Token* last_samples = nullptr;
  LogitSummary* summaries = nullptr;
  PagedCache* device_caches = nullptr;
  Bf16* queries = nullptr;  // see PrefillWork
  float* partials = nullptr;
  int partial_rows = 0;
  int32_t* arrivals = nullptr;        // see DecodeWork
  int32_t* delta_arrivals = nullptr;  // see step_delta
  BlockScores block_scores;
  int32_t* routing_counts = nullptr;
  Bf16* addend = nullptr;  // see Matmul
  /// A large matmul's result, before its gate, its residual or the sum of its splits.
  Bf16* raw_result = nullptr;
  int64_t raw_values = 0;
  float* factors = nullptr;  // see find_factors
  Bf16* expanded = nullptr;  // a copy of a quantized matrix, for cuBLASLt to read
  int64_t expanded_values = 0;
  Fp8Rows rounded;  // a matmul's input
  std::byte* workspace = nullptr;
  int64_t workspace_bytes = 0;

  std::vector<CpuLayer> cpu_layers;
  int most_posted_rows = 0;
  std::byte* fetched = nullptr;  // the matrices of one of them
  std::byte* pieces = nullptr;   // [kFetchLanes, piece_bytes]: parts of those, as they arrive
  int64_t piece_bytes = 0;       // 0 if no step is large enough to fetch

  bool fetches(int cpu_layer, int rows) const { return rows >= cpu_layers[cpu_layer].fetch_rows; }
  float* logits_of(bool guesses) const { return guesses ? draft_logits : logits; }
  int mask_words() const { return ceil_div(vocabulary, 32); }
};

/// Throws `ErrorCode::unsupported` if the kernels cannot run the plan.
Program lower(const Plan& plan, const ProgramOptions& options, const std::vector<int>& pages, Layout& layout);

}  // namespace ingot::cuda
