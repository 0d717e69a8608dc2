#include "checkpoint/formats/quantizer.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/export/writer.hpp"
#include "checkpoint/random_weight.hpp"
#include "checkpoint/weight_source.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using Floats = std::vector<float>;

class GivenWeight final : public Weight {
 public:
  GivenWeight(Floats values, int columns, FloatType type)
      : Weight("m.weight", static_cast<int>(values.size()) / columns, columns, {type}),
        values_(std::move(values)) {}

  void read(int first, int count, WeightRows& out) const override {
    out = {std::vector<std::byte>(count * row_bytes())};
    from_floats(format().type, &values_[int64_t{first} * columns()], int64_t{count} * columns(),
                out.data.data());
  }

 private:
  Floats values_;
};

WeightPtr given(Floats values, int columns, FloatType type = FloatType::bf16) {
  return std::make_shared<GivenWeight>(std::move(values), columns, type);
}

Floats normal_values(int count) {
  std::mt19937 generator(1);
  std::normal_distribution<float> normal(0, 0.05F);
  Floats values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

/// Over every `stride`th value.
double squared_error(const Floats& a, const Floats& b, size_t stride = 1) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); i += stride) sum += std::pow(a[i] - b[i], 2);
  return sum;
}

/// Rounding to even steps from each group's least value to its greatest, with an exact scale.
Floats round_plainly(Floats values, QuantizeTo target) {
  for (auto group = values.begin(); group != values.end(); group += target.group) {
    const float low = *std::min_element(group, group + target.group);
    const float step =
        (*std::max_element(group, group + target.group) - low) / static_cast<float>((1 << target.bits) - 1);
    std::for_each(group, group + target.group,
                  [&](float& x) { x = low + step * std::round((x - low) / step); });
  }
  return values;
}

TEST(Quantizer, BeatsPlainRoundingInEveryFormat) {
  for (const FloatType type : {FloatType::bf16, FloatType::f16, FloatType::f32}) {
    const WeightPtr source = given(normal_values(21 * 384), 384, type);
    const Floats exact = read_floats(*source);
    for (const int bits : {2, 3, 4, 5, 6, 8}) {
      for (const int group : {32, 64, 128}) {
        const WeightPtr weight = quantized(source, {bits, group}, nullptr);
        EXPECT_EQ(weight->format(), (WeightFormat{type, bits, group}));
        EXPECT_LT(squared_error(read_floats(*weight), exact),
                  squared_error(round_plainly(exact, {bits, group}), exact))
            << describe(weight->format()) << " of " << name_of(type);
      }
    }
  }
}

TEST(Quantizer, BeatsMlxOnTheSameWeights) {
  const auto embedding = [](const fs::path& folder, int bits) {
    const auto source = open_checkpoint(folder)->weights();
    return read_floats(
        *quantized(source->matrix("model.embed_tokens.weight", {512, 128}, 0), {bits}, nullptr));
  };
  const Floats exact = embedding("tests/fixtures/qwen3", 0);
  for (const int bits : {4, 8}) {
    const Floats theirs = embedding("tests/fixtures/mlx_qwen3_" + std::to_string(bits) + "bit", 0);
    ASSERT_LT(squared_error(theirs, exact), 0.02 * squared_error(Floats(exact.size()), exact)) << "not twins";
    EXPECT_LT(squared_error(embedding("tests/fixtures/qwen3", bits), exact), squared_error(theirs, exact));
  }
}

TEST(Quantizer, SparesTheColumnsThatANormAmplifies) {
  const WeightPtr source = given(normal_values(64 * 192), 192);
  const auto error_of_first_column = [&](const Floats& gain) {
    return squared_error(read_floats(*quantized(source, {4}, given(gain, 192))), read_floats(*source), 192);
  };
  Floats gain(192, 1);
  const double plain = error_of_first_column(gain);
  gain[0] = -5;
  EXPECT_LT(error_of_first_column(gain), plain / 10);
  EXPECT_EQ(error_of_first_column(Floats(192, 0)), plain);
}

TEST(Quantizer, GivesARowTheSameValuesHoweverItIsRead) {
  const WeightPtr weight =
      quantized(given(normal_values(200 * 192), 192), {3}, given(normal_values(192), 192));
  Floats rows(size_t{200} * 192);
  for (int row = 0; row < 200; ++row) read_floats(*weight, row, 1, &rows[row * size_t{192}]);
  EXPECT_EQ(rows, read_floats(*weight));
}

TEST(Quantizer, TakesDegenerateGroups) {
  for (const FloatType type : {FloatType::bf16, FloatType::f16}) {
    const auto round_trip = [&](const Floats& values) {
      return read_floats(*quantized(given(values, 64, type), {4}, nullptr));
    };
    EXPECT_EQ(round_trip(Floats(64, 0)), Floats(64, 0));
    EXPECT_EQ(round_trip(Floats(64, -3)), Floats(64, -3));
    for (const float size : {1e-38F, 1e-7F, 1.0F, 65280.0F}) {
      Floats values(64, size);
      values[5] = -size;
      const Floats result = round_trip(values);
      for (int i = 0; i < 64; ++i) EXPECT_NEAR(result[i], values[i], 0.02 * size + 3e-7);
    }
    for (const float bad : {std::nanf(""), HUGE_VALF}) {
      EXPECT_ERROR(round_trip(Floats(64, bad)), ErrorCode::bad_checkpoint, "m.weight");
    }
  }
}

