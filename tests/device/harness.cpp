#include "device/harness.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "checkpoint/random_weight.hpp"
#include "checkpoint/views.hpp"
#include "device/cpu/cpu_device.hpp"
#include "device/cpu/instruction_sets.hpp"
#include "device/emulated_amx.hpp"
#include "device/emulated_kernels.hpp"
#include "ingot/error.hpp"
#include "interpreter/interpreter.hpp"
#include "plan/placement.hpp"
#include "support/required_devices.hpp"
#ifdef INGOT_TEST_CUDA
#include "device/cuda/cuda_device.hpp"
#endif
#ifdef INGOT_HAS_MLX
#include "device/mlx/mlx_device.hpp"
#endif

namespace ingot::test {
namespace {

// The CPU sums in f32. It rounds the inputs of quantized products to int8 (0.5% a product), and its cache
// to f16 or int8. CUDA rounds every activation to bf16 (0.2% each time). Scores of a spread of 2 double the
// error of queries and keys.
constexpr Tolerances kCpuTolerances{1e-5, 0.015, 0.002, 0.03, 0.06, 1e-4};
constexpr Tolerances kCudaTolerances{0.012, 0.015, 0.025, 0.04, 0.06, 0.025};

constexpr int kSpareStates = 16;  // for forks

constexpr const char* kEmulatedAmx = "amx_emulated";

/// Places all the experts of each plan on the CPU.
class PlacingDevice final : public Device {
 public:
  explicit PlacingDevice(std::unique_ptr<Device> gpu) : gpu_(std::move(gpu)) {}

  std::string name() const override { return gpu_->name(); }
  int64_t free_bytes() const override { return gpu_->free_bytes(); }
  double measure_bandwidth() const override { return gpu_->measure_bandwidth(); }
  StepLimits preferred_limits() const override { return gpu_->preferred_limits(); }
  std::string kernel_for(const Weight& weight) const override { return gpu_->kernel_for(weight); }
  Footprint footprint(const Plan& plan, const CompileOptions& options) const override {
    return gpu_->footprint(placed(plan), options);
  }
  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& pages, const Monitor& monitor) const override {
    return gpu_->compile(placed(plan), options, pages, monitor);
  }

 private:
  static Plan placed(Plan plan) {
    place_experts_on_cpu(plan, routed_layers(plan));
    return plan;
  }

