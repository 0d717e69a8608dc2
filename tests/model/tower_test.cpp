#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/formats/quantizer.hpp"
#include "checkpoint/views.hpp"
#include "engine/model_images.hpp"
#include "interpreter/interpreter.hpp"
#include "model/export/mlx_layout.hpp"
#include "model/model.hpp"
#include "support/expect_error.hpp"
#include "support/open_model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using PlainJson = nlohmann::json;

const fs::path kVisionFixtures = "tests/fixtures";
constexpr std::array kSeeing = {"qwen4_moe", "gemma4_vision", "gemma4_e_vision", "qwen3_5_vision",
                                "qwen3_vl",  "qwen3_vl_moe",  "gemma3_vision",   "gemma4_unified",
                                "idefics3",  "mistral3"};

PlainJson read_json(const fs::path& file) {
  return PlainJson::parse(read_text_file(file));
}

std::vector<Picture> read_pictures(const ModelDefinition& model, const fs::path& file) {
  const ModelImages images(model, model.image_tokens, 0);
  const ImagePart part{Image::load(file)};
  const LaidOutPrompt prompt = images.lay_out({model.image_rules.placeholder, 0}, {&part, 1});
  std::vector<Picture> pictures;
  for (const PromptImage& image : images.decode(prompt.slots, {}, {})) pictures.push_back(*image.picture);
  return pictures;
}

std::unique_ptr<Executable> interpret(const ModelDefinition& model, int rows) {
  return make_interpreter(rows)->compile(
      model.plan, {.limits = {rows, 1, rows}, .image_tokens = model.image_tokens}, {}, {});
}

std::vector<float> encode(const ModelDefinition& model, const Picture& picture) {
  const auto executable = interpret(model, 1);
  Features features;
  for (int stage = 0; stage < model.plan.tower->stages(); ++stage)
    features = executable->encode(picture, stage);
  return features.to_host();
}

/// The logprob of each token of a reference chat's reply, all in one step.
std::vector<float> score_reply(const ModelDefinition& model, const fs::path& folder, const PlainJson& chat) {
  std::vector<Picture> pictures;
  for (const PlainJson& message : chat["messages"]) {
    for (const PlainJson& part : message["content"]) {
      if (!part.contains("path")) continue;
      for (const Picture& picture : read_pictures(model, folder / part["path"].get<std::string>()))
        pictures.push_back(picture);
    }
  }
  Batch batch{.tokens = chat["prompt_ids"]};
  for (const PlainJson& step : chat["steps"]) {
    batch.readouts.push_back(
        {.offset = static_cast<int>(batch.tokens.size()) - 1, .target = step["token"], .top = 0});
    batch.tokens.push_back(step["token"]);
  }
  const auto rows = static_cast<int>(batch.tokens.size());
  Segment segment{.length = rows, .pages = {model.plan.groups.size(), {1}}, .state_out = 0};
  const bool has_axes = !model.plan.ropes[0].axes.empty();
  const ImageRules& rules = model.image_rules;
  const Token image_row = rules.squares ? rules.row : rules.placeholder;  // in transformers' prompt
  std::vector<std::vector<float>> features;
  for (int row = 0, time = 0; row < rows;) {
    if (batch.tokens[row] != image_row) {
      if (has_axes) segment.places.push_back({time, time, time});
      ++row, ++time;
      continue;
    }
    const Picture& picture = pictures.at(features.size());
    const int across = picture.width / model.plan.tower->shape.token_pixels();
    const int length = model.plan.tower->shape.tokens(picture);
    const float* encoded = features.emplace_back(encode(model, picture)).data();
    const int run = rules.lines ? across : length;
    for (int i = 0; i < length; ++i, ++row) {
      if (i > 0 && i % run == 0) ++row;  // the break
      if (i % run == 0)
        segment.images.push_back({row, run, encoded + int64_t{i} * model.plan.tower->feature_width()});
      EXPECT_EQ(std::exchange(batch.tokens.at(row), rules.row), image_row);
      if (has_axes) segment.places.push_back({time, time + i / across, time + i % across});
    }
    time += std::max(across, length / across);
  }
  batch.segments = {segment};
  const auto executable = interpret(model, rows);
  std::vector<float> logprobs;
  for (const ReadoutResult& result : executable->wait(executable->submit(batch)))
    logprobs.push_back(result.token.logprob);
  return logprobs;
}