TEST(Quantizer, RoundsToTheNearestFp8UnderOneScaleForEachRow) {
  constexpr int kColumns = 96;
  Floats values = normal_values(40 * kColumns);
  for (int i = 0; i < std::ssize(values); ++i) values[i] = std::ldexp(values[i], i / kColumns - 20 - i % 17);
  const WeightPtr weight =
      quantized(given(values, kColumns, FloatType::f32), {.bits = 8, .fp8 = true}, nullptr);
  ASSERT_EQ(weight->format(), kFp8);
  WeightRows rows;
  weight->read(0, weight->rows(), rows);
  const Floats result = read_floats(*weight);
  for (size_t i = 0; i < values.size(); ++i) {
    const std::byte scale = rows.scales[i / kColumns * 3];
    ASSERT_EQ(rows.scales[i / 32], scale);
    float least = HUGE_VALF;
    for (int code = 0; code < 127; ++code)
      least = std::min(least, std::abs(std::abs(values[i]) -
                                       fp8_to_float(code) * power_of_two(static_cast<uint8_t>(scale))));
    ASSERT_EQ(std::abs(result[i] - values[i]), least) << i;
  }
  for (auto row = rows.data.begin(); row != rows.data.end(); row += kColumns) {
    float largest = 0;
    std::for_each(row, row + kColumns, [&](std::byte code) {
      largest = std::max(largest, std::abs(fp8_to_float(static_cast<uint8_t>(code))));
    });
    EXPECT_TRUE(largest >= 224 && largest <= 448) << largest;
  }
}

TEST(Quantizer, TakesZerosToFp8AndRefusesWhatIsNotFinite) {
  const auto round_trip = [](float value) {
    return read_floats(*quantized(given(Floats(64, value), 64), {.bits = 8, .fp8 = true}, nullptr));
  };
  EXPECT_EQ(round_trip(0), Floats(64, 0));
  for (const float bad : {std::nanf(""), -HUGE_VALF, 1e30F})
    EXPECT_ERROR(round_trip(bad), ErrorCode::bad_checkpoint, "m.weight");
}

TEST(Quantizer, LeavesOtherWidthsFloat) {
  const WeightPtr source = given(Floats(96), 96);
  EXPECT_EQ(quantized(source, {4, 64}, nullptr), source);
}

TEST(Writer, WritesShardsThatReadBack) {
  const TempFolder parent;
  const WeightSet weights{
      {"a.weight", {3, 100, 4096}, random_weight("a", 300, 4096, {FloatType::f16, 3, 32}, {})},
      {"b.weight", {7, 10}, random_weight("b", 7, 10, {FloatType::f32}, {})},
      {"c.weight", {2, 32}, random_weight("c", 2, 32, kNvfp4, {})},
      {"c.bias", {7}, random_weight("c", 1, 7, {}, {})}};
  StagedFolder staged(parent.path() / "new" / "out" / "");
  Progress last;
  write_weights(staged, weights, {[&](const Progress& now) { last = now; }}, 1000);
  EXPECT_FALSE(fs::exists(parent.path() / "new/out"));
  staged.commit();
  EXPECT_EQ(last.done, 300 * (1536 + 4 * 128) + 280 + 36 + 14);
  EXPECT_EQ(last.total, last.done);
  EXPECT_TRUE(fs::exists(parent.path() / "new/out/model-00002-of-00002.safetensors"));

  parent.write("new/out/config.json",
               R"({"quantization": {"bits": 3, "group_size": 32, "c": {"mode": "nvfp4"}}})");
  const auto source = open_checkpoint(parent.path() / "new/out")->weights();
  for (const auto& [name, shape, weight] : weights) {
    EXPECT_EQ(read_floats(*source->matrix(name, shape, 0)), read_floats(*weight)) << name;
  }
}

TEST(StagedFolder, HasOneWriterAndClearsWhatAKilledOneLeft) {
  const TempFolder parent;
  const fs::path target = parent.path() / "out";
  fs::create_directory(target);
  parent.write(".out.ingot-partial/stale", "x");
  StagedFolder staged(target);
  staged.write("fresh", "y");
  EXPECT_ERROR(StagedFolder{target}, ErrorCode::io, "another process");
  staged.commit();
  EXPECT_TRUE(fs::exists(target / "fresh"));
  EXPECT_FALSE(fs::exists(target / "stale"));
  EXPECT_ERROR(StagedFolder{target}, ErrorCode::invalid_argument, "already exists");
  EXPECT_ERROR(StagedFolder{target / "fresh"}, ErrorCode::invalid_argument, "already exists");
  EXPECT_ERROR(StagedFolder{target / "fresh/below"}, ErrorCode::io, "cannot create");
}

}  // namespace
}  // namespace ingot