  std::unique_ptr<Device> gpu_;
};

std::vector<std::string> cpu_names() {
  std::vector<std::string> names = cpu_instruction_sets();
  if (names.front() == "avx512") names.emplace_back(kEmulatedAmx);
  return names;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names = cpu_names();
  names.emplace_back("cuda");
  names.emplace_back("cuda_deterministic");
  names.emplace_back("mlx");
  return names;
}

std::vector<std::string> attention_names() {
  std::vector<std::string> names = device_names();
#ifdef INGOT_EMULATES_KERNELS
  names.emplace_back("mlx_paged");
#endif
  return names;
}

std::vector<std::string> experts_names() {
  std::vector<std::string> names = device_names();
  names.insert(names.end(), {"cuda_cpu_experts", "cuda_deterministic_cpu_experts"});
  return names;
}

bool is_accelerator(const std::string& name) {
  return name.starts_with("cuda") || name.starts_with("mlx");
}

std::unique_ptr<Device> open_accelerator(const std::string& name) {
#ifdef INGOT_TEST_CUDA
  if (name.starts_with("cuda")) return make_cuda_device(0, name.starts_with("cuda_deterministic"), 3);
#endif
#ifdef INGOT_HAS_MLX
  if (name == "mlx") return make_mlx_device(2);
#endif
#ifdef INGOT_EMULATES_KERNELS
  if (name == "mlx_paged") return make_mlx_device(2, std::make_shared<EmulatedKernels>());
#endif
  throw Error(ErrorCode::unsupported, "built without " + name);
}

std::string parameter_name(const testing::TestParamInfo<std::string>& info) {
  return info.param;
}

/// A weight's values follow from its name, which must not depend on which tests ran before.
std::string fresh_name() {
  static const testing::TestInfo* test = nullptr;
  static int count = 0;
  if (const auto* current = testing::UnitTest::GetInstance()->current_test_info(); current != test) {
    test = current;
    count = 0;
  }
  return "weight " + std::to_string(count++);
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Devices, DeviceTest, testing::ValuesIn(device_names()), parameter_name);
INSTANTIATE_TEST_SUITE_P(Devices, AttentionTest, testing::ValuesIn(attention_names()), parameter_name);
INSTANTIATE_TEST_SUITE_P(Devices, ExpertsTest, testing::ValuesIn(experts_names()), parameter_name);
INSTANTIATE_TEST_SUITE_P(InstructionSets, CpuTest, testing::ValuesIn(cpu_names()), parameter_name);

std::unique_ptr<Device> open_cpu(int threads, const std::string& instruction_set) {
#ifdef __x86_64__
  if (instruction_set == kEmulatedAmx)
    return make_cpu_device(threads, cpu::with_matrix_unit(cpu::kAvx512Kernels, cpu::kEmulatedAmxKernels));
#endif
  return make_cpu_device(threads, instruction_set);
}

void DeviceTest::SetUp() {
  const std::string& name = GetParam();
  if (!is_accelerator(name)) {
    device_ = open_cpu(3, name);
    return;
  }
  try {
    device_ = open_accelerator(name);
    if (name.ends_with("_cpu_experts")) device_ = std::make_unique<PlacingDevice>(std::move(device_));
  } catch (const Error& error) {
    if (is_required(name.substr(0, name.find('_')))) throw;
    GTEST_SKIP() << error.what();
  }
}

Tolerances DeviceTest::tolerances() const {
  return is_accelerator(GetParam()) ? kCudaTolerances : kCpuTolerances;
}

WeightPtr table(int rows, int columns, WeightFormat format) {
  return random_weight(fresh_name(), rows, columns, format, {.spread = 1});
}

WeightPtr small_integers(int columns) {
  return computed("integers", kVocabulary, columns, FloatType::bf16, [columns] {
    std::vector<float> values(static_cast<size_t>(kVocabulary) * columns);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(mix_bits(i + 1) % 3) - 1;
    return values;
  });
}

Projection projection(int rows, int columns, WeightFormat format, bool bias) {
  const float spread = 1 / std::sqrt(static_cast<float>(columns));
  return {random_weight(fresh_name(), rows, columns, format, {.spread = spread}),
          bias ? random_weight(fresh_name(), 1, rows, {format.type}, {.spread = 0.5F}) : nullptr};
}

RmsNorm norm(int width) {
  return {random_weight(fresh_name(), 1, width, kBf16, {.mean = 1, .spread = 0.2F}), 0.05F};
}

AttentionOptions attention_options(int heads, int kv_heads, int head_size, int window) {
  AttentionOptions options{heads, kv_heads, head_size, window, 2 / std::sqrt(static_cast<float>(head_size))};
  for (int i = 0; i < head_size; i += 2) {
    options.rope.frequencies.push_back(
        std::pow(1e4F, static_cast<float>(-i) / static_cast<float>(head_size)));
  }
  return options;
}

op::Experts experts(int count, int chosen, int width, int inner_width, WeightFormat format, bool bias) {
  return {.router = {projection(count, width, kBf16, bias), chosen},
          .gate = projection(count * inner_width, width, format, bias),
          .up = projection(count * inner_width, width, format, bias),
          .down = projection(count * width, inner_width, format, bias)};
}

Value delta_layer(PlanBuilder& builder, Value x, int width, const DeltaShape& sizes, WeightFormat format) {
  const auto values = [](int rows, int columns, float mean, float spread) {
    return random_weight(fresh_name(), rows, columns, kBf16, {mean, spread});
  };
  // The means keep a first query from being orthogonal to its key, which would leave only rounding errors.
  const int channels = sizes.channels();
  const std::vector<Projection> parts{
      {projection(channels, width, format).weight, values(1, channels, 1, 0.5F)},
      projection(sizes.value_heads * sizes.value_size, width, format),
      projection(2 * sizes.value_heads, width)};
  // Some heads forget within a token or two, and some over hundreds.
  const op::GatedDelta delta{.shape = sizes,
                             .convolution = Convolution{values(channels, sizes.taps, 0.3F, 0.4F)},
                             .decay_log = values(1, sizes.value_heads, -2, 2),
                             .decay_bias = values(1, sizes.value_heads, 0, 1),
                             .norm = {norm(sizes.value_size).weight, 1e-4F}};
  return builder.gated_delta(builder.linear(x, parts), delta);
}

Plan finish(PlanBuilder& builder, Value x, int width) {
  return builder.finish(builder.linear(builder.to_head(x), {projection(kVocabulary, width)}));
}

Plan attention_plan(const AttentionOptions& options, WeightPtr embedding) {
  const int width = embedding->columns();
  PlanBuilder b;
  const int heads = (options.gated ? 2 : 1) * options.heads + 2 * options.kv_heads;
  const Value qkv = b.linear(b.embed(std::move(embedding)), {projection(heads * options.head_size, width)});
  return finish(b, b.attention(qkv, options), options.heads * options.head_size);
}

Plan latent_plan(int heads, int turning, int latent) {
  constexpr int kStill = 64;
  constexpr int kValues = 40;
  AttentionOptions options = attention_options(heads, 1, turning);
  options.head_size = turning + latent;
  options.latent = latent;
  options.value_norm = norm(latent);
  options.scale = 1 / std::sqrt(static_cast<float>(options.head_size));
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 64));
  const Value queries = b.head_linear(b.linear(x, {projection(heads * (turning + kStill), 64)}),
                                      {projection(heads * latent, kStill).weight, heads, turning});
  const Value mixed =
      b.attention(b.concat({queries, b.linear(x, {projection(turning + latent, 64)})}), options);
  return finish(b, b.head_linear(mixed, {projection(heads * kValues, latent).weight, heads}),
                heads * kValues);
}

