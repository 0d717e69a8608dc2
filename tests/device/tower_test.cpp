// Vision towers, op by op and whole, against the interpreter.
#include <cmath>
#include <functional>

#include "device/cpu/cpu_device.hpp"
#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"
#ifdef INGOT_HAS_MLX
#include <mlx/memory.h>

#include "device/mlx/mlx_device.hpp"
#endif

namespace ingot::test {
namespace {

constexpr op::Patches kPixels{{1 / 70.0F, 1 / 80.0F, 1 / 75.0F}, {-1.8F, -1.5F, -1.7F}};
constexpr int kFeatures = 96;

int patch_width(const PatchShape& shape) {
  return shape.pixels * shape.pixels * 3;
}

/// Noise, `across` by `down` tokens.
Picture picture_of(const PatchShape& shape, int across, int down) {
  Picture picture{across * shape.token_pixels(), down * shape.token_pixels()};
  for (int i = 0; i < 3 * picture.width * picture.height; ++i)
    picture.pixels.push_back(static_cast<uint8_t>(mix_bits(i + 7919 * across)));
  return picture;
}

op::LayerNorm layer_norm(int width) {
  return {norm(width).weight, projection(width, 1, kBf16, true).bias, 0.05F};
}

op::PatchAttention patch_attention(int heads, int head_size, bool halves) {
  op::PatchAttention attention{heads, head_size, 1.5F / std::sqrt(static_cast<float>(head_size)), {}, halves};
  for (int i = 0; i < head_size; i += 4)
    attention.frequencies.push_back(std::pow(100.0F, static_cast<float>(-i) / static_cast<float>(head_size)));
  for (const float frequency : attention.frequencies)
    attention.column_frequencies.push_back(0.6F * frequency);
  if (halves) {
    for (RmsNorm* each : {&attention.query_norm, &attention.key_norm, &attention.value_norm})
      *each = norm(head_size);
  }
  return attention;
}

/// Ends the tower, and gives it a small decoder.
Plan with_decoder(PlanBuilder& b, Value features) {
  b.end_tower(features);
  const Value qkv = b.linear(b.embed(table(kVocabulary, 64)), {projection(3 * 64, 64)});
  return finish(b, b.attention(qkv, attention_options(1, 1, 64)), 64);
}

struct TowerSizes {
  int heads = 2;
  int head_size = 72;
  int inner = 200;
  int pixels = 4;
  WeightFormat format = kBf16;  // of each matrix whose rows it divides
  int layers = 2;

  int width() const { return heads * head_size; }
  Projection matrix(int rows, int columns, bool bias = false) const {
    return projection(rows, columns, format.quantized() && columns % format.group != 0 ? kBf16 : format,
                      bias);
  }
};

/// In the manner of Qwen3-VL: each layer's result is merged, and all are joined at the end.
Plan merging_plan(const TowerSizes& sizes) {
  const int width = sizes.width();
  const PatchShape shape{sizes.pixels, 2};
  PlanBuilder b;
  const auto project = [&](Value x, int rows, int columns) {
    return b.linear(x, {sizes.matrix(rows, columns, true)});
  };
  const auto merge = [&](Value joined) {
    const Value inner = b.map(op::Activate{Activation::gelu_erf}, project(joined, 128, 4 * width));
    return project(inner, kFeatures, 128);
  };
  Value x = project(b.begin_tower(shape, kPixels), width, patch_width(shape));
  x = b.map(op::Locate{table(7 * 7, width), 7, true}, x);
  std::vector<Value> features;
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const Value qkv = project(b.map(layer_norm(width), x), 3 * width, width);
    x = b.add(x, project(b.patch_attention(qkv, patch_attention(sizes.heads, sizes.head_size, false)), width,
                         width));
    const Value inner = project(b.map(layer_norm(width), x), sizes.inner, width);
    x = b.add(x, project(b.map(op::Activate{}, inner), width, sizes.inner));
    const Value joined = b.join(x);
    features.push_back(merge(b.map(layer_norm(4 * width), joined)));
    b.end_layer();
  }
  features.insert(features.begin(), merge(b.join(b.map(layer_norm(width), x))));
  return with_decoder(b, b.concat(features));
}

/// In the manner of Gemma 4. Every second layer clamps around its products.
Plan pooling_plan(const TowerSizes& sizes) {
  const int width = sizes.width();
  const PatchShape shape{sizes.pixels, 3};
  PlanBuilder b;
  const auto clamped = [&](Value x, int rows, int columns) {
    const Value input = b.map(op::Clamp{-2, 1.75F}, x);
    return b.map(op::Clamp{-1.5F, 2}, b.linear(input, {sizes.matrix(rows, columns)}));
  };
  const auto normed = [&](Value x) { return b.norm(x, norm(width)); };
  Value x = b.begin_tower(shape, kPixels);
  x = b.linear(x, {sizes.matrix(width, patch_width(shape))});
  x = b.map(op::Locate{table(2 * 40, width), 40, false}, x);
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const bool clamps = layer % 2 == 1;
    Value y = normed(x);
    if (clamps) {
      y = b.concat({clamped(y, width, width), clamped(y, width, width), clamped(y, width, width)});
    } else {
      y = b.linear(y, {sizes.matrix(width, width), sizes.matrix(width, width), sizes.matrix(width, width)});
    }
    y = b.patch_attention(y, patch_attention(sizes.heads, sizes.head_size, true));
    x = b.add(x, normed(b.linear(y, {sizes.matrix(width, width)})));
    y = normed(x);
    if (clamps) {
      const Value gate = clamped(y, sizes.inner, width);
      y = clamped(b.gate(gate, clamped(y, sizes.inner, width), Activation::gelu_tanh), width, sizes.inner);
    } else {
      const Projection gate = sizes.matrix(sizes.inner, width);
      y = b.gated_linear(y, gate, sizes.matrix(sizes.inner, width), Activation::gelu_tanh);
      y = b.linear(y, {sizes.matrix(width, sizes.inner)});
    }
    x = b.add(x, normed(y));
    b.end_layer();
  }
  x = normed(b.map(op::Pool{12, table(1, width), norm(width).weight}, x));
  return with_decoder(b, b.linear(x, {sizes.matrix(kFeatures, width)}));
}