TEST(Towers, MatchTheReferenceLogprobs) {
  for (const char* name : kSeeing) {
    const ModelDefinition model = open_model(kVisionFixtures / name);
    ASSERT_TRUE(model.plan.tower) << model.no_images;
    const PlainJson chat = read_json(kVisionFixtures / name / "expected.json")["chats"].back();
    const std::vector<float> logprobs = score_reply(model, kVisionFixtures / name, chat);
    ASSERT_EQ(logprobs.size(), 16);
    for (size_t i = 0; i < logprobs.size(); ++i) {
      ASSERT_NEAR(logprobs[i], chat["steps"][i]["top"][0][1].get<float>(), 0.001) << name << " at " << i;
    }
  }
}

class TowerCheckpoints : public testing::Test {
 protected:
  /// A copy of a fixture with `patch` merged into one of its files.
  fs::path variant(const char* fixture, const char* file, const std::string& patch) {
    const fs::path path = folder_.path() / std::to_string(++copies_);
    fs::copy(kVisionFixtures / fixture, path);
    PlainJson settings = fs::exists(path / file) ? read_json(path / file) : PlainJson::object();
    settings.merge_patch(PlainJson::parse(patch));
    return folder_.write(path / file, settings.dump()).parent_path();
  }

  /// A fixture in mlx-vlm's layout, with the weights that `change` leaves.
  fs::path converted(const char* fixture, const std::function<void(WeightSet&)>& change) {
    const ModelDefinition model = open_model(kVisionFixtures / fixture);
    WeightSet weights = mlx_weights(model);
    change(weights);
    fs::path path = folder_.path() / std::to_string(++copies_);
    StagedFolder staged(path);
    write_weights(staged, weights, {});
    staged.write(
        "config.json",
        mlx_layout(JsonField::read(kVisionFixtures / fixture / "config.json"), model, {4, 32}).config);
    const char* processor = model.image_rules.fills ? "processor_config.json" : "preprocessor_config.json";
    staged.write(processor, read_text_file(kVisionFixtures / fixture / processor));
    staged.write("tokenizer.json", read_text_file(kVisionFixtures / fixture / "tokenizer.json"));
    staged.commit();
    return path;
  }

  static void expect_text_only(const fs::path& path, const char* reason, const ModelOptions& options = {}) {
    const ModelDefinition model = open_model(path, options);
    EXPECT_NE(model.no_images.find(reason), std::string::npos) << model.no_images;
    EXPECT_FALSE(model.plan.tower);
    EXPECT_EQ(model.image_tokens, 0);
    EXPECT_TRUE(model.plan.ropes[0].axes.empty());
    for (const NamedWeight& named : mlx_weights(model)) EXPECT_FALSE(named.name.starts_with("vision_tower"));
  }

 private:
  TempFolder folder_;
  int copies_ = 0;
};

TEST_F(TowerCheckpoints, LoadFromMlxLayoutsQuantizedOrNot) {
  const auto quantize_tower = [](WeightSet& weights) {
    for (NamedWeight& named : weights) {
      if (named.name.starts_with("language_model") || named.shape.size() != 2) continue;
      named.weight = quantized(named.weight, {4, 32}, nullptr);
    }
  };
  const auto round_tower = [&](WeightSet& weights) {
    quantize_tower(weights);
    for (NamedWeight& named : weights) {
      if (!named.weight->format().quantized()) continue;
      named.weight = adjusted(named.weight, 1, 0);
    }
  };
  for (const char* name : {"gemma4_e_vision", "qwen3_vl", "gemma4_unified", "idefics3"}) {
    const ModelDefinition published = open_model(kVisionFixtures / name, {.image_tokens = 9});
    const Picture picture = read_pictures(published, kVisionFixtures / name / "one_image_0.png")[0];
    const std::vector<float> features = encode(published, picture);
    EXPECT_EQ(encode(open_model(converted(name, [](WeightSet&) {})), picture), features);
    const ModelDefinition small = open_model(converted(name, quantize_tower));
    ASSERT_TRUE(small.plan.tower) << small.no_images;
    EXPECT_TRUE(matrices_of(small.plan).back()->format().quantized());
    EXPECT_NE(encode(small, picture), features);
    EXPECT_EQ(encode(small, picture), encode(open_model(converted(name, round_tower)), picture));
  }
}

TEST_F(TowerCheckpoints, AreWrittenWithChannelsLast) {
  const Tensors published = read_safetensors_folder(kVisionFixtures / "qwen3_vl");
  const Tensors written = read_safetensors_folder(converted("qwen3_vl", [](WeightSet&) {}));
  const Tensor& before = published.at("model.visual.patch_embed.proj.weight");
  const Tensor& after = written.at("vision_tower.patch_embed.proj.weight");
  ASSERT_EQ(after.shape, (Shape{64, 2, 8, 8, 3}));
  const auto value = [](const Tensor& tensor, int64_t index) {
    std::array<std::byte, 2> bytes{};
    tensor.file->read(tensor.offset + 2 * index, bytes);
    return bytes;
  };
  // Output 5, channel 2, frame 1, row 3, column 6.
  EXPECT_EQ(value(before, (((5 * 3 + 2) * 2 + 1) * 8 + 3) * 8 + 6),
            value(after, (((5 * 2 + 1) * 8 + 3) * 8 + 6) * 3 + 2));
}

