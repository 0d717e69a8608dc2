// Matmuls and tables in every weight format, against the interpreter.
#include <cmath>

#include "device/harness.hpp"
#include "ingot/error.hpp"

namespace ingot::test {
namespace {

constexpr FloatType kTypes[] = {FloatType::bf16, FloatType::f16, FloatType::f32};

Steps many_row_counts() {
  return chunks_of({1, 2, 3, 7, 9, 17, 33, 70, 200});
}

Steps few_row_counts() {
  return chunks_of({1, 7, 19});
}

Plan linear_plan(int width, const std::vector<Projection>& parts) {
  PlanBuilder b;
  int outputs = 0;
  for (const Projection& part : parts) outputs += part.weight->rows();
  return finish(b, b.linear(b.embed(table(kVocabulary, width)), parts), outputs);
}

Plan tied_plan(int width, WeightFormat format) {
  const WeightPtr tied = table(kVocabulary, width, format);
  PlanBuilder b;
  const Value x = b.norm(b.to_head(b.embed(tied)), norm(width));
  return b.finish(b.linear(x, {{tied}}));
}

TEST_P(DeviceTest, SquaredReluNeedsNoGate) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const int width : {72, 1216}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", " << width << " wide");
      PlanBuilder b;
      const Value x = b.gated_linear(b.embed(table(kVocabulary, 128)), {},
                                     projection(width, 128, format, true), Activation::relu);
      expect_matches(device(), finish(b, x, width), chunks_of({1, 3, 20, 250}),
                     2 * (format.quantized() ? tolerances().quantized : tolerances().floats));
    }
  }
}

TEST_P(DeviceTest, FloatProducts) {
  for (const FloatType type : kTypes) {
    SCOPED_TRACE(name_of(type));
    expect_matches(device(), linear_plan(192, {projection(72, 192, {type}, true)}), many_row_counts(),
                   tolerances().floats);
  }
}

TEST_P(DeviceTest, FloatProductsOfAnyWidth) {
  for (const FloatType type : kTypes) {
    for (const int width : {3, 50, 77}) {
      SCOPED_TRACE(testing::Message() << name_of(type) << ", width " << width);
      PlanBuilder b;
      Value x = b.embed(table(kVocabulary, width, {type}));
      const Projection gate = projection(45, width, {type}, true);
      const Projection up = projection(45, width, {type}, true);
      const Value inner = b.gated_linear(b.norm(x, norm(width)), gate, up, Activation::silu);
      x = b.add(x, b.linear(inner, {projection(1, 45, {type}), projection(width - 1, 45, {type}, true)}));
      const Plan plan = finish(b, x, width);
      expect_matches(device(), plan, few_row_counts(), 2 * tolerances().floats);
    }
  }
}

TEST_P(DeviceTest, Int4AndInt8Products) {
  for (const WeightFormat& format : {kInt4, kInt8}) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(), linear_plan(320, {projection(136, 320, format, true)}), many_row_counts(),
                   tolerances().quantized);
  }
}

TEST_P(DeviceTest, EveryQuantizedFormat) {
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) {
      for (const FloatType type : kTypes) {
        const WeightFormat format{type, bits, group};
        SCOPED_TRACE(describe(format) + ", " + name_of(type));
        expect_matches(device(), linear_plan(3 * group, {projection(40, 3 * group, format)}),
                       few_row_counts(), tolerances().quantized);
      }
    }
  }
}

TEST_P(DeviceTest, ProductsWithFloatCodes) {
  for (const WeightFormat& format : {kMxfp4, kNvfp4, kFactoredNvfp4, kMxfp8}) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(), tied_plan(128, format), few_row_counts(), tolerances().quantized);
    expect_matches(device(), linear_plan(320, {projection(136, 320, format, true)}), many_row_counts(),
                   tolerances().quantized);
    expect_matches(device(), linear_plan(96, {projection(40, 96, format)}), few_row_counts(),
                   tolerances().quantized);
  }
}