/// A row for each token. `between` is called after each stage but the last.
Logits features_of(
    Driver& driver, const Tower& tower, const Picture& picture,
    const std::function<void()>& between = [] {}) {
  for (int stage = 0; stage < tower.stages() - 1; ++stage) {
    EXPECT_TRUE(driver.executable().encode(picture, stage).empty());
    between();
  }
  const std::vector<float> features = driver.executable().encode(picture, tower.stages() - 1).to_host();
  const int width = tower.feature_width();
  EXPECT_EQ(std::ssize(features), tower.shape.tokens(picture) * width);
  Logits rows;
  for (auto row = features.begin(); features.end() - row >= width; row += width)
    rows.emplace_back(row, row + width);
  return rows;
}

using Grids = std::vector<std::pair<int, int>>;  // tokens across and down

/// The largest of `grids` is the most that the executable is compiled for.
void expect_encodes(const Device& device, const Plan& plan, const Grids& grids, double tolerance) {
  DriverOptions options{.limits = {8, 2, 8}, .image_tokens = 0};
  for (const auto& [across, down] : grids)
    options.image_tokens = std::max(options.image_tokens, across * down);
  Driver driver(device, plan, options);
  Driver reference(*make_interpreter(), plan, options);
  for (const auto& [across, down] : grids) {
    SCOPED_TRACE(testing::Message() << across << " by " << down << " tokens");
    const Picture picture = picture_of(plan.tower->shape, across, down);
    expect_close(features_of(driver, *plan.tower, picture), features_of(reference, *plan.tower, picture),
                 tolerance);
  }
}

/// `write` gets patches projected to `width`, and returns a value with a row for each token.
void expect_op(const Device& device, int width, int block, double tolerance,
               const std::function<Value(PlanBuilder&, Value)>& write,
               const Grids& grids = {{3, 5}, {1, 1}, {7, 2}}) {
  PlanBuilder b;
  const Value patches = b.begin_tower({4, block}, kPixels);
  const Value features = write(b, b.linear(patches, {projection(width, 48, kBf16, true)}));
  expect_encodes(device, with_decoder(b, features), grids, tolerance);
}

TEST_P(DeviceTest, TowerCutsPatches) {
  for (const PatchShape& shape : {PatchShape{16, 2}, {16, 3}, {14, 2}, {4, 1}}) {
    SCOPED_TRACE(testing::Message() << shape.pixels << " pixels, blocks of " << shape.block);
    PlanBuilder b;
    const Value patches = b.begin_tower(shape, kPixels);
    expect_encodes(device(), with_decoder(b, b.join(patches)), {{3, 2}, {1, 4}}, tolerances().floats);
  }
}