TEST_F(TowerCheckpoints, StayInFloatWhenTheDecoderIsQuantized) {
  for (const bool random : {false, true}) {
    const ModelDefinition model =
        open_model(kVisionFixtures / "qwen3_vl", {.quantize_bits = 4, .random_weights = random});
    ASSERT_TRUE(model.plan.tower);
    EXPECT_TRUE(matrices_of(model.plan).front()->format().quantized());
    for (const NamedWeight& named : mlx_weights(model)) {
      EXPECT_FALSE(named.name.starts_with("vision_tower") && named.weight->format().quantized())
          << named.name;
    }
  }
}

TEST_F(TowerCheckpoints, TakeTextWhereImagesCannotBeRead) {
  const char* config = "config.json";
  const char* processor = "preprocessor_config.json";
  expect_text_only(kVisionFixtures / "llama", "no vision tower");
  expect_text_only(kVisionFixtures / "qwen3_5", "no preprocessor_config.json");
  expect_text_only(kVisionFixtures / "qwen3_vl", "0 tokens", {.image_tokens = 0});
  expect_text_only(variant("mlx_qwen3_5_moe_4bit", config, R"({"vision_config": {"depth": 1}})"),
                   "lack the vision tower");
  expect_text_only(variant("qwen3_vl", processor, R"({"resample": 0})"), "resample is 0");
  expect_text_only(variant("qwen3_vl", processor, R"({"do_resize": false})"), "do_resize is false");
  expect_text_only(variant("qwen3_vl", processor, R"({"patch_size": null})"), "patch_size is missing");
  expect_text_only(variant("qwen3_vl", processor, R"({"image_std": [1, 0, 1]})"), "image_std");
  expect_text_only(variant("qwen3_vl", processor, R"({"image_std": 1e-300})"), "image_std");
  expect_text_only(variant("qwen3_vl", processor, R"({"image_mean": 1e300})"), "image_mean");
  expect_text_only(variant("qwen3_vl", config, R"({"image_token_id": 512})"), "image_token_id is 512");
  const auto tower = [&](const char* fixture, const std::string& patch) {
    return variant(fixture, config, R"({"vision_config": )" + patch + "}");
  };
  expect_text_only(tower("qwen3_vl", R"({"hidden_act": "silu"})"), "hidden_act is \"silu\"");
  expect_text_only(tower("qwen3_vl", R"({"deepstack_visual_indexes": [2, 0]})"), "deepstack_visual_indexes");
  expect_text_only(tower("gemma4_vision", R"({"patch_size": 64})"), "a token over 128 pixels wide");
  expect_text_only(tower("qwen3_vl", R"({"depth": 4})"), "blocks.3.norm1.weight is missing");
  expect_text_only(tower("gemma4_vision", R"({"standardize": false})"), "std_bias (and 1 more) has no place");
  expect_text_only(tower("gemma4_vision", R"({"num_key_value_heads": 1})"), "num_key_value_heads is 1");
  expect_text_only(tower("gemma4_vision", R"({"rope_parameters": {"rope_type": "yarn"}})"),
                   "rope_type is \"yarn\"");
}

TEST_F(TowerCheckpoints, OfSquaresTakeTextWhereTheyWouldNotBeExact) {
  const char* config = "config.json";
  const char* processor = "preprocessor_config.json";
  expect_text_only(kVisionFixtures / "gemma3_vision", "15 tokens for an image, and needs 16",
                   {.image_tokens = 15});
  expect_text_only(kVisionFixtures / "idefics3", "8 tokens for an image, and needs 9", {.image_tokens = 8});
  expect_text_only(variant("gemma3_vision", processor, R"({"do_pan_and_scan": true})"), "do_pan_and_scan");
  expect_text_only(variant("gemma3_vision", processor, R"({"size": {"width": 224}})"), "size.width is 224");
  expect_text_only(variant("gemma3_vision", config, R"({"mm_tokens_per_image": 25})"),
                   "mm_tokens_per_image is 25");
  expect_text_only(variant("gemma3_vision", config, R"({"vision_config": {"hidden_act": "gelu"}})"),
                   "hidden_act");
  expect_text_only(variant("idefics3", config, R"({"scale_factor": 4})"), "scale_factor is 4");
  expect_text_only(variant("idefics3", processor, R"({"max_image_size": {"longest_edge": 64}})"),
                   "longest_edge is 64");
  expect_text_only(variant("idefics3", config, R"({"vision_config": {"num_hidden_layers": 1}})"),
                   "has no place");
  expect_text_only(variant("gemma4_unified", config, R"({"vision_config": {"model_patch_size": 8}})"),
                   "model_patch_size is 8");
}