TEST_P(DeviceTest, GgufFormats) {
  for (const WeightFormat& format : kGgufFormats) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(),
                   linear_plan(96, {projection(40, 96, format, true), projection(8, 96, kCentred4)}),
                   chunks_of({1, 7, 19, 70}), tolerances().quantized);
    expect_matches(device(), tied_plan(256, format), few_row_counts(), tolerances().quantized);
  }
}

TEST_P(DeviceTest, LongRows) {
  for (const WeightFormat& format : {kBf16, kInt4, kInt8, kMxfp4, kNvfp4, kMxfp8, kQ2K, kCentred5, kQ6K}) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(), linear_plan(4928, {projection(96, 4928, format)}), few_row_counts(),
                   format.quantized() ? tolerances().quantized : tolerances().floats);
  }
}

/// Enough rows for a GPU's large kernels, in every size of tile and with ragged ones.
TEST_P(DeviceTest, ProductsOfManyRowsInEveryFormat) {
  for (const WeightFormat& format : {kInt4,
                                     kInt8,
                                     {FloatType::f16, 3, 32},
                                     {FloatType::f32, 6, 32},
                                     kMxfp4,
                                     kNvfp4,
                                     kMxfp8,
                                     kQ2K,
                                     kQ3K,
                                     kCentred5,
                                     kQ6K,
                                     kIq4}) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(), linear_plan(128, {projection(328, 128, format, true)}), chunks_of({129, 255}),
                   tolerances().quantized);
  }
}

/// The second product has so few outputs that a GPU splits its columns, or takes the kernel for few rows.
TEST_P(DeviceTest, FeedForwardOfManyRows) {
  for (const auto& [format, width] :
       {std::pair(kInt4, 448), {kInt4, 2368}, {kBf16, 576}, {kMxfp8, 448}, {kFp8, 2368}}) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, 64));
    const Value inner = b.gated_linear(b.norm(x, norm(64)), projection(width, 64, format, true),
                                       projection(width, 64, format, true), Activation::silu);
    const Value sum = b.add(x, b.linear(inner, {projection(64, width, format, true)}));
    expect_matches(device(), finish(b, b.norm(sum, norm(64)), 64), chunks_of({70, 250}),
                   2 * (format == kFp8 ? kFp8InputTolerance : tolerances().quantized));
  }
}

/// On a GPU, a block's threads share out the squares of a single row, unless there are too many.
TEST_P(DeviceTest, NormBetweenProductsOfASingleRow) {
  for (const WeightFormat& format : {kBf16, kInt4, kMxfp4}) {
    for (const int width : {192, 2880, 16448}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", width " << width);
      PlanBuilder b;
      const Value product = b.linear(b.embed(table(kVocabulary, 64)), {projection(width, 64)});
      const Value y = b.linear(b.norm(product, norm(width)), {projection(136, width, format)});
      expect_matches(device(), finish(b, y, 136), chunks_of({1, 1, 2}), tolerances().quantized);
    }
  }
}

TEST_P(DeviceTest, Fp8ProductsAddNoErrorToInputsInFp8) {
  for (const int width : {32, 192, 2368}) {
    SCOPED_TRACE(width);
    PlanBuilder b;
    const Value x = b.linear(b.embed(table(kVocabulary, width, kFp8)), {projection(328, width, kFp8, true)});
    expect_matches(device(), finish(b, x, 328), chunks_of({1, 17, 70, 255}), tolerances().quantized);
  }
}

TEST_P(DeviceTest, Fp8ProductsOfVeryLongRows) {
  expect_matches(device(), linear_plan(16448, {projection(24, 16448, kFp8)}), chunks_of({130}, 3),
                 kFp8InputTolerance);
}

