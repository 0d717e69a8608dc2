#include "ingot/quantize.hpp"

#include "base/files.hpp"
#include "checkpoint/json_object.hpp"
#include "model/model.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

const fs::path kFixtures = "tests/fixtures";

TEST(Quantize, WritesWhatQuantizingAtLoadGives) {
  for (const char* name :
       {"llama", "qwen2", "mlx_qwen3_4bit", "qwen3_moe", "qwen3_next", "qwen3_5", "qwen3_5_moe", "gpt_oss",
        "gpt_oss_mxfp4", "gemma4_moe", "gemma4_dense", "gemma4_e"}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path());
    const std::vector<WeightPtr> written = matrices_of(open_model(target.path()).plan);
    const std::vector<WeightPtr> loaded =
        matrices_of(open_model(kFixtures / name, {.quantize_bits = 4}).plan);
    ASSERT_EQ(written.size(), loaded.size());
    for (size_t i = 0; i < written.size(); ++i) {
      EXPECT_EQ(written[i]->format(), loaded[i]->format());
      EXPECT_EQ(written[i]->format().quantized(), written[i]->columns() % 64 == 0);
      EXPECT_EQ(read_floats(*written[i]), read_floats(*loaded[i])) << written[i]->name();
    }
    for (const char* file : {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}) {
      EXPECT_EQ(read_text_file(target.path() / file), read_text_file(kFixtures / name / file));
    }
  }
}

TEST(Quantize, KeepsTheTowerInFloatAndItsProcessor) {
  for (const char* name : {"gemma4_vision", "gemma4_e_vision", "qwen3_5_vision", "qwen3_vl_moe"}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path());
    const ModelDefinition written = open_model(target.path());
    const ModelDefinition source = open_model(kFixtures / name);
    ASSERT_TRUE(written.plan.tower) << written.no_images;
    EXPECT_EQ(written.image_tokens, source.image_tokens);
    EXPECT_EQ(written.plan.ropes, source.plan.ropes);
    ASSERT_EQ(written.weights.size(), source.weights.size());
    for (size_t i = 0; i < source.weights.size(); ++i) {
      if (source.weights[i].name.starts_with("language_model.")) continue;
      EXPECT_EQ(read_floats(*written.weights[i].weight), read_floats(*source.weights[i].weight));
    }
  }
}

TEST(Quantize, WritesTheTensorsThatMlxLmWrites) {
  const auto layout = [](const fs::path& folder) {
    std::map<std::string, std::string> tensors;
    for (const auto& [name, tensor] : read_safetensors_folder(folder))
      tensors[name] = tensor.dtype + describe(tensor.shape);
    return tensors;
  };
  for (const auto& [name, twin, bits] : {std::tuple("qwen3_5_moe", "mlx_qwen3_5_moe_4bit", 4),
                                         std::tuple("gemma4_moe", "mlx_gemma4_moe_4bit", 4),
                                         std::tuple("gpt_oss_mxfp4", "mlx_gpt_oss_mxfp4", 8)}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path(), {.bits = bits});
    EXPECT_EQ(layout(target.path()), layout(kFixtures / twin));
    const WeightSet ours = open_model(target.path()).weights;
    const WeightSet theirs = open_model(kFixtures / twin).weights;
    ASSERT_EQ(ours.size(), theirs.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      if (ours[i].weight->format().affine()) continue;  // The two fit their groups differently.
      EXPECT_EQ(read_floats(*ours[i].weight), read_floats(*theirs[i].weight)) << ours[i].name;
    }
  }
}

TEST(Quantize, SpellsTheConfigAsMlxLmReadsIt) {
  const TempFolder source;
  fs::copy(kFixtures / "mistral/model.safetensors", source.path());
  source.write("config.json",
               R"({"model_type": "mistral", "head_dim": 64, "hidden_size": 128, "vocab_size": 512,
      "intermediate_size": 320, "num_attention_heads": 4, "num_hidden_layers": 2, "num_key_value_heads": 2,
      "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500}})");
  const fs::path target = source.path() / "out";
  quantize(source.path(), target, {.bits = 6, .group_size = 128});
  const JsonObject config = JsonObject::read(target / "config.json");
  EXPECT_EQ(config.number("rope_theta", 0, 1000), 500);
  EXPECT_EQ(config.flag("tie_word_embeddings"), false);
  EXPECT_EQ(open_model(target).plan.ropes, open_model(source.path()).plan.ropes);
}

TEST(Quantize, LeavesNothingIfItFails) {
  const TempFolder parent;
  const fs::path target = parent.path() / "out";
  EXPECT_ERROR(quantize(kFixtures / "qwen3", target, {.bits = 7}), ErrorCode::invalid_argument, "not 7");
  EXPECT_ERROR(quantize(kFixtures / "qwen3", target, {.group_size = 0}), ErrorCode::invalid_argument,
               "not 0");
  EXPECT_ERROR(quantize(kFixtures / "mlx_qwen3_8bit", target), ErrorCode::invalid_argument,
               "already quantized");
  Monitor monitor;
  monitor.on_progress = [&](const Progress& progress) {
    if (progress.done > 0) monitor.cancel.cancel();
  };
  EXPECT_ERROR(quantize(kFixtures / "qwen3", target, {}, monitor), ErrorCode::cancelled, "cancelled");
  EXPECT_TRUE(fs::is_empty(parent.path()));
}

}  // namespace
}  // namespace ingot