TEST_P(DeviceTest, TowerLocatesPatches) {
  for (const FloatType type : {FloatType::bf16, FloatType::f16, FloatType::f32}) {
    SCOPED_TRACE(name_of(type));
    expect_op(device(), 72, 2, tolerances().floats, [&](PlanBuilder& b, Value x) {
      return b.join(b.map(op::Locate{table(81, 72, {type}), 9, true}, x));
    });
    expect_op(device(), 72, 3, tolerances().floats, [&](PlanBuilder& b, Value x) {
      return b.join(b.map(op::Locate{table(42, 72, {type}), 21, false}, x));
    });
  }
}

TEST_P(DeviceTest, TowerLayerNorms) {
  for (const int width : {24, 200, 1152}) {
    SCOPED_TRACE(width);
    expect_op(device(), width, 2, tolerances().floats, [&](PlanBuilder& b, Value x) {
      const Value off_centre = b.map(op::Clamp{0, 9}, x);
      const Value joined = b.join(b.map(layer_norm(width), off_centre));
      return b.concat({joined, b.map(layer_norm(4 * width), joined)});
    });
  }
}

TEST_P(DeviceTest, TowerActivatesAndClamps) {
  for (const Op& op : std::vector<Op>{op::Activate{Activation::gelu_tanh}, op::Activate{Activation::gelu_erf},
                                      op::Clamp{-0.5F, 1.25F}}) {
    // A device may fold the op into the product before it, unless that has another reader.
    expect_op(device(), 200, 2, tolerances().floats,
              [&](PlanBuilder& b, Value x) { return b.join(b.map(op, x)); });
    expect_op(device(), 200, 2, tolerances().floats, [&](PlanBuilder& b, Value x) {
      const Value large = b.map(op, b.add(x, x, 8));
      return b.join(b.concat({b.map(op, x), x, b.add(large, large, 0.03125F)}));
    });
  }
}

TEST_P(DeviceTest, TowerChainsRowOps) {
  expect_op(device(), 72, 2, 2 * tolerances().floats, [&](PlanBuilder& b, Value x) {
    const auto project = [&](Value y) { return b.linear(y, {projection(72, 72, kBf16, true)}); };
    const op::Clamp clamp{-0.5F, 1};
    x = b.map(clamp, b.add(x, project(x)));
    x = b.map(op::Activate{}, b.add(x, project(x)));
    x = b.add(x, b.map(op::Activate{}, b.map(clamp, project(b.map(clamp, b.norm(x, norm(72)))))));
    x = b.add(x, b.map(clamp, b.map(op::Activate{}, project(b.norm(b.map(clamp, x), norm(72))))));
    return b.join(b.map(clamp, b.map(op::Clamp{-1, 0.75F}, project(b.map(layer_norm(72), x)))));
  });
}

TEST_P(DeviceTest, TowerPools) {
  expect_op(device(), 200, 3, tolerances().floats,
            [](PlanBuilder& b, Value x) { return b.map(op::Pool{3}, x); });
  expect_op(device(), 200, 2, tolerances().floats, [](PlanBuilder& b, Value x) {
    return b.map(op::Pool{3, table(1, 200), norm(200).weight}, x);
  });
}

void expect_patches_attend(const Device& device, double tolerance, int heads, int head_size,
                           const Grids& grids) {
  for (const bool halves : {false, true}) {
    SCOPED_TRACE(testing::Message() << "heads of " << head_size << (halves ? ", turned by halves" : ""));
    const auto write = [&](PlanBuilder& b, Value x) {
      return b.join(b.patch_attention(x, patch_attention(heads, head_size, halves)));
    };
    expect_op(device, 3 * heads * head_size, halves ? 3 : 2, tolerance, write, grids);
  }
}

TEST_P(DeviceTest, TowerAttends) {
  for (const int head_size : {32, 64, 72, 80})
    expect_patches_attend(device(), tolerances().attention, 3, head_size, {{5, 3}, {1, 1}, {4, 4}, {1, 7}});
}

TEST_P(DeviceTest, TowerAttendsOverManyPatches) {
  expect_patches_attend(device(), tolerances().attention, 1, 72, {{13, 11}, {8, 8}});
}

TEST_P(DeviceTest, TowersOfBothKinds) {
  for (const auto& [heads, head_size] : {std::pair(2, 72), {3, 64}, {2, 32}}) {
    SCOPED_TRACE(head_size);
    const Grids grids{{2, 3}, {7, 5}, {1, 1}};
    expect_encodes(device(), merging_plan({heads, head_size}), grids, 2 * tolerances().attention);
    expect_encodes(device(), pooling_plan({heads, head_size}), grids, 2 * tolerances().attention);
  }
}

