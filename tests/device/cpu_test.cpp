// What only the CPU device promises.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "checkpoint/random_weight.hpp"
#include "device/cpu/cpu_device.hpp"
#include "device/cpu/thread_pool.hpp"
#include "device/harness.hpp"
#include "support/expect_error.hpp"

namespace ingot::test {
namespace {

/// The logits of sequence 0 in chunks of `lengths`, with other sequences in each batch if `busy`.
Logits logits_of(const Device& device, const Plan& plan, bool int8_cache, const std::vector<int>& lengths,
                 bool busy = false) {
  Driver driver(device, plan, {.int8_cache = int8_cache});
  Steps steps = chunks_of(lengths);
  for (size_t i = 0; busy && i < steps.size(); ++i) {
    steps[i].insert(steps[i].begin(), {{1, 1, 0}, {2, 1, 0}});
    if (i % 2 == 0) steps[i].push_back({3, 11, 0});
  }
  return driver.run(steps);
}

void expect_steady_bits(const std::string& instruction_set, const Plan& plan, bool int8_cache) {
  const Logits whole = logits_of(*open_cpu(1, instruction_set), plan, int8_cache, {250, 50});
  std::vector<int> lengths{1, 2, 3, 5, 7, 13, 33, 70, 119};
  lengths.resize(lengths.size() + 47, 1);
  expect_same_bits(logits_of(*open_cpu(2, instruction_set), plan, int8_cache, lengths), whole);
  expect_same_bits(logits_of(*open_cpu(5, instruction_set), plan, int8_cache, {1, 240, 30, 1, 1, 27}, true),
                   whole);
}

TEST_P(CpuTest, BitsDoNotDependOnChunksBatchesOrThreads) {
  const WeightFormat int3{FloatType::f16, 3, 32};
  const WeightFormat int6{FloatType::f32, 6, 64};
  for (const auto& [format, int8_cache] :
       {std::pair(kBf16, false), {kInt4, false}, {kInt8, true}, {int3, true}, {int6, false}}) {
    SCOPED_TRACE(describe(format));
    expect_steady_bits(GetParam(), model_plan(format), int8_cache);
  }
}

TEST_P(CpuTest, BitsOfEachFamilyDoNotDependOnChunksBatchesOrThreads) {
  expect_steady_bits(GetParam(), gpt_oss_plan(kMxfp4), true);
  expect_steady_bits(GetParam(), gemma_plan(kNvfp4), false);
  expect_steady_bits(GetParam(), hybrid_plan(kMxfp8), false);
}

/// Many rows take a kernel that has the bias, the activation and the residual in it.
TEST_P(CpuTest, FloatProductsOfManyRowsMatchThoseOfFew) {
  for (const FloatType type : {FloatType::f32, FloatType::f16, FloatType::bf16}) {
    for (const Activation activation : {Activation::gelu_erf, Activation::gelu_tanh}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", activation " << static_cast<int>(activation));
      PlanBuilder b;
      Value x = b.embed(table(kVocabulary, 77));
      const Value inner = b.map(op::Activate{activation}, b.linear(x, {projection(101, 77, {type}, true)}));
      x = b.add(x, b.linear(inner, {projection(77, 101, {type}, true)}));
      x = b.linear(x, {projection(40, 77, {type}), projection(64, 77, {type}, true)});
      x = b.map(op::Activate{activation}, b.linear(x, {projection(120, 104, {type})}, /*soft_cap=*/2));
      // Its head is no wider than its input, so it takes all rows at once.
      const Plan plan = b.finish(b.linear(b.to_head(x), {projection(70, 120, {type})}));
      expect_matches(*open_cpu(3, GetParam()), plan, chunks_of({35, 36, 37, 97, 151}), 2e-5);
      expect_steady_bits(GetParam(), plan, false);
    }
  }
}

/// Integers, with 127 in each block: rounding them to int8 loses nothing.
class Int8Table final : public Weight {
 public:
  Int8Table() : Weight("integers", kVocabulary, 160, {FloatType::f32}) {}