/// More rows than a GPU works on at once. The larger matrices may go through cuBLASLt there.
TEST_P(DeviceTest, ProductsOfAWholeStep) {
  for (const auto& [format, outputs] : {std::pair(kInt4, 300), {kNvfp4, 2112}, {kFp8, 2112}}) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value x = b.linear(b.embed(table(kVocabulary, 64, format)), {projection(outputs, 64, format)});
    expect_matches(device(), finish(b, x, outputs), chunks_of({2250}, 230), tolerances().quantized,
                   {.tokens = 2250, .limits = {.rows = 2250, .segments = 2, .readouts = 256}});
  }
}

TEST_P(DeviceTest, FloatFeedForwardOfAWholeStep) {
  PlanBuilder b;
  const Value inner = b.gated_linear(b.embed(table(kVocabulary, 320)), projection(1672, 320, kBf16, true),
                                     projection(1672, 320, kBf16, true), Activation::silu);
  expect_matches(device(), finish(b, inner, 1672), chunks_of({2250}, 230), 2 * tolerances().floats,
                 {.tokens = 2250, .limits = {.rows = 2250, .segments = 2, .readouts = 256}});
}

TEST_P(DeviceTest, QuantizedHeadOfManyRows) {
  expect_matches(device(), tied_plan(128, kInt4), chunks_of({65, 131, 256}), tolerances().quantized);
}

/// Every code is the largest, or every other row's the smallest, or all its values are 1.
class ExtremeWeight final : public Weight {
 public:
  using Weight::Weight;

  void read(int first, int count, WeightRows& out) const override {
    const auto repeat = [&](float value, int64_t times, std::vector<std::byte>& bytes) {
      bytes.resize(2 * times);
      from_floats(format().type, std::vector<float>(times, value).data(), times, bytes.data());
    };
    if (!format().quantized()) return repeat(1, int64_t{count} * columns(), out.data);
    out.data.clear();
    for (int row = first; row < first + count; ++row) {
      out.data.insert(out.data.end(), row_bytes(), row % 2 == 0 ? std::byte{0xff} : std::byte{0});
    }
    repeat(0.25F, int64_t{count} * groups_per_row(), out.scales);
    repeat(-0.5F, format().affine() ? int64_t{count} * groups_per_row() : 0, out.offsets);
  }
};

TEST_P(DeviceTest, ExtremeCodesDoNotSaturate) {
  std::vector<WeightFormat> formats(kGgufFormats.begin(), kGgufFormats.end());
  for (const int bits : {4, 5, 6, 8}) formats.push_back({FloatType::bf16, bits, 128});
  for (const WeightFormat& format : formats) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value ones = b.embed(std::make_shared<ExtremeWeight>("ones", kVocabulary, 128, kBf16));
    const Plan plan =
        finish(b, b.linear(ones, {{std::make_shared<ExtremeWeight>("codes", 64, 128, format)}}), 64);
    expect_matches(device(), plan, few_row_counts(), tolerances().floats);
  }
}

/// Row n has the byte n for all its codes, and scale bytes that follow from `scale(n)`.
class EveryCode final : public Weight {
 public:
  EveryCode(WeightFormat format, int (*scale)(int row))
      : Weight("every code", 256, 64, format), scale_(scale) {}

  void read(int first, int count, WeightRows& out) const override {
    out = {};
    for (int row = first; row < first + count; ++row) {
      const bool nan = format().bits == 8 && row % 128 == 127;
      out.data.insert(out.data.end(), row_bytes(), static_cast<std::byte>(nan ? 0 : row));
      out.scales.insert(out.scales.end(), scale_bytes(), static_cast<std::byte>(scale_(row)));
    }
  }

 private:
  int (*scale_)(int row);
};