Plan model_plan(WeightFormat format) {
  constexpr int kWidth = 128;
  constexpr int kInnerWidth = 192;
  PlanBuilder b;
  Value x = b.embed(table(kVocabulary, kWidth, format));
  for (const int window : {40, 0}) {
    AttentionOptions options = attention_options(2, 1, 64, window);
    options.scale /= 2;
    options.query_norm = norm(64);
    options.key_norm = norm(64);
    std::vector<Projection> parts;
    for (const int rows : {128, 64, 64}) parts.push_back(projection(rows, kWidth, format, true));
    const Value mixed = b.attention(b.linear(b.norm(x, norm(kWidth)), parts), options);
    x = b.add(x, b.linear(mixed, {projection(kWidth, 128, format)}));
    const Projection gate = projection(kInnerWidth, kWidth, format);
    const Projection up = projection(kInnerWidth, kWidth, format);
    const Value inner = b.gated_linear(b.norm(x, norm(kWidth)), gate, up, Activation::silu);
    x = b.add(x, b.linear(inner, {projection(kWidth, kInnerWidth, format)}));
    b.end_layer();
  }
  x = b.norm(b.to_head(x), norm(kWidth));
  return b.finish(b.linear(x, {projection(kVocabulary, kWidth, format)}));
}

Driver::Driver(const Device& device, const Plan& plan, const DriverOptions& options)
    : options_(options),
      vocabulary_(plan.vocabulary_size()),
      feature_width_(plan.tower ? plan.tower->feature_width() : 0),
      sequences_(options.limits.segments),
      lags_(options.limits.segments) {
  const int draft_states = plan.states.empty() ? 0 : kMostDrafts + 1;
  for (int i = 0; i < draft_states; ++i) draft_states_.push_back(options.limits.segments + kSpareStates + i);
  const CompileOptions compile{
      options.limits, options.tokens, options.int8_cache,
      plan.states.empty() ? 0 : options.limits.segments + kSpareStates + draft_states,
      plan.tower ? options.image_tokens : 0};
  std::vector<int> pool_pages;
  for (const PageShape& shape : device.footprint(plan, compile).pages) {
    pool_pages.push_back(1 + ceil_div(options.tokens, shape.tokens) + options.limits.segments);
    Group group{plan.groups[groups_.size()].window, shape.tokens};
    for (PageId page = 1; page < pool_pages.back(); ++page) {
      group.free.push_back(page);
      std::swap(group.free.back(), group.free[mix_bits(page + 1000 * groups_.size()) % page]);
    }
    if (!options.shuffled) std::sort(group.free.rbegin(), group.free.rend());
    groups_.push_back(group);
  }
  for (size_t slot = 0; slot < sequences_.size(); ++slot) {
    sequences_[slot].slot = static_cast<int>(slot);
    sequences_[slot].adapter = options.adapters[slot % options.adapters.size()];
    sequences_[slot].pages.resize(groups_.size());
    if (!plan.states.empty()) sequences_[slot].state_out = options.limits.segments - ++used_states_;
  }
  executable_ = device.compile(plan, compile, pool_pages, {});
}