  void read(int first, int count, WeightRows& out) const override {
    std::vector<float> values;
    for (int i = first * columns(); i < (first + count) * columns(); ++i)
      values.push_back(i % 32 == 0 ? 127 : static_cast<float>(mix_bits(i) % 255) - 127);
    out.data.resize(4 * values.size());
    std::memcpy(out.data.data(), values.data(), out.data.size());
  }
};

TEST_P(CpuTest, QuantizedProductsLoseOnlyTheRoundingOfTheirInputs) {
  std::vector<WeightFormat> formats{
      {FloatType::bf16, 4, 32}, {FloatType::f16, 5, 32}, kMxfp4, kNvfp4, kFactoredNvfp4, kMxfp8};
  formats.insert(formats.end(), kGgufFormats.begin(), kGgufFormats.end());
  for (const WeightFormat& format : formats) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value x = b.to_head(b.embed(std::make_shared<Int8Table>()));
    const Plan plan = b.finish(b.linear(x, {projection(kVocabulary, 160, format)}));
    expect_matches(*open_cpu(2, GetParam()), plan, chunks_of({1, 7, 23}), 1e-5);
  }
}

TEST_P(CpuTest, BitsOfGgufFormatsDoNotDependOnChunks) {
  const auto device = open_cpu(2, GetParam());
  for (const WeightFormat& format : kGgufFormats) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value x = b.to_head(b.embed(table(kVocabulary, 96, format)));
    const Plan plan = b.finish(b.linear(x, {projection(kVocabulary, 96, format)}));
    expect_same_bits(logits_of(*device, plan, false, {1, 2, 3, 5, 7, 22}),
                     logits_of(*device, plan, false, {40}));
  }
}

/// One product of every row of a step, whose results are the logits.
Plan product_plan(const WeightPtr& inputs, WeightFormat format) {
  PlanBuilder b;
  return b.finish(b.to_head(b.linear(b.embed(inputs), {projection(45, inputs->columns(), format, true)})));
}

/// Vectors take few rows, and a matrix unit takes many, with several blocks of columns under way at
/// once.
TEST_P(CpuTest, MatrixUnitsGiveTheBitsOfVectors) {
  std::vector<WeightFormat> formats{kMxfp4,
                                    kNvfp4,
                                    kFactoredNvfp4,
                                    kInt4,
                                    {FloatType::f32, 8, 128},
                                    {FloatType::f16, 4, 128},
                                    {FloatType::f16, 6, 64}};
  for (const int bits : {2, 3, 4, 5, 6, 8}) formats.push_back({FloatType::f16, bits, 32});
  formats.insert(formats.end(), kGgufFormats.begin(), kGgufFormats.end());
  const auto device = open_cpu(2, GetParam());
  for (const WeightFormat& format : formats) {
    for (const int groups : {1, 2, 3, 4, 7, 19}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", " << groups << " groups");
      // Only nvfp4 may end in half a block.
      const int columns = groups * (format.codec == Codec::nvfp4 ? format.group : std::max(format.group, 32));
      const Plan plan = product_plan(table(kVocabulary, columns), format);
      expect_same_bits(logits_of(*device, plan, false, {12, 13, 16, 23, 35}),
                       logits_of(*device, plan, false, std::vector(11, 9)));
    }
  }
}

/// AMX goes through slices of the columns, rounds of two tiles of rows, and several panels in a task.
TEST_P(CpuTest, Bf16ProductsOfLongRowsAndSeveralParts) {
  for (const int columns : {32, 96, 1120}) {
    SCOPED_TRACE(columns);
    PlanBuilder b;
    Value x = b.embed(table(kVocabulary, columns, {FloatType::f32}));
    x = b.linear(x, {projection(200, columns), projection(21, columns, {FloatType::f32}, true),
                     projection(99, columns, kBf16, true)});
    x = b.gated_linear(x, projection(352, 320, {FloatType::f16}), projection(352, 320), Activation::silu);
    x = b.gated_linear(x, projection(416, 352), projection(416, 352), Activation::silu);
    const Plan plan = finish(b, x, 416);
    const auto device = open_cpu(2, GetParam());
    expect_matches(*device, plan, chunks_of({1, 16, 17, 32, 33, 49}), 2e-5);
    expect_same_bits(logits_of(*device, plan, false, {1, 2, 15, 17, 48}),
                     logits_of(*device, plan, false, {83}));
  }
}

TEST_P(CpuTest, ExpertsAndDeltaOfAnySize) {
  const auto device = open_cpu(2, GetParam());
  for (const auto& [format, width, inner_width] : {std::tuple(kBf16, 50, 45), {kNvfp4, 48, 80}}) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, width, format));
    const Value routed = b.experts(x, x, experts(5, 2, width, inner_width, format, true));
    expect_matches(*device, finish(b, routed, width), chunks_of({1, 40, 3}),
                   format.quantized() ? 0.03 : 2e-5);
  }
  for (const DeltaShape& sizes : {DeltaShape{2, 5, 4, 7, 1}, {1, 24, 2, 50, 6}}) {
    PlanBuilder b;
    const Value x = delta_layer(b, b.embed(table(kVocabulary, 32)), 32, sizes);
    expect_matches(*device, finish(b, x, sizes.value_heads * sizes.value_size), chunks_of({1, 40, 3, 1}),
                   1e-4);
  }
}