TEST_P(DeviceTest, EveryFloatCodeAndScale) {
  const auto powers = [](int row) { return 100 + row % 41; };
  const auto fp8 = [](int row) { return row * 37 % 127 + row % 2 * 128; };
  for (const WeightFormat& format : {kMxfp4, kNvfp4, kMxfp8}) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value ones = b.embed(std::make_shared<ExtremeWeight>("ones", 256, 64, kBf16));
    const auto codes = std::make_shared<EveryCode>(format, format == kNvfp4 ? +fp8 : +powers);
    const Plan plan = b.finish(b.linear(b.to_head(ones), {{codes}}));
    const std::vector<float> weights = read_floats(*codes);
    for (const std::vector<float>& logits : Driver(device(), plan).run(few_row_counts())) {
      for (size_t n = 0; n < logits.size(); ++n) {
        const float expected = 32 * (weights[64 * n] + weights[64 * n + 1]);
        ASSERT_NEAR(logits[n], expected, tolerances().floats * std::abs(expected)) << "in output " << n;
      }
    }
  }
}

TEST_P(DeviceTest, PartsWithFloatCodes) {
  const std::vector<Projection> parts{projection(72, 256, kMxfp4, true), projection(40, 256, kNvfp4),
                                      projection(8, 256), projection(64, 256, kMxfp8, true),
                                      projection(24, 256, kInt4)};
  expect_matches(device(), linear_plan(256, parts), chunks_of({1, 7, 70}), tolerances().quantized);
}

/// A GPU gives each run of formats a matmul of its own, where the rows before it are whole tiles.
TEST_P(DeviceTest, PartsInRunsOfFormats) {
  const std::vector<Projection> parts{projection(128, 64, kInt4, true), projection(64, 64, kQ6K, true),
                                      projection(40, 64, kIq4),         projection(24, 64, kCentred5, true),
                                      projection(64, 64, kFp8),         projection(7, 64, kBf16, true)};
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 64));
  const Value sum = b.add(x, b.linear(x, {projection(64, 64)}));
  expect_matches(device(), finish(b, b.norm(b.linear(b.norm(sum, norm(64)), parts), norm(327)), 327),
                 chunks_of({1, 7, 30, 200}), 2 * tolerances().quantized);
}

TEST_P(DeviceTest, WeightListedTwice) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    SCOPED_TRACE(describe(format));
    const Projection twice = projection(72, 128, format);
    expect_matches(device(), linear_plan(128, {projection(40, 128, format), twice, twice}),
                   chunks_of({1, 7, 70}), format.quantized() ? tolerances().quantized : tolerances().floats);
  }
}

TEST_P(DeviceTest, SoftCap) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const float cap : {0.01F, 1.5F, 30.0F}) {
      if (format.quantized() && cap < 1) continue;  // Only signs are left, and rounding flips some.
      SCOPED_TRACE(testing::Message() << describe(format) << ", capped at " << cap);
      PlanBuilder b;
      Value x = b.embed(table(kVocabulary, 128));
      if (cap > 1) x = b.add(x, b.linear(x, {projection(128, 128, format, true)}, cap));
      const Plan plan = b.finish(b.linear(b.to_head(x), {projection(kVocabulary, 128, format)}, cap));
      expect_matches(device(), plan, chunks_of({1, 7, 70}),
                     format.quantized() ? tolerances().quantized : tolerances().floats);
    }
  }
}

TEST_P(DeviceTest, PartsOfMixedFormats) {
  const std::vector<Projection> parts{projection(72, 256, kInt4, true), projection(40, 256, {FloatType::f16}),
                                      projection(8, 256, {FloatType::f16, 8, 128}),
                                      projection(64, 256, {FloatType::bf16, 3, 32}, true)};
  expect_matches(device(), linear_plan(256, parts), many_row_counts(), tolerances().quantized);
}

