// Runs small plans on a device and on the interpreter, and compares them.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "plan/builder.hpp"
#include "plan/device.hpp"

namespace ingot::test {

constexpr WeightFormat kBf16{FloatType::bf16};
constexpr WeightFormat kInt4{FloatType::bf16, 4, 64};
constexpr WeightFormat kInt8{FloatType::bf16, 8, 64};
constexpr int kVocabulary = 203;
/// A GPU rounds the inputs of `kFp8` products to 4 significant bits, which is an error of 2.7% on average.
constexpr double kFp8InputTolerance = 0.04;

/// The largest error allowed in a row of logits, as |got - expected| / |expected| in the Euclidean norm.
struct Tolerances {
  double floats;      // products with float weights
  double quantized;   // products with quantized weights
  double attention;   // one layer with float weights
  double int8_cache;  // likewise
  double model;       // a few quantized layers
  double recurrent;   // one gated delta layer with float weights
};

/// Its parameter is "cuda", "cuda_deterministic", "mlx" or one of the CPU's instruction sets.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  const Device& device() const { return *device_; }
  Tolerances tolerances() const;

 private:
  std::unique_ptr<Device> device_;
};

/// It may also be "mlx_paged": MLX with its paged kernels emulated.
class AttentionTest : public DeviceTest {};

/// It may also be one of CUDA's with "_cpu_experts", which places all experts on the CPU.
class ExpertsTest : public DeviceTest {};

/// Its parameter is an instruction set.
class CpuTest : public testing::TestWithParam<std::string> {};

/// Also takes "amx_emulated", which is among the parameters wherever AVX-512 runs.
std::unique_ptr<Device> open_cpu(int threads, const std::string& instruction_set);

// Weights, scaled so that rows of unit variance stay so.
WeightPtr table(int rows, int columns, WeightFormat format = kBf16);
/// A table of -1, 0 and 1, whose products no device rounds.
WeightPtr small_integers(int columns);
Projection projection(int rows, int columns, WeightFormat format = kBf16, bool bias = false);
RmsNorm norm(int width);
AttentionOptions attention_options(int heads, int kv_heads, int head_size, int window = 0);
/// With `bias`, the router has one too.
op::Experts experts(int count, int chosen, int width, int inner_width, WeightFormat format = kBf16,
                    bool bias = false);

/// Projects `x`, which is `width` wide, to the inputs of a gated delta layer, and runs that.
Value delta_layer(PlanBuilder& builder, Value x, int width, const DeltaShape& sizes,
                  WeightFormat format = kBf16);

/// Ends a plan with a float head on `x`.
Plan finish(PlanBuilder& builder, Value x, int width);
/// Embedding, projection, attention, head.
Plan attention_plan(const AttentionOptions& options, WeightPtr embedding = table(kVocabulary, 64));
/// Queries pass a matrix for each head on their way to the latent, and results on their way back.
Plan latent_plan(int heads, int turning, int latent);
/// Two whole layers, of which the first has a window of 40.
Plan model_plan(WeightFormat format);

// Small models in the manner of each family. So that rounding cannot change a choice of experts, their
// routers read a bf16 embedding through a bf16 weight.
Plan gpt_oss_plan(WeightFormat format);
Plan gemma_plan(WeightFormat format);
Plan hybrid_plan(WeightFormat format);

/// The next tokens of a sequence.
struct Chunk {
  int sequence = 0;
  int length = 1;
  int read = -1;                 // how many of its last rows return logits; -1 for all
  std::vector<ImageRun> images;  // the driver makes up their features
  int accepted = -1;             // if set, all rows but the first are drafts, of which so many stand
};

using Steps = std::vector<std::vector<Chunk>>;
using Logits = std::vector<std::vector<float>>;

struct DriverOptions {
  bool int8_cache = false;
  int tokens = 1024;  // over all sequences, and the context of each
  StepLimits limits{.rows = 256, .segments = 40, .readouts = 256};
  bool shuffled = true;  // else pages go out lowest first
  bool places = false;   // an image is laid out in rows of 5, and later places lag behind their positions
  int image_tokens = 64;
  std::vector<int32_t> adapters{kNoAdapter};  // which the sequences take in turn
};

/// Compiles a plan, and does the runtime's bookkeeping: pages come in a shuffled order, and give way to the
/// null page once they leave a window. A sequence's number is its slot, and decides its tokens.
class Driver {
 public:
  Driver(const Device& device, const Plan& plan, const DriverOptions& options = {});

  Executable& executable() { return *executable_; }
  /// Advances the sequences. Each readout scores a target and returns its logits.
  Batch batch(const std::vector<Chunk>& chunks);
  /// Spoils the features of the batch's images before it waits.
  StepResult submit(const Batch& batch);
  Logits run(const Steps& steps);
  /// Runs the draft graph so many times for each sequence, which stays where it is.
  Logits guess(const std::vector<int>& sequences, int count);
  /// `to` goes on from where `from` is: it shares the full pages, and the next batch copies the last. The
  /// state becomes a snapshot, which each of the two reads in its next step.
  void fork(int from, int to);
  /// Goes back to position 0, and keeps the state slot with whatever is in it.
  void restart(int sequence);
  /// Takes back the last `count` tokens, and keeps their pages with whatever is in them.
  void rewind(int sequence, int count) { sequences_.at(sequence).position -= count; }
  /// Fills every page, the null page too, with the keys and values of `token`.
  void fill_pages(Token token);

 private:
  struct Group {
    int window;
    int page_tokens;
    std::vector<PageId> free;
  };

  PageId take_page(size_t group);
  void grow(Segment& sequence);
  void add_rows(const Segment& segment, int read, Batch& batch) const;
  void add_images(const Chunk& chunk, Segment& segment);
  void add_drafts(int accepted, Segment& segment, Segment& sequence);

  std::unique_ptr<Executable> executable_;
  DriverOptions options_;
  int vocabulary_;
  int feature_width_;
  std::vector<Group> groups_;
  std::vector<Segment> sequences_;
  std::vector<int> lags_;  // of each sequence's places
  std::deque<std::vector<float>> features_;
  std::vector<PageCopy> copies_;
  StateId used_states_ = 0;
  std::deque<StateId> draft_states_;  // free ones, which go round
};

/// As in `Tolerances`.
double relative_error(const std::vector<float>& got, const std::vector<float>& expected);
void expect_same_bits(const Logits& got, const Logits& expected);
void expect_close(const Logits& got, const Logits& expected, double tolerance);

/// Runs `steps` on the device and on the interpreter.
void expect_matches(const Device& device, const Plan& plan, const Steps& steps, double tolerance,
                    const DriverOptions& options = {});

/// Prompts of unequal lengths beside decode rows, then more streams than a small batch holds.
Steps busy_steps();

/// One sequence, in steps of these many rows.
Steps chunks_of(const std::vector<int>& lengths, int read = -1);

}  // namespace ingot::test