TEST(CpuDevice, FillsAllOfALargePlaceholder) {
  constexpr int kRows = 100003;
  PlanBuilder b;
  const Value x = b.to_head(b.embed(table(kVocabulary, 64)));
  const Plan plan = b.finish(b.linear(x, {{random_weight("head", kRows, 64, kBf16, {.placeholder = true})}}));
  const std::vector<float> logits = Driver(*make_cpu_device(3), plan).run(chunks_of({1})).at(0);
  EXPECT_EQ(std::count_if(logits.begin(), logits.end(), [](float z) { return z > 0 || z < 0; }), kRows);
}

TEST_P(CpuTest, BitsDoNotDependOnSplittingKeys) {
  for (const int window : {0, 300}) {
    const Plan plan = attention_plan(attention_options(3, 1, 32, window));
    const auto device = open_cpu(4, GetParam());
    expect_same_bits(logits_of(*device, plan, false, {255, 255, 1, 1, 1, 1, 39, 1, 1, 1, 1, 210, 1, 1, 1}),
                     logits_of(*device, plan, false, {110, 110, 110, 110, 110, 110, 110}));
  }
}

TEST_P(CpuTest, HeadsOfAnyEvenSize) {
  for (const int head_size : {2, 10, 50}) {
    SCOPED_TRACE(head_size);
    AttentionOptions options = attention_options(6, 3, head_size);
    options.key_norm = norm(head_size);
    const Plan plan = attention_plan(options);
    const auto device = open_cpu(2, GetParam());
    expect_matches(*device, plan, chunks_of({1, 40, 1, 30}), 0.003);
    expect_matches(*device, plan, chunks_of({1, 40, 1, 30}), 0.03, {.int8_cache = true});
  }
}

TEST_P(CpuTest, ModelsShareTheThreadsAndOutliveTheDevice) {
  auto device = open_cpu(3, GetParam());
  const Plan plan = model_plan(kInt4);
  Driver first(*device, plan);
  Driver second(*device, plan);
  device.reset();
  const Steps steps = chunks_of({20, 1, 1, 1, 1, 20, 1, 1});
  Logits other;
  std::thread thread([&] { other = second.run(steps); });
  const Logits own = first.run(steps);
  thread.join();
  expect_same_bits(own, other);
}

TEST(CpuDevice, RefusesWhatItCannotRun) {
  EXPECT_ERROR(make_cpu_device(-1), ErrorCode::invalid_argument, "-1");
  EXPECT_ERROR(make_cpu_device(1, "mmx"), ErrorCode::unsupported, "mmx");
  EXPECT_ERROR(Driver(*make_cpu_device(1), attention_plan(attention_options(1, 1, 2048))),
               ErrorCode::unsupported, "2048");
}

TEST(CpuDevice, SaysWhenItIsSlow) {
  EXPECT_EQ(make_cpu_device(1, "portable")->kernel_for(*table(1, 64, kInt4)),
            "int4 x int8, portable slow path");
}

TEST(ThreadPool, RunsEachTaskOnceAwakeOrAsleep) {
  cpu::ThreadPool pool(7);
  for (int count = 0; count < 300; ++count) {
    if (count % 100 == 50) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::vector<int> runs(count);
    std::vector<std::atomic<int>> busy(pool.size());
    pool.run(count, [&](int task, int thread) {
      EXPECT_EQ(++busy.at(thread), 1);
      if (task == 290) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      ++runs[task];
      --busy[thread];
    });
    ASSERT_EQ(runs, std::vector<int>(count, 1));
  }
}

TEST(ThreadPool, PassesOnAnExceptionAndGoesOn) {
  cpu::ThreadPool pool(3);
  const auto failing = [](int task, int /*thread*/) {
    if (task % 10 == 9) throw Error(ErrorCode::io, "unreadable");
  };
  EXPECT_ERROR(pool.run(100, failing), ErrorCode::io, "unreadable");
  std::atomic<int> sum = 0;
  pool.run(100, [&](int task, int /*thread*/) { sum += task; });
  EXPECT_EQ(sum, 4950);
}

}  // namespace
}  // namespace ingot::test