TEST_P(DeviceTest, TowersWithRealPatchesAndInnerWidths) {
  const TowerSizes sizes{.inner = 4304, .pixels = 16};
  expect_encodes(device(), merging_plan(sizes), {{3, 2}}, 2 * tolerances().attention);
  expect_encodes(device(), pooling_plan(sizes), {{1, 2}}, 2 * tolerances().attention);
}

TEST_P(DeviceTest, TowersWithQuantizedMatrices) {
  for (const TowerSizes& sizes :
       {TowerSizes{2, 64, 192, 8, kInt4}, {2, 32, 208, 8, kInt8}, {4, 72, 208, 8, {FloatType::f16, 4, 32}}}) {
    SCOPED_TRACE(describe(sizes.format));
    expect_encodes(device(), merging_plan(sizes), {{5, 4}, {1, 1}}, tolerances().model);
    expect_encodes(device(), pooling_plan(sizes), {{2, 5}, {1, 1}}, tolerances().model);
  }
}

TEST_P(DeviceTest, StepsRunBetweenStagesAndPicturesAreAbandoned) {
  for (const Plan& plan : {merging_plan({.layers = 3}), pooling_plan({.layers = 3})}) {
    const Tower& tower = *plan.tower;
    const auto run = [&](const Device& on) {
      Driver driver(on, plan);
      const Picture abandoned = picture_of(tower.shape, 4, 6);
      for (const int stage : {0, 1}) driver.executable().encode(abandoned, stage);
      // A step is in flight during each stage.
      Ticket ticket = driver.executable().submit(driver.batch({{0, 200, 1}}));
      Logits logits;
      const auto collect = [&] { logits.push_back(driver.executable().wait(ticket).at(0).logits); };
      const Logits features = features_of(driver, tower, picture_of(tower.shape, 5, 2), [&] {
        collect();
        ticket = driver.executable().submit(driver.batch({{0, 1}, {1, logits.size() % 2 == 0 ? 1 : 99}}));
      });
      collect();
      return std::pair(features, logits);
    };
    const auto [features, logits] = run(device());
    const auto [expected_features, expected_logits] = run(*make_interpreter());
    expect_close(features, expected_features, 2 * tolerances().attention);
    expect_close(logits, expected_logits, tolerances().attention);
  }
}

TEST_P(DeviceTest, FootprintCountsTheTowerAndReusesItsScratch) {
  const auto footprint = [&](int layers, int image_tokens) {
    return device().footprint(pooling_plan({.layers = layers}),
                              {.limits = {8, 8, 8}, .context_tokens = 64, .image_tokens = image_tokens});
  };
  EXPECT_GT(footprint(4, 1024).weight_bytes, footprint(2, 1024).weight_bytes + 2 * 2 * 7 * 144 * 144);
  const int64_t growth = footprint(4, 1024).scratch_bytes - footprint(4, 16).scratch_bytes;
  EXPECT_GT(growth, 1000 * 9 * 3 * 144 * 2);
  EXPECT_LT(footprint(16, 1024).scratch_bytes - footprint(4, 1024).scratch_bytes, growth / 4);
}

#ifdef INGOT_HAS_MLX
TEST(MlxDevice, TowersStayWithinTheFootprint) {
  const auto device = make_mlx_device(1);
  for (const Plan& plan : {merging_plan({}), pooling_plan({})}) {
    const DriverOptions options{.tokens = 32, .limits = {8, 1, 1}, .image_tokens = 120};
    const Footprint footprint = device->footprint(
        plan,
        {.limits = options.limits, .context_tokens = options.tokens, .image_tokens = options.image_tokens});
    Driver driver(*device, plan, options);
    const size_t before = mlx::core::get_active_memory();
    mlx::core::reset_peak_memory();
    features_of(driver, *plan.tower, picture_of(plan.tower->shape, 12, 10));
    EXPECT_LE(mlx::core::get_peak_memory(), before + footprint.scratch_bytes);
  }
}
#endif

TEST_P(CpuTest, BitsOfFeaturesDoNotDependOnThreadsLimitsOrEarlierPictures) {
  for (const Plan& plan : {merging_plan({}), pooling_plan({2, 64, 192, 8, kInt4})}) {
    const Tower& tower = *plan.tower;
    const Picture picture = picture_of(tower.shape, 11, 7);
    Driver alone(*open_cpu(1, GetParam()), plan, {.limits = {8, 2, 8}, .image_tokens = 77});
    Driver busy(*open_cpu(5, GetParam()), plan, {.image_tokens = 200});
    features_of(busy, tower, picture_of(tower.shape, 9, 10));
    expect_same_bits(features_of(busy, tower, picture), features_of(alone, tower, picture));
  }
}

}  // namespace
}  // namespace ingot::test
