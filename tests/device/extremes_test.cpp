// What a stranger's checkpoint or a starved machine can bring: the oddest shapes, the farthest addresses,
// weights that are no numbers, and allocations that fail.
#include <pthread.h>

#include <algorithm>
#include <cmath>

#include "device/cpu/cpu_device.hpp"
#include "device/harness.hpp"
#include "support/expect_error.hpp"
#include "support/failing_new.hpp"
#ifdef INGOT_HAS_MLX
#include "device/mlx/mlx_device.hpp"
#endif

namespace ingot::test {
namespace {

struct Sizes {
  int vocabulary = kVocabulary;
  int width = 64;
  AttentionOptions attention = attention_options(2, 1, 32, 40);
  int experts = 7;
  int chosen = 3;
  int inner_width = 32;
  DeltaShape delta{1, 32, 2, 32, 4};
  WeightFormat format = kBf16;
};

/// One layer of each kind, and a tower.
Plan whole_plan(Sizes sizes = {}) {
  auto& [vocabulary, width, heads, count, chosen, inner_width, delta, format] = sizes;
  PlanBuilder b;
  const Value patches = b.linear(b.begin_tower({4, 2}, {{0.01F, 0.01F, 0.01F}}), {projection(96, 48)});
  const Value seen = b.patch_attention(b.map(op::Locate{table(9, 96), 3, true}, patches),
                                       {1, 32, 0.2F, std::vector<float>(8, 0.3F)});
  b.end_tower(b.linear(b.join(seen), {projection(width, 128)}));

  const Value embedded = b.embed(table(vocabulary, width));
  heads.sinks = table(1, heads.heads);
  const Projection qkv = projection((heads.heads + 2 * heads.kv_heads) * heads.head_size, width, format);
  Value x = b.attention(b.linear(b.norm(embedded, norm(width)), {qkv}), heads);
  x = b.add(embedded, b.linear(x, {projection(width, heads.heads * heads.head_size, format)}));
  const Value mixed = delta_layer(b, x, width, delta, format);
  x = b.add(x, b.linear(mixed, {projection(width, delta.value_heads * delta.value_size, format)}));
  x = b.add(x, b.experts(x, embedded, experts(count, chosen, width, inner_width, format, true)));
  return b.finish(b.linear(b.to_head(x), {projection(vocabulary, width, format, true)}));
}

/// Greedy, and with every filter and penalty.
void sample_in_turns(Batch& batch) {
  for (Readout& readout : batch.readouts) {
    readout.target = kNoToken;
    readout.top = kMaxTopCandidates;
    if (readout.segment % 2 == 0) continue;
    readout.sampler = {
        .temperature = 0.7F, .top_k = 40, .top_p = 0.9F, .min_p = 0.01F, .presence_penalty = 1};
    readout.adjustments = {{.token = 1, .reply_count = 1}};
  }
}

/// A token is missing exactly where the logits have no finite largest, and none is outside the vocabulary.
void expect_sound(const StepResult& results) {
  for (const auto& [scored, logits] : results) {
    const bool usable = std::none_of(logits.begin(), logits.end(), [](float z) { return std::isnan(z); }) &&
                        std::isfinite(*std::max_element(logits.begin(), logits.end()));
    const auto known = [&](Token token) { return token >= 0 && token < std::ssize(logits); };
    EXPECT_TRUE(usable ? known(scored.token) : scored.token == kNoToken) << scored.token;
    EXPECT_EQ(scored.top.size(), usable ? std::min<size_t>(kMaxTopCandidates, logits.size()) : 0);
    for (const Candidate& candidate : scored.top) EXPECT_TRUE(known(candidate.token)) << candidate.token;
  }
}

/// Samples after a prompt, and then after those samples.
void expect_samples_soundly(const Device& device, const Plan& plan) {
  Driver driver(device, plan, {.tokens = 64, .limits = {12, 2, 2}});
  Batch prompts = driver.batch({{0, 1}, {1, 11, 1}});
  Batch replies = driver.batch({{0, 1}, {1, 1}});
  replies.tokens = {kLastSample, kLastSample};
  for (Batch* batch : {&prompts, &replies}) {
    sample_in_turns(*batch);
    expect_sound(driver.submit(*batch));
  }
}

void expect_runs_full_steps(const Device& device, const Sizes& sizes, const Tolerances& tolerances) {
  SCOPED_TRACE(testing::Message() << "width " << sizes.width << ", heads of " << sizes.attention.head_size);
  const Plan plan = whole_plan(sizes);
  // Rounding errors do not average out over so few channels.
  const double tolerance = 4 * tolerances.attention;
  expect_matches(device, plan, chunks_of({1, 1, 1}), tolerance, {.tokens = 3, .limits = {1, 1, 1}});
  expect_matches(device, plan, {{{0, 1}, {1, 12}}, {{1, 13}}}, tolerance, {.limits = {13, 2, 13}});
  expect_samples_soundly(device, plan);
}

TEST_P(DeviceTest, OddestShapesInFullSteps) {
  // The oddest that CUDA takes.
  for (const Sizes& sizes : {Sizes{7, 5, attention_options(1, 1, 4, 1), 1, 1, 1, {1, 32, 1, 32, 2}},
                             {33, 17, attention_options(50, 1, 12), 33, 32, 3, {3, 64, 9, 96, 4}},
                             {19, 9, attention_options(1, 1, 512), 512, 2, 2, {1, 128, 1, 32, 2}}}) {
    expect_runs_full_steps(device(), sizes, tolerances());
  }
  for (const Sizes& sizes : {Sizes{7, 5, attention_options(1, 1, 2, 1), 1, 1, 1, {1, 3, 1, 2, 2}},
                             {33, 17, attention_options(50, 1, 6), 33, 33, 3, {3, 7, 9, 33, 64}},
                             {19, 9, attention_options(1, 1, 1024), 600, 2, 2, {1, 300, 1, 5, 2}}}) {
    if (GetParam().starts_with("cuda")) {
      EXPECT_ERROR(Driver(device(), whole_plan(sizes)), ErrorCode::unsupported, "head size");
    } else {
      expect_runs_full_steps(device(), sizes, tolerances());
    }
  }
}

/// Another weight, with `value` in place of one in `period` of its floats or scales.
class SpoiledWeight final : public Weight {
 public:
  SpoiledWeight(const WeightPtr& clean, float value, int period)
      : Weight("spoiled", clean->rows(), clean->columns(), clean->format()),
        clean_(clean),
        value_(value),
        period_(period) {}