PageId Driver::take_page(size_t group) {
  std::vector<PageId>& free = groups_[group].free;
  const PageId page = free.at(free.size() - 1);
  free.pop_back();
  return page;
}

void Driver::add_images(const Chunk& chunk, Segment& segment) {
  constexpr int kAcross = 5;
  segment.images = chunk.images;
  for (ImageRun& run : segment.images) {
    std::vector<float>& features = features_.emplace_back(int64_t{run.length} * feature_width_);
    uint64_t key = (uint64_t{1} + chunk.sequence) << 32 | (segment.position + run.offset) * feature_width_;
    for (float& value : features) value = static_cast<float>(mix_bits(key++) % 1001) / 290 - 1.72F;
    run.features = features.data();
  }
  int& lag = lags_[chunk.sequence];
  if (!options_.places || (lag == 0 && chunk.images.empty())) return;
  auto run = chunk.images.begin();
  while (std::ssize(segment.places) < chunk.length) {
    const int row = static_cast<int>(segment.places.size());
    const int time = segment.position + row - lag;
    if (run == chunk.images.end() || run->offset != row) {
      segment.places.push_back({time, time, time});
      continue;
    }
    for (int i = 0; i < run->length; ++i)
      segment.places.push_back({time, time + i / kAcross, time + i % kAcross});
    lag += run->length - std::max(ceil_div(run->length, kAcross), std::min(run->length, kAcross));
    ++run;
  }
}

StepResult Driver::submit(const Batch& batch) {
  const Ticket ticket = executable_->submit(batch);
  for (std::vector<float>& features : features_) std::fill(features.begin(), features.end(), NAN);
  return executable_->wait(ticket);
}

void Driver::grow(Segment& sequence) {
  for (size_t g = 0; g < groups_.size(); ++g) {
    const Group& group = groups_[g];
    std::vector<PageId>& pages = sequence.pages[g];
    while (std::ssize(pages) * group.page_tokens < sequence.position + sequence.length)
      pages.push_back(take_page(g));
    const int first_key = group.window > 0 ? std::max(0, sequence.position - group.window + 1) : 0;
    std::fill_n(pages.begin(), first_key / group.page_tokens, kNullPage);
  }
}

void Driver::add_rows(const Segment& segment, int read, Batch& batch) const {
  for (int i = 0; i < segment.length; ++i) {
    // Token 0 is left for tests to put in.
    const uint64_t draw = mix_bits((uint64_t{1} + segment.slot) << 32 | (segment.position + i));
    batch.tokens.push_back(static_cast<Token>(1 + draw % (vocabulary_ - 1)));
    if (read >= 0 && i < segment.length - read) continue;
    batch.readouts.push_back({.segment = static_cast<int>(batch.segments.size()),
                              .offset = i,
                              .target = 1,
                              .top = 0,
                              .logits = true});
  }
  batch.segments.push_back(segment);
}

/// Also moves the sequence back to its last accepted row.
void Driver::add_drafts(int accepted, Segment& segment, Segment& sequence) {
  segment.has_drafts = true;
  for (int i = 1; i < segment.length; ++i) {
    segment.draft_states.push_back(draft_states_.at(0));
    draft_states_.pop_front();
  }
  for (int row = 0; row < segment.length; ++row) {
    if (row != accepted) draft_states_.push_back(segment.state_at(row));
  }
  sequence.position = segment.position + 1 + accepted;
  sequence.state_in = sequence.state_out = segment.state_at(accepted);
  sequence.kept_in = segment.kept_at(accepted);
}

Batch Driver::batch(const std::vector<Chunk>& chunks) {
  Batch batch;
  batch.copies.swap(copies_);
  for (const Chunk& chunk : chunks) {
    Segment& sequence = sequences_.at(chunk.sequence);
    sequence.length = chunk.length;
    sequence.kept_out = sequence.slot * kKeptRows;
    grow(sequence);
    add_rows(sequence, chunk.read, batch);
    add_images(chunk, batch.segments.back());
    sequence.position += chunk.length;
    sequence.state_in = sequence.state_out;
    sequence.kept_in = sequence.kept_out;
    if (chunk.accepted >= 0) add_drafts(chunk.accepted, batch.segments.back(), sequence);
  }
  return batch;
}