TEST_F(TowerCheckpoints, OfPixtralTakeASquareOfTokensOrOnlyText) {
  const fs::path folder = kVisionFixtures / "mistral3";
  EXPECT_EQ(open_model(folder).image_tokens, 8 * 8);  // 100 pixels, rounded up
  EXPECT_EQ(open_model(folder, {.image_tokens = 35}).image_tokens, 5 * 5);
  expect_text_only(variant("mistral3", "config.json", R"({"vision_feature_layer": -2})"),
                   "vision_feature_layer");
  expect_text_only(variant("mistral3", "config.json", R"({"projector_hidden_act": "silu"})"), "only GELU");
  expect_text_only(variant("mistral3", "preprocessor_config.json", R"({"do_center_crop": true})"),
                   "do_center_crop");
}

TEST_F(TowerCheckpoints, OfSquaresTakeWholeTilesWithinABound) {
  const auto tokens = [](const fs::path& folder, std::optional<int> most = std::nullopt) {
    return open_model(folder, {.image_tokens = most}).image_tokens;
  };
  const fs::path tiled = kVisionFixtures / "idefics3";
  EXPECT_EQ(tokens(tiled), (3 * 3 + 1) * 9);
  EXPECT_EQ(tokens(tiled, 44), 9);
  EXPECT_EQ(tokens(tiled, 45), (2 * 2 + 1) * 9);
  EXPECT_EQ(tokens(tiled, 5000), (6 * 6 + 1) * 9);
  EXPECT_EQ(tokens(variant("idefics3", "preprocessor_config.json", R"({"do_image_splitting": false})"), 5000),
            9);
  EXPECT_EQ(tokens(kVisionFixtures / "gemma3_vision", 5000), 16);

  // Where memory is short, fewer tokens are granted than the model was opened with.
  const ModelDefinition gemma = open_model(kVisionFixtures / "gemma3_vision");
  EXPECT_ERROR(ModelImages(gemma, 8, 0).require_tower(), ErrorCode::unsupported, "--image-tokens 16");
  const ModelDefinition idefics = open_model(tiled);
  const ImagePart part{Image::load(tiled / "one_image_0.png")};
  const LaidOutPrompt prompt =
      ModelImages(idefics, 45, 0).lay_out({idefics.image_rules.placeholder, 0}, {&part, 1});
  EXPECT_EQ(std::ranges::count(prompt.tokens, idefics.image_rules.row), 45);
}

TEST_F(TowerCheckpoints, OfUnifiedGemmaKeepAnImageWithinTheWindowIfItIsSeenWhole) {
  EXPECT_EQ(open_model(kVisionFixtures / "gemma4_unified", {.image_tokens = 140}).image_tokens, 70);
  const TempFolder causal;
  fs::copy(kVisionFixtures / "gemma4_unified", causal.path());
  PlainJson config = read_json(causal.path() / "config.json");
  config["text_config"]["use_bidirectional_attention"] = nullptr;
  causal.write("config.json", config.dump());
  const ModelDefinition model = open_model(causal.path(), {.image_tokens = 140});
  EXPECT_EQ(model.image_tokens, 140);
  for (const op::Attention* attention : model.plan.ops<op::Attention>()) EXPECT_FALSE(attention->sees_image);
}

TEST_F(TowerCheckpoints, BoundAnImageAsTheProcessorOrTheUserSays) {
  EXPECT_EQ(open_model(kVisionFixtures / "gemma4_vision").image_tokens, 70);
  EXPECT_EQ(open_model(kVisionFixtures / "gemma4_vision", {.image_tokens = 140}).image_tokens, 140);
  EXPECT_EQ(open_model(kVisionFixtures / "gemma4_vision", {.image_tokens = 5000}).image_tokens, 1120);
  const fs::path large = variant("qwen3_5_vision", "preprocessor_config.json", R"({"max_pixels": 16777216})");
  EXPECT_EQ(open_model(large).image_tokens, 4096);
  EXPECT_EQ(open_model(large, {.image_tokens = 9000}).image_tokens, 9000);
  EXPECT_EQ(open_model(large, {.image_tokens = 9}).image_rules.most_pixels, 9 * 32 * 32);
}

}  // namespace
}  // namespace ingot