  void read(int first, int count, WeightRows& out) const override {
    clean_->read(first, count, out);
    std::vector<std::byte>& floats = format().quantized() ? out.scales : out.data;
    for (size_t at = 0; at < floats.size(); at += period_ * size_of(format().type))
      from_floats(format().type, &value_, 1, &floats[at]);
  }

 private:
  WeightPtr clean_;
  float value_;
  int period_;
};

/// A weight at each kind of step that the decoder of `whole_plan` has. Biases spoil single logits.
std::vector<WeightPtr*> weights_in(Plan& plan) {
  std::vector<WeightPtr*> weights{&std::get<op::Linear>(plan.head.nodes.back().op).parts[0].bias};
  for (Node& node : plan.decoder.nodes) {
    if (auto* embed = std::get_if<op::Embed>(&node.op)) weights.push_back(&embed->table);
    if (auto* linear = std::get_if<op::Linear>(&node.op)) weights.push_back(&linear->parts[0].weight);
    if (auto* attention = std::get_if<op::Attention>(&node.op)) weights.push_back(&attention->sinks);
    if (auto* delta = std::get_if<op::GatedDelta>(&node.op)) weights.push_back(&delta->decay_log);
    if (auto* routed = std::get_if<op::Experts>(&node.op)) weights.push_back(&routed->router.logits.bias);
  }
  return weights;
}

TEST_P(DeviceTest, WeightsThatAreNoNumbersGiveNoWildToken) {
  Plan plan = whole_plan({.format = {FloatType::bf16, 4, 32}});
  int index = 0;
  for (WeightPtr* weight : weights_in(plan)) {
    const WeightPtr clean = *weight;
    for (const auto& [value, period] :
         {std::pair(NAN, 1), {NAN, 3}, {INFINITY, 3}, {-INFINITY, 1}, {-INFINITY, 3}, {3e38F, 3}}) {
      SCOPED_TRACE(testing::Message() << "weight " << index << " with " << value << " in one of " << period);
      *weight = std::make_shared<SpoiledWeight>(clean, value, period);
      expect_samples_soundly(device(), plan);
    }
    *weight = clean;
    ++index;
  }
}

TEST(CpuDevice, ReachesPagesAndStatesBeyond4GiBAtFarPositions) {
  constexpr int kPosition = (1 << 24) + 30;
  const Plan plan = whole_plan();
  const auto device = make_cpu_device(2);
  const auto logits_beyond = [&](int64_t bytes) {
    CompileOptions options{{8, 1, 8}, 1 << 25};
    const Footprint footprint = device->footprint(plan, options);
    const auto page = static_cast<PageId>(1 + bytes / footprint.pages[0].bytes);
    const auto state = static_cast<StateId>(1 + bytes / footprint.state_bytes);
    options.state_slots = state + 1;
    const auto executable = device->compile(plan, options, {page + 3}, {});
    Batch batch{.tokens = {1, 2, 3, 4}, .readouts = {{.offset = 3, .logits = true}}};
    Segment& segment = batch.segments.emplace_back(Segment{0, kPosition, 4, {{}}, kFreshState, state});
    std::vector<PageId>& pages = segment.pages[0];
    pages.resize(kPosition / footprint.pages[0].tokens, kNullPage);
    pages.insert(pages.end(), {page, page + 1});
    executable->wait(executable->submit(batch));
    // The next step goes on in a copy of the last page.
    batch.copies = {{0, page + 1, pages.back() = page + 2}};
    segment.position += 4;
    segment.state_in = state;
    return Logits{executable->wait(executable->submit(batch)).at(0).logits};
  };
  expect_same_bits(logits_beyond(int64_t{5} << 30), logits_beyond(0));
}

TEST(CpuDevice, CountsTheBytesOfTheLargestShapes) {
  const Sizes sizes{1 << 24, 1 << 20, attention_options(1024, 1024, 1024), 512,
                    512,     1 << 20, {1024, 4096, 1024, 4096, 64}};
  const Footprint footprint = make_cpu_device(2)->footprint(
      whole_plan(sizes), {{1 << 16, 1 << 16, 1 << 16}, 1 << 30, false, 4, 1 << 14});
  EXPECT_GT(footprint.weight_bytes, 3 * (int64_t{2} << 49));
  EXPECT_GT(footprint.scratch_bytes, 2 * (int64_t{4} << 45));
  EXPECT_GT(footprint.state_bytes, int64_t{4} << 34);
  EXPECT_EQ(footprint.pages[0].bytes / footprint.pages[0].tokens, 4 << 20);
}

/// Runs `work` with each of its allocations failing in turn, alone and with all that follow. It must throw
/// `std::bad_alloc`. `after` runs each time, with memory again.
template <class Work, class After>
void sweep_allocations(const Work& work, const After& after) {
  for (int allowed = 0;; ++allowed) {
    for (const bool lasting : {false, true}) {
      bool threw = false;
      try {
        const FailingNew failing(allowed, lasting);
        work();
      } catch (const std::bad_alloc&) {
        threw = true;
      }
      ASSERT_EQ(threw, FailingNew::failed()) << "at allocation " << allowed;
      ASSERT_NO_FATAL_FAILURE(after()) << "at allocation " << allowed;
      if (threw) continue;
      EXPECT_GT(allowed, 0);
      return;
    }
  }
}

TEST(CpuDevice, PassesOnFailedAllocationsAsItStartsAndLoads) {
  sweep_allocations([] { make_cpu_device(4); }, [] {});
  const Plan plan =
      whole_plan({.vocabulary = 32, .width = 32, .experts = 3, .format = {FloatType::f16, 3, 32}});
  const auto device = make_cpu_device(2);
  sweep_allocations([&] { device->compile(plan, {{8, 2, 8}, 64, false, 2, 4}, {4}, {}); }, [] {});
}

TEST(CpuDevice, GoesOnAfterFailedAllocationsInStepsAndPictures) {
  const Plan plan = whole_plan();
  Driver driver(*make_cpu_device(3), plan, {.tokens = 64, .limits = {12, 4, 4}});
  Batch batch = driver.batch({{0, 1}, {1, 1}, {2, 1}, {3, 9, 1}});
  sample_in_turns(batch);
  batch.readouts[0].mask = [] { return std::make_shared<const std::vector<uint32_t>>(kVocabulary, ~0U); };
  const Picture picture{16, 16, std::vector<uint8_t>(16 * 16 * 3, 77)};
  const auto run = [&] {
    const Features features = driver.executable().encode(picture, 0);
    Logits results{features.to_host()};
    for (ReadoutResult& result : driver.submit(batch)) results.push_back(std::move(result.logits));
    return results;
  };
  const Logits expected = run();
  sweep_allocations(run, [&] { expect_same_bits(run(), expected); });
}

#ifdef __GLIBC__
TEST(CpuDevice, SaysSoWhenThreadsCannotStart) {
  pthread_attr_t usual;
  pthread_attr_t huge;
  ASSERT_EQ(pthread_getattr_default_np(&usual), 0);
  ASSERT_EQ(pthread_attr_init(&huge), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&huge, size_t{1} << 60), 0);
  ASSERT_EQ(pthread_setattr_default_np(&huge), 0);
  EXPECT_ERROR(make_cpu_device(3), ErrorCode::device, "cannot start 3 threads");
  pthread_setattr_default_np(&usual);
}
#endif

#ifdef INGOT_HAS_MLX
TEST(MlxDevice, GoesOnAfterAStepThatLacksMemory) {
  const Plan plan = whole_plan();
  const Steps steps{{{0, 9}}, {{0, 1}}};
  const Logits expected = Driver(*make_mlx_device(1), plan).run(steps);
  Driver driver(*make_mlx_device(1), plan);
  const Ticket running = driver.executable().submit(driver.batch({{1, 5}}));
  const Batch batch = driver.batch({{2, 3}});
  const auto starved = [&] {
    // MLX's thread is still at the step before, and would abort if it could not allocate an error's text.
    const FailingNew failing(0, /*lasting=*/true, {.other_threads = true});
    driver.executable().submit(batch);
  };
  EXPECT_ANY_THROW(starved());
  EXPECT_ERROR(driver.executable().wait(running), ErrorCode::out_of_memory, "ran out of memory");
  expect_same_bits(driver.run(steps), expected);
}
#endif

}  // namespace
}  // namespace ingot::test