Logits Driver::guess(const std::vector<int>& sequences, int count) {
  Logits logits;
  for (int i = 0; i < count; ++i) {
    Batch batch{.guesses = true};
    for (const int index : sequences) {
      sequences_.at(index).length = i + 1;
      grow(sequences_[index]);
      Segment segment = sequences_[index];
      segment.position += i;
      segment.length = 1;
      segment.kept_out = (segment.slot + 1) * kKeptRows - 1;
      if (i > 0) segment.kept_in = segment.kept_out;
      if (!draft_states_.empty()) segment.state_out = draft_states_.at(batch.segments.size());
      if (i > 0) segment.state_in = segment.state_out;
      add_rows(segment, 1, batch);
    }
    for (ReadoutResult& result : submit(batch)) logits.push_back(std::move(result.logits));
  }
  return logits;
}

Logits Driver::run(const Steps& steps) {
  Logits logits;
  for (const std::vector<Chunk>& chunks : steps) {
    for (ReadoutResult& result : submit(batch(chunks))) logits.push_back(std::move(result.logits));
  }
  return logits;
}

void Driver::fork(int from, int to) {
  Segment& sequence = sequences_.at(to) = sequences_.at(from);
  sequence.slot = to;
  if (sequence.state_out != kFreshState) {
    sequence.state_out = used_states_++;
    sequences_[from].state_out = used_states_++;
  }
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (sequence.position % groups_[g].page_tokens == 0) continue;
    copies_.push_back({static_cast<int>(g), sequence.pages[g].back(), take_page(g)});
    sequence.pages[g].back() = copies_.back().to;
  }
}

void Driver::restart(int sequence) {
  sequences_.at(sequence).position = 0;
  sequences_[sequence].state_in = kFreshState;
  sequences_[sequence].pages.assign(groups_.size(), {});
}

void Driver::fill_pages(Token token) {
  const Group& group = groups_.at(0);
  for (PageId page = 0; page <= std::ssize(group.free); ++page) {
    submit({.tokens = std::vector<Token>(group.page_tokens, token),
            .segments = {{.length = group.page_tokens, .pages = {{page}}}}});
  }
}

double relative_error(const std::vector<float>& got, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  const float* actual = got.data();
  for (const double value : expected) {
    const double difference = *actual++ - value;
    error += difference * difference;
    size += value * value;
  }
  return std::sqrt(error / size);
}

void expect_same_bits(const Logits& got, const Logits& expected) {
  ASSERT_EQ(got.size(), expected.size());
  for (size_t row = 0; row < got.size(); ++row) {
    ASSERT_EQ(std::memcmp(got[row].data(), expected[row].data(), 4 * got[row].size()), 0) << "in row " << row;
  }
}

void expect_close(const Logits& got, const Logits& expected, double tolerance) {
  ASSERT_EQ(got.size(), expected.size());
  ASSERT_FALSE(got.empty());
  for (size_t row = 0; row < got.size(); ++row) {
    ASSERT_EQ(got[row].size(), expected[row].size());
    ASSERT_LE(relative_error(got[row], expected[row]), tolerance)
        << "in readout " << row << " of " << got.size();
  }
}

void expect_matches(const Device& device, const Plan& plan, const Steps& steps, double tolerance,
                    const DriverOptions& options) {
  expect_close(Driver(device, plan, options).run(steps),
               Driver(*make_interpreter(), plan, options).run(steps), tolerance);
}

Steps busy_steps() {
  Steps steps{{{0, 37}, {1, 5}, {2, 64}}, {{1, 1}, {0, 1}, {3, 1}, {2, 33, 1}, {4, 70, 0}, {5, 2}}, {{4, 1}}};
  for (const int streams : {3, 9, 33, 17}) {
    steps.emplace_back();
    for (int sequence = streams - 1; sequence >= 0; --sequence) steps.back().push_back({sequence, 1});
  }
  return steps;
}

Steps chunks_of(const std::vector<int>& lengths, int read) {
  Steps steps;
  for (const int length : lengths) steps.push_back({{.length = length, .read = read}});
  return steps;
}

}  // namespace ingot::test