TEST_P(DeviceTest, GatedProducts) {
  const WeightFormat int6{FloatType::f16, 6, 32};
  for (const auto& [gate_format, up_format] :
       {std::pair(kBf16, kBf16), {kInt4, kInt4}, {kInt8, kInt8}, {kInt4, int6}, {kBf16, kInt8}}) {
    for (const bool bias : {false, true}) {
      SCOPED_TRACE(describe(gate_format) + " and " + describe(up_format) + (bias ? ", with biases" : ""));
      PlanBuilder b;
      const Value x = b.embed(table(kVocabulary, 128));
      const Projection gate = projection(104, 128, gate_format, bias);
      const Projection up = projection(104, 128, up_format, bias);
      const Plan plan = finish(b, b.gated_linear(b.norm(x, norm(128)), gate, up, Activation::silu), 104);
      expect_matches(device(), plan, bias ? few_row_counts() : many_row_counts(),
                     up_format.quantized() ? tolerances().quantized : tolerances().floats);
    }
  }
}

TEST_P(DeviceTest, GatedProductsWithFloatCodes) {
  for (const auto& [gate_format, up_format] :
       {std::pair(kMxfp4, kMxfp4), {kNvfp4, kNvfp4}, {kMxfp8, kMxfp4}}) {
    SCOPED_TRACE(describe(gate_format) + " and " + describe(up_format));
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, 128));
    const Projection gate = projection(104, 128, gate_format, true);
    const Projection up = projection(104, 128, up_format);
    const Plan plan = finish(b, b.gated_linear(x, gate, up, Activation::silu), 104);
    // The errors of two products add up.
    expect_matches(device(), plan, chunks_of({1, 7, 70}), std::sqrt(2) * tolerances().quantized);
  }
}

TEST_P(DeviceTest, GeluProducts) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const float scale : {1.0F, 16.0F}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", inputs of " << scale);
      PlanBuilder b;
      const Value x = b.embed(table(kVocabulary, 128), scale);
      const Projection gate = projection(104, 128, format);
      const Projection up = projection(104, 128, format);
      expect_matches(device(), finish(b, b.gated_linear(x, gate, up, Activation::gelu_tanh), 104),
                     chunks_of({1, 7, 70}),
                     format.quantized() ? tolerances().quantized : tolerances().floats);
    }
  }
}

TEST_P(DeviceTest, TiedTablesWithFloatCodes) {
  for (const WeightFormat& format : {kMxfp4, kNvfp4, kMxfp8}) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(), tied_plan(192, format), chunks_of({1, 7, 70}), tolerances().quantized);
  }
}

TEST_P(DeviceTest, TiedTables) {
  for (const FloatType type : kTypes) {
    SCOPED_TRACE(name_of(type));
    expect_matches(device(), tied_plan(128, {type}), chunks_of({1, 7, 70}), tolerances().floats);
  }
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    const WeightFormat format{kTypes[bits % 3], bits, 32 << bits % 3};
    SCOPED_TRACE(describe(format));
    expect_matches(device(), tied_plan(256, format), chunks_of({1, 7, 70}), tolerances().quantized);
  }
}

TEST_P(DeviceTest, TiedTableIsKeptOnce) {
  const Footprint footprint = device().footprint(tied_plan(1024, kBf16), {{8, 8, 8}, 64});
  const int64_t table_bytes = int64_t{kVocabulary} * 1024 * 2;
  EXPECT_GE(footprint.weight_bytes, table_bytes);
  EXPECT_LT(footprint.weight_bytes, 3 * table_bytes / 2);
}

TEST_P(DeviceTest, LoadingReportsProgressAndCanBeCancelled) {
  const Plan plan = tied_plan(128, kInt4);
  Progress last;
  Monitor monitor{[&](const Progress& progress) { last = progress; }};
  device().compile(plan, {{8, 8, 8}, 64}, {}, monitor);
  EXPECT_GT(last.total, 0);
  EXPECT_EQ(last.done, last.total);

  monitor.cancel.cancel();
  try {
    device().compile(plan, {{8, 8, 8}, 64}, {}, monitor);
    ADD_FAILURE() << "it was not cancelled";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::cancelled);
  }
}

}  // namespace
}  // namespace ingot::test
